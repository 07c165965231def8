"""Checks that each part of the source imports only what docs/architecture.md allows it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

BELOW_DEVICES = {"core", "space", "specs"}
MAY_IMPORT = {
    "refs": set(),
    "core": {"space.conditions"},
    "space": {"core"},
    "specs": {"core", "space"},
    "strategies": {"core", "space", "specs", "refs"},
    # The two sides of a comparison stay independent: no device or target reaches the references.
    "devices": BELOW_DEVICES,
    "targets": BELOW_DEVICES | {"devices", "operators.kernel"},
    "kernels": {"core", "space", "operators", "specs", "refs", "strategies"},
    "engine": {"core", "space", "operators.kernel", "strategies.plans"},
    "output": {"core", "space", "kernels"},
}
REFS_LIBRARIES = {"numpy", "ml_dtypes", *sys.stdlib_module_names}


def imports(file: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield from ((node.lineno, f"{base}.{alias.name}") for alias in node.names)


def allowed(layer: str, module: str) -> bool:
    library = module.partition(".")[0]
    if library == "kfuzz":
        return any(f"{module}.".startswith(f"kfuzz.{x}.") for x in {layer, *MAY_IMPORT[layer]})
    return library in REFS_LIBRARIES if layer == "refs" else bool(library)  # none is relative


def violations(root: Path) -> Iterator[str]:
    for layer in MAY_IMPORT:
        folder = root / layer if layer in ("refs", "strategies") else root / "kfuzz" / layer
        for file in sorted(folder.rglob("*.py")):
            for line, module in imports(file):
                if not allowed(layer, module):
                    yield f"{file.relative_to(root)}:{line}: {layer} may not import {module}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path.cwd())) or print("The layers are in order."))
