"""Python targets that take JAX's or PyTorch's tensors, through the key `arrays`."""

import json
import sys

import ml_dtypes
import numpy as np
import pytest
from helpers import json_lines, need_module, tensor

pytestmark = pytest.mark.slow

LIBRARIES = ("jax", "torch")
DTYPES = ("float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "int4", "int64")
PLUGIN = f"""
import kfuzz
kfuzz.add_kernel(
    "my.copy",
    lambda x, other=None: {{"y": x, "z": x if other is None else other, "empty": x[None][:0]}},
    inputs={{"x": ("dtype", ("*shape",)), "other": ("dtype", ("*shape",))}},
    optional=["other"],
    knobs={{"dtype": {DTYPES}, "shape": kfuzz.ListOf(range(1, 5), length=range(3))}},
)
"""
COPY = """
def kernel(x, other):
    assert isinstance(x, TENSOR) and (other is None or isinstance(other, TENSOR))
    return {"y": x, "z": x if other is None else other, "empty": x[None][:0]}
"""
HEADS = {
    "jax": "import jax\nTENSOR = jax.Array\n",
    "torch": "import torch\nTENSOR = torch.Tensor\n",
}


def declare(folder, library, source, kernel="my.copy", keys=""):
    need_module(library.lower())
    folder.write("plugin.py", PLUGIN)
    folder.write("mine.py", HEADS[library.lower()] + source)
    table = f'kernels = ["{kernel}"]\npython = "mine:kernel"\narrays = "{library}"\n{keys}'
    folder.write("kfuzz.toml", f'plugins = "plugin.py"\n[targets.mine]\n{table}\n')


def evaluate(folder, *inputs, status=0):
    cases = ({"kernel": "my.copy", "params": {}, "inputs": each} for each in inputs)
    folder.write("cases.jsonl", "".join(f"{json.dumps(case)}\n" for case in cases))
    return folder.kfuzz("eval", "cases.jsonl", "--target", "mine", status=status)


def codes(dtype, shape, first=0):
    """Consecutive bit patterns, which from the top of a float's range include NaNs."""
    size = np.dtype(getattr(ml_dtypes, dtype, dtype)).itemsize
    top = 15 if dtype == "int4" else 256**size - 1
    values = [top - first - each for each in range(int(np.prod(shape)))]
    data = b"".join(value.to_bytes(size, "little") for value in values)
    return {"dtype": dtype, "shape": list(shape), "hex": data.hex()}


def fuzz(folder, where, cases=10, status=0):
    words = ("--where", where, "--cases", cases, "--seed", 1, "-j", 1, "--out", "run")
    return folder.kfuzz("run", *words, "--fail-fast", status=status)


@pytest.mark.parametrize("library", ["JAX", "Torch"])
def test_every_format_and_rank_goes_in_and_comes_back_with_its_bits(folder, library):
    declare(folder, library, COPY)
    dtypes = DTYPES[:-1] if library == "JAX" else [each for each in DTYPES if each != "int4"]
    inputs = [{"x": codes(each, shape)} for each in dtypes for shape in [(), (2, 3)]]
    inputs += [{"x": codes(each, (3,)), "other": codes(each, (3,), 4)} for each in dtypes]
    outputs = [each["outputs"] for each in json_lines(evaluate(folder, *inputs).stdout)]
    for given, got in zip(inputs, outputs, strict=True):
        x = given["x"]
        empty = x | {"shape": [0, *x["shape"]], "hex": ""}
        assert got == {"y": x, "z": given.get("other", x), "empty": empty}


@pytest.mark.parametrize(
    ("library", "dtype", "advice"),
    [("jax", "int64", "jax_enable_x64"), ("torch", "int4", "packing")],
)
def test_a_format_that_the_library_lacks_is_an_error(folder, library, dtype, advice):
    declare(folder, library, COPY)
    done = evaluate(folder, {"x": codes(dtype, (2,))}, status=2)
    assert advice in done.stdout + done.stderr


def test_jax_takes_int64_in_its_64_bit_mode(folder):
    declare(folder, "jax", f'jax.config.update("jax_enable_x64", True)\n{COPY}')
    x = tensor([2**40], "int64", [1])
    assert json.loads(evaluate(folder, {"x": x}).stdout)["outputs"]["y"] == x


def test_torch_takes_int4_as_packed_bytes(folder):
    source = """
def kernel(x, weight, weight_shape, **params):
    assert weight.dtype == torch.uint8
    raise kfuzz.Refusal(f"{weight.numel()} bytes hold {weight_shape}")
import kfuzz
"""
    declare(folder, "torch", source, "nn.fully_connected", 'packing = "low-first"')
    where = "dtype == int8 and weight_dtype == int4 and filters == 2 and channels == 4"
    done = fuzz(folder, where, status=2)
    assert "4 bytes hold (2, 4)" in done.stdout + done.stderr


def test_a_jax_kernel_may_donate_its_input_and_is_compiled_once(folder):
    source = """
import warnings
warnings.filterwarnings("error", "Some donated")
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: compiled.append(event) if "backend_compile" in event else None
)
negated = jax.jit(lambda x: {"y": -x}, donate_argnums=0)

def kernel(x):
    outputs = negated(x)
    assert x.is_deleted() and len(compiled) == 1, compiled
    return outputs
"""
    declare(folder, "jax", source)
    done = evaluate(folder, *({"x": tensor([n] * 4, "int8", [4])} for n in (1, 2)))
    outputs = [each["outputs"]["y"] for each in json_lines(done.stdout)]
    assert outputs == [tensor([n] * 4, "int8", [4]) for n in (-1, -2)]


def test_an_error_that_comes_only_with_the_result_is_a_fault(folder):
    source = """
import logging
logging.disable()  # or JAX would print the traceback itself

def fail(x):
    raise ValueError("too late")

@jax.jit
def kernel(x):
    return jax.pure_callback(fail, x, x)
"""
    declare(folder, "jax", source)
    result = json.loads(evaluate(folder, {"x": codes("int8", (2,))}, status=None).stdout)
    assert "too late" in result["fault"]


def test_a_write_to_a_torch_input_is_a_fault(folder):
    declare(folder, "torch", "def kernel(x):\n    return x.zero_()")
    result = json.loads(evaluate(folder, {"x": codes("bfloat16", (2,))}, status=None).stdout)
    assert "wrote to its input x" in result["fault"]


VIEWED = """
def kernel(a, b, out=None, **params):
    if out is not None:
        assert out is a
    return torch.add({a}, b, out=out)
"""


def test_torch_gets_views_and_may_work_in_place(folder):
    views = 'views = ["strided", "transposed", "padded_rows", "in_place"]'
    declare(folder, "torch", VIEWED.format(a="a"), "nn.add", views)
    fuzz(folder, "dtype == bfloat16 and view != dense", cases=60)
    assert folder.summary("run")["cases"] == 60


def test_a_torch_kernel_that_ignores_strides_is_found(folder):
    dense = "a.as_strided(a.shape, torch.empty(a.shape).stride())"
    declare(folder, "torch", VIEWED.format(a=dense), "nn.add", 'views = ["transposed"]')
    fuzz(folder, "dtype == bfloat16 and outputs < 50", cases=100, status=1)
    (finding,) = folder.findings("run")
    assert finding["case"]["params"]["view"] == "transposed"


def test_a_function_object_gets_jax_arrays_under_pytest_after_jax_has_run(folder):
    need_module("jax")
    source = """
import jax, jax.numpy as jnp, kfuzz
(jnp.ones((99, 99)) @ jnp.ones((99, 99))).block_until_ready()

def add(a, b):
    assert isinstance(a, jax.Array)
    return a + b

kfuzz.add_target("mine", add, kernels="nn.add", arrays="jax", jit=True)
test_add = kfuzz.fuzz_test("nn.add", "mine", where="dtype == bfloat16", cases=10)
"""
    folder.write("test_it.py", source)
    folder.pytest("--kfuzz-out=out", "--kfuzz-seed=1")
    assert folder.summary("out")["cases"] == 10


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('python = "mine:kernel"\narrays = "jax"', "pip install jax"),
        ('python = "mine:kernel"\narrays = "torch"', "pip install torch"),
        ('python = "mine:kernel"\narrays = "pytorch"', "torch"),
        ('python = "mine:kernel"\narrays = "jax"\nviews = ["strided"]', "leave out views"),
        ('command = ["true"]\narrays = "jax"', "is for Python targets"),
    ],
)
def test_a_mistake_or_a_missing_library_is_explained(folder, monkeypatch, keys, words):
    for library in LIBRARIES:
        monkeypatch.setitem(sys.modules, library, None)
    folder.write("mine.py", "def kernel(a, b):\n    return a + b")
    folder.write("kfuzz.toml", f'[targets.mine]\nkernels = ["nn.add"]\n{keys}')
    assert words in folder.kfuzz("run", "-j", 1, status=2).stderr
