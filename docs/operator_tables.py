"""`make docs`: rewrites the tables of standard operators, and of what supports them.

They come from the registry. To change one, edit the operator's module in kfuzz/operators/nn.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kfuzz.core.limits import Limits
from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.kernel import FRAMEWORK_NAMES, Kernel
from kfuzz.operators.parts import parts_of
from kfuzz.operators.registry import KERNELS
from kfuzz.space.extras import without_other_extras
from kfuzz.space.space import Space

DOCS = Path(__file__).parent / "reference"
BEGIN = "<!-- Begin table of {}. `make docs` writes it from the registry: do not edit here. -->"
END = "<!-- End table. -->"
STANDARD = [name for name in MODULE_OF if name.startswith("nn.")]


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def table(columns: Sequence[str], cells: Callable[[Kernel], Sequence[str]]) -> str:
    """Return a table of the standard operators. Those with the same cells share a row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for name in STANDARD:
        rows.setdefault(tuple(cells(KERNELS[name])), []).append(name)
    lines = [["Kernel", *columns], *([code(names), *row] for row, names in rows.items())]
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([head, "|---" * (len(columns) + 1) + "|", *body])


def meaning(kernel: Kernel) -> list[str]:
    space = Space(kernel.signature, without_other_extras(kernel.signature, Limits()))
    return [kernel.summary[0].upper() + kernel.summary[1:], ", ".join(space.allowed["dtype"])]


def bindings(kernel: Kernel) -> list[str]:
    return ["Yes" if name in kernel.frameworks else "No" for name in FRAMEWORK_NAMES]


def readers(kernel: Kernel) -> list[str]:
    parts = parts_of(kernel.name)
    return [code(parts.onnx) or "None", code(parts.tflite) or "None"]


# For each page, its tables by name.
PAGES = {
    "nn.md": {
        "operators": (["What it computes", "Input formats, without extras"], meaning),
        "readers": (["ONNX", "TensorFlow Lite"], readers),
    },
    "frameworks.md": {"bindings": ([f"`{name}`" for name in FRAMEWORK_NAMES], bindings)},
}


def updated(page_name: str, text: str) -> str:
    """Return the text of a page, with a fresh table between each pair of markers."""
    for name, (columns, cells) in PAGES[page_name].items():
        begin = BEGIN.format(name)
        before, _, rest = text.partition(begin)
        _, end, after = rest.partition(END)
        if not end:
            raise ValueError(f"{page_name} needs the line {begin} and, after it, {END}")
        text = f"{before}{begin}\n\n{table(columns, cells)}\n\n{END}{after}"
    return text


def main() -> None:
    for name in PAGES:
        path = DOCS / name
        path.write_text(updated(name, path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
