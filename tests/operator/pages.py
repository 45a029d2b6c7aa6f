"""The examples in the operator's docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent.parent


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def examples(name, *languages):
    """The fenced blocks in these languages, in order, as (language, text)."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def example(name, language, holding):
    [text] = [text for _, text in examples(name, language) if holding in text]
    return text
