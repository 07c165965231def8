"""Asks LiteRT for the shape of each tensor of a model whose inputs have been resized.

LiteRT runs in a process of its own, because a damaged model can crash it. This file is also that
process's script.
"""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

TIMEOUT = 120  # seconds


class CannotResize(Exception):
    """LiteRT failed on the model. The message gives its reason."""


def resized_shapes(
    path: Path, inputs: Mapping[int, Sequence[int]], must_run: bool
) -> dict[int, tuple[int, ...]]:
    """Return the shapes of the main graph's tensors, by index.

    With `must_run`, the model runs once on zeros, since LiteRT finds computed shapes no sooner.
    """
    request = json.dumps([str(path), list(inputs.items()), must_run])
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__],
            input=request,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise CannotResize(f"it took more than {TIMEOUT} s") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        raise CannotResize(lines[-1][:300] if lines and done.returncode > 0 else "it crashed")
    return {index: tuple(shape) for index, shape in json.loads(done.stdout.splitlines()[-1])}


def _answer() -> None:
    path, inputs, must_run = json.load(sys.stdin)
    litert = import_module("ai_edge_litert.interpreter")
    # A delegate would take over the operators, and leave their tensors' shapes as they were.
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(path, num_threads=1, experimental_op_resolver_type=resolver)
    for index, shape in inputs:
        interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()
    if must_run:
        for details in interpreter.get_input_details():
            interpreter.tensor(details["index"])().fill(0)
        interpreter.invoke()
    tensors = interpreter.get_tensor_details()
    print(json.dumps([(details["index"], details["shape"].tolist()) for details in tensors]))


if __name__ == "__main__":
    try:
        _answer()
    except Exception as error:
        sys.exit(" ".join(str(error).split()) or type(error).__name__)
