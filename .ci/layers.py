"""Checks that each folder imports only what docs/internals/architecture.md allows it."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

BASE = {"core", "space"}
SEARCH = BASE | {"operators.kernel"}
DIAGNOSE = SEARCH | {"engine.comparison", "engine.search"}
DEVICE_LIMITS = {"devices.cv18xx.chips", "devices.cv18xx.limits", "devices.zynq.drivers"}
RUNNING = BASE | {"operators", "devices", "targets", "engine"}

# Each folder may also import from itself. A file goes by the longest name that it lies under.
MAY_IMPORT = {
    "refs": set(),
    "core": set(),
    "space": {"core"},
    "strategies": BASE | {"refs"},
    "strategies.whole_cases": BASE | DEVICE_LIMITS | {"operators.kernel", "operators.registry"},
    "operators": BASE | DEVICE_LIMITS | {"refs", "strategies"},
    # The two sides of a comparison stay independent: no device or target reaches the references.
    "devices": {"core"},
    "targets": BASE | {"devices", "operators.kernel"},
    # The engine knows no operator, device or target by name.
    "engine": SEARCH,
    "engine.comparison": SEARCH | {"engine.batch_invariance"},
    "engine.search": SEARCH,
    "engine.diagnose": DIAGNOSE,
    "engine.run": DIAGNOSE | {"engine.diagnose", "engine.finding_files"},
    "output": BASE | {"operators.registry", "devices.defects"},
    "project": RUNNING,
    "export": RUNNING | {"output", "project"},
    "cli": RUNNING | {"output", "project", "export"},
    "pytest_plugin": RUNNING | {"output", "project"},
    # They show that the public names are enough to declare and test an operator.
    "examples": {"PUBLIC"},
}
REFS_LIBRARIES = {"numpy", "ml_dtypes", *sys.stdlib_module_names}
ROOT_FILES = {"__init__", "__main__"}


def modules(root: Path) -> Iterator[tuple[Path, str]]:
    """Each source file, with its name under `kfuzz`."""
    for folder in ("kfuzz", "refs", "strategies", "examples"):
        top = root / "kfuzz" if folder == "kfuzz" else root
        for file in sorted((root / folder).rglob("*.py")):
            yield file, ".".join(file.relative_to(top).with_suffix("").parts)


def imports(file: Path) -> Iterator[tuple[int, str]]:
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            yield from ((node.lineno, f"{base}.{alias.name}") for alias in node.names)


def lies_under(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


def is_public(module: str) -> bool:
    """A name of `kfuzz` itself, or one of its two public packages."""
    name = module.removeprefix("kfuzz.")
    return name in ("refs", "strategies") or ("." not in name and name not in MAY_IMPORT)


def is_allowed(layer: str, module: str) -> bool:
    library = module.partition(".")[0]
    if not library:  # a relative import
        return False
    if library != "kfuzz":
        return layer != "refs" or library in REFS_LIBRARIES
    if "PUBLIC" in MAY_IMPORT[layer]:
        return is_public(module)
    if layer == "engine":  # its loose files lie below its folders
        return any(lies_under(module, f"kfuzz.{each}") for each in MAY_IMPORT[layer])
    return any(lies_under(module, f"kfuzz.{each}") for each in {layer, *MAY_IMPORT[layer]})


def violations(root: Path) -> Iterator[str]:
    for file, name in modules(root):
        place = file.relative_to(root)
        layers = [layer for layer in MAY_IMPORT if lies_under(name, layer)]
        if not layers:
            if name not in ROOT_FILES:
                yield f"{place}: lies in no layer"
            continue
        layer = max(layers, key=len)
        for line, module in imports(file):
            if not is_allowed(layer, module):
                yield f"{place}:{line}: {layer} may not import {module}"


if __name__ == "__main__":
    if found := list(violations(Path.cwd())):
        sys.exit("\n".join(found))
    print("The layers are in order.")
