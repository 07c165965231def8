"""The operators. Importing this declares the built-in ones: every module of the three families."""

import importlib
import pkgutil

from kfuzz.operators import registry

for _family in registry.BUILT_IN_FAMILIES:
    _package = importlib.import_module(f"{__name__}.{_family}")
    for _module in pkgutil.iter_modules(_package.__path__):
        importlib.import_module(f"{_package.__name__}.{_module.name}")
registry.close_built_in_families()
