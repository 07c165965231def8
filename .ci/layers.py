"""Checks that each folder imports only what docs/internals/architecture.md allows it."""

import ast
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

BASE = {"core", "space"}
SEARCH = BASE | {"operators.kernel"}
DIAGNOSE = SEARCH | {"engine.comparison", "engine.search"}
DEVICE_LIMITS = {"devices.cv18xx.chips", "devices.cv18xx.limits", "devices.zynq.drivers"}
RUNNING = BASE | {"operators", "devices", "targets", "engine"}
# The modules whose `__all__` is public, and the file of each.
PUBLIC = {
    "kfuzz": "kfuzz/__init__.py",
    "kfuzz.bounds": "kfuzz/bounds/__init__.py",
    "kfuzz.refs": "refs/__init__.py",
    "kfuzz.strategies": "strategies/__init__.py",
    "kfuzz.strategies.standard": "strategies/standard.py",
    "kfuzz.toolkit": "kfuzz/toolkit.py",
    "kfuzz.cv18xx": "kfuzz/cv18xx.py",
    "kfuzz.zynq": "kfuzz/zynq.py",
}

# Each folder may also import from itself. A file goes by the longest name that it lies under.
MAY_IMPORT = {
    "refs": set(),
    "core": set(),
    "space": {"core"},
    "strategies": BASE | {"refs"},
    "strategies.whole_cases": BASE | DEVICE_LIMITS | {"operators.kernel", "operators.registry"},
    "bounds": {"core", "refs", "operators.kernel"},
    "operators": BASE | DEVICE_LIMITS | {"refs", "strategies", "bounds"},
    # The standard operators have no privileges: they use only what a user's operator can use.
    "operators.nn": {"PUBLIC"},
    "toolkit": {"core", "operators", "strategies"},
    "cv18xx": {"devices.cv18xx"},
    "zynq": {"devices.zynq"},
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


def imports(tree: ast.AST) -> Iterator[tuple[int, str, str]]:
    """Each import's line and full name, and the name by which the file then refers to it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, each.name, each.asname or each.name) for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "." * node.level + (node.module or "")
            for each in node.names:
                yield node.lineno, f"{base}.{each.name}", each.asname or each.name


def uses(file: Path, with_attributes: bool) -> Iterator[tuple[int, str]]:
    """Each name that a file imports, and optionally each that it reads from a public module."""
    tree = ast.parse(file.read_text())
    yield from ((line, name) for line, name, _ in imports(tree))
    if not with_attributes:
        return
    full_names = {"kfuzz": "kfuzz"} | {local: name for _, name, local in imports(tree)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            first, dot, rest = ast.unparse(node.value).partition(".")
            if (module := f"{full_names.get(first)}{dot}{rest}") in PUBLIC:
                yield node.lineno, f"{module}.{node.attr}"


def lies_under(module: str, package: str) -> bool:
    return f"{module}.".startswith(f"{package}.")


@cache
def public_names() -> set[str]:
    """The public modules, and the full name of everything in their `__all__`."""
    names = set(PUBLIC)
    for module, file in PUBLIC.items():
        for node in ast.parse((Path(__file__).parents[1] / file).read_text()).body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                names |= {f"{module}.{name}" for name in ast.literal_eval(node.value)}
    return names


def is_allowed(layer: str, module: str) -> bool:
    library = module.partition(".")[0]
    if not library:  # a relative import
        return False
    if library != "kfuzz":
        return layer != "refs" or library in REFS_LIBRARIES
    if "PUBLIC" in MAY_IMPORT[layer]:
        return module in public_names() or lies_under(module, f"kfuzz.{layer}")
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
        for line, module in uses(file, with_attributes="PUBLIC" in MAY_IMPORT[layer]):
            if not is_allowed(layer, module):
                yield f"{place}:{line}: {layer} may not import {module}"


if __name__ == "__main__":
    if found := list(violations(Path.cwd())):
        sys.exit("\n".join(found))
    print("The layers are in order.")
