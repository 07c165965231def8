"""`make docs`: rewrites the tables of vendor defects in the device pages from their catalogues.

To change a table, edit the record in kfuzz/devices/**/defects.py, which `kfuzz list` prints too.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from kfuzz.core.known_issue import KnownIssue
from kfuzz.devices.cv18xx import defects as cv18xx
from kfuzz.devices.zynq.kd import defects as kd
from kfuzz.devices.zynq.mobile import defects as mobile

DOCS = Path(__file__).parent / "reference"
PAGES: dict[str, Iterable[KnownIssue]] = {
    "cv18xx.md": cv18xx.CATALOGUE,
    "zynq-kd.md": kd.CATALOGUE,
    # A defect that both drivers have is in both catalogues, and is listed once.
    "zynq-v1-v2.md": dict.fromkeys(mobile.V1_CATALOGUE + mobile.V2_CATALOGUE),
}
BEGIN = "<!-- Begin defect tables. `make docs` writes them from defects.py: do not edit here. -->"
END = "<!-- End defect tables. -->"
COLUMNS = (
    "Defect",
    "Triggers when",
    "What goes wrong",
    "With `--fix`, the model",
    "Vendor code",
)


def markdown(text: str) -> str:
    """A record's plain text, with snake_case names as code and no accidental markup."""
    escaped = re.sub(r"[*|<]", r"\\\g<0>", text)
    return re.sub(r"\b[a-z0-9]+(_[a-z0-9]+)+\b", r"`\g<0>`", escaped)


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def tables(defects: Iterable[KnownIssue]) -> str:
    """One table for each kind of evidence, which as a column would repeat in most rows."""
    rows: dict[str, list[str]] = {}
    for defect in defects:
        texts = (defect.strikes, defect.reason, defect.repair, defect.origin)
        cells = [f"`{defect.name}`", *map(markdown, texts)]
        rows.setdefault(defect.certainty, []).append(row(cells))
    head = [row(COLUMNS), "|---" * len(COLUMNS) + "|"]
    return "\n\n".join(
        "\n".join([f"**Evidence: {markdown(certainty)}.**", "", *head, *body])
        for certainty, body in rows.items()
    )


def updated(page: str, defects: Iterable[KnownIssue]) -> str:
    """The text of a page, with fresh tables between its markers."""
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise ValueError(f"a device page needs the line {BEGIN} and, after it, {END}")
    return f"{before}{BEGIN}\n\n{tables(defects)}\n\n{END}{after}"


def main() -> None:
    for name, defects in PAGES.items():
        path = DOCS / name
        path.write_text(updated(path.read_text(encoding="utf-8"), defects), encoding="utf-8")


if __name__ == "__main__":
    main()
