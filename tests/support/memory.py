"""Temporary files in memory. The tests write and delete gigabytes of PostgreSQL's small files."""

import os
import tempfile

_FOLDER = "/dev/shm"
_NEEDED_BYTES = 6 * 2**30


def keep_temporary_files_in_memory():
    """Unless TMPDIR is set, or there is too little room, or programs cannot be run from there, as in a container."""
    if "TMPDIR" in os.environ or not os.path.isdir(_FOLDER):
        return
    disk = os.statvfs(_FOLDER)
    if disk.f_bavail * disk.f_frsize >= _NEEDED_BYTES and not disk.f_flag & os.ST_NOEXEC:
        os.environ["TMPDIR"] = tempfile.tempdir = _FOLDER
