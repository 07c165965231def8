"""The file formats of exported suites, with one module for each."""

from collections.abc import Iterator
from typing import TypeAlias

import jinja2

# Each file's path within a suite's folder, and its bytes.
Files: TypeAlias = Iterator[tuple[str, bytes]]

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def comment(text: str) -> str:
    """Sanitize text so that it cannot end a C or Verilog comment, or continue on the next line."""
    plain = "".join(c if " " <= c <= "~" and c not in "\\`" else "_" for c in text)
    return plain.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?").replace("??", "? ?")


TEMPLATES.filters["comment"] = comment
