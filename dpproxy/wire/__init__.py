"""PostgreSQL's wire protocol, version 3, as bytes in and values out. No I/O."""
