"""A target is named by a word, or as `module:function` if it is a bare Python function."""

import re


def is_python(target: str) -> bool:
    return ":" in target


def plain_name(target: str) -> str:
    """The same for `pkg.pool:f` and `./pkg/pool.py:f`, so that seeds and ids agree."""
    module, colon, function = target.rpartition(":")
    return re.sub(r"[./\\]+", ".", module.removesuffix(".py")).strip(".") + colon + function
