"""Target names: a plain word, or `module:function` for a bare Python function."""

import re


def is_python(target: str) -> bool:
    return ":" in target


def plain_name(target: str) -> str:
    """Normalise a name, so that `pkg.pool:f` and `./pkg/pool.py:f` get the same seeds and ids."""
    module, colon, function = target.rpartition(":")
    return re.sub(r"[./\\]+", ".", module.removesuffix(".py")).strip(".") + colon + function
