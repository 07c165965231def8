"""The forms that a Python target may take, and the failures that are not its own."""

import errno
import functools
import os
import resource
import shutil
import signal
import time

import numpy as np
import pytest

import kfuzz
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.limits import Limits
from kfuzz.operators.registry import KERNELS
from kfuzz.space.records import checked_case
from kfuzz.targets import array_libraries, arrays
from kfuzz.targets.guard import Guarded
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.supervised import Timeout

A = np.array([[1, 2], [3, 4]], np.float32)
KERNEL = KERNELS["nn.matmul"]
CASE = checked_case(KERNEL.signature, kfuzz.Case("nn.matmul", {}, {"a": A, "b": A}))


@pytest.fixture
def guarded(tmp_path):
    made = []

    def make(function, seconds=2.0, root=tmp_path, start_method="spawn"):
        inner = PythonTarget("mine", function, KERNEL, Limits(), root)
        made.append(Guarded(inner, KERNEL.signature, Timeout(seconds, 20_000), None, start_method))
        return made[-1]

    yield make
    for each in made:
        each.reset()


def passing_on(*first, **more):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*first, *args, **kwargs, **more)

        return wrapper

    return decorate


@functools.wraps(lambda left, right, scale: None)
def renaming(a, b):
    return a @ b


@pytest.mark.parametrize(
    "function",
    [
        lambda a, /, **p: a @ p["b"],
        lambda b, scale=1, a=None, /: scale * a @ b,
        passing_on(scale=1)(lambda a, b, scale: scale * a @ b),
        passing_on(1)(lambda scale, a, /, b, **p: scale * a @ b),
        functools.partial(passing_on()(lambda a, b, scale: scale * a @ b), scale=1),
        renaming,
    ],
)
def test_each_form_of_function_gets_its_arguments(guarded, function):
    assert guarded(function).run(CASE)["y"].tolist() == (A @ A).tolist()


def test_an_argument_that_the_decorator_does_not_supply_is_a_usage_error(guarded):
    with pytest.raises(UsageError, match=r"unknown argument of nn\.matmul 'scale'"):
        guarded(passing_on()(lambda a, b, scale: a)).run(CASE)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("grad", [False, True])
def test_a_torch_tensor_is_an_output(guarded, dtype, grad):
    torch = pytest.importorskip("torch")

    def transposed(a, b):
        return torch.tensor(a, dtype=getattr(torch, dtype), requires_grad=grad).T

    y = guarded(transposed).run(CASE)["y"]
    assert (y.dtype.name, y.astype(float).tolist()) == (dtype, A.T.tolist())


def test_printing_into_a_full_folder_is_an_error_of_the_run(guarded):
    def chatty(a, b):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # as if there were no more room
        print("x" * 100_000)

    with pytest.raises(UsageError, match=f"temporary folder: {os.strerror(errno.EFBIG)}"):
        guarded(chatty).run(CASE)


def test_printing_an_undecodable_name_does_no_harm(guarded):
    target = guarded(lambda a, b: print(os.fsdecode(b"\xff")) or a)
    assert target.run(CASE)["y"].tolist() == A.tolist()


@pytest.mark.parametrize(
    ("owner", "name"),
    [(arrays, "bytearray"), (array_libraries, "to_numpy"), (arrays.Arrays, "check_guards")],
)
def test_kfuzz_running_out_of_memory_is_an_error_of_the_run(guarded, monkeypatch, owner, name):
    def fail(*args):
        raise MemoryError

    monkeypatch.setattr(owner, name, fail, raising=False)
    with pytest.raises(UsageError, match="out of memory"):
        guarded(lambda a, b: a, start_method="fork").run(CASE)


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="no real-time signals")
def test_a_signal_without_a_name_is_a_crash(guarded):
    number = signal.SIGRTMIN + 3
    with pytest.raises(Fault, match=f"killed by signal {number}"):
        guarded(lambda a, b: os.kill(os.getpid(), number)).run(CASE)


def warming_up(*seconds):
    """Its first calls take so long. It returns how many calls its process has had."""
    calls = []

    def function(a, b):
        if len(calls) < len(seconds):
            time.sleep(seconds[len(calls)])
        calls.append(None)
        return np.array(len(calls))

    return function


# The times are a fifth or less of real ones: 20 s at the default of 2, and 13 s at a timeout of 3.
@pytest.mark.slow
@pytest.mark.parametrize(("timeout", "warm_up"), [(0.3, 3.0), (0.3, 1.3), (0.2, 1.3)])
def test_warm_up_is_no_hang(guarded, timeout, warm_up):
    assert guarded(warming_up(warm_up), timeout).run(CASE)["y"] == 1


@pytest.mark.slow
def test_a_process_that_compiles_is_kept_through_slow_calls_and_between_units(guarded):
    target = guarded(warming_up(0.9, 0, 0.3, 0.9), 0.2)
    counts = []
    for _ in range(6):
        counts.append(int(target.run(CASE)["y"]))
        target.between_units()
    assert counts == sorted(set(counts))  # a new process would count from 1 again


def spin(a, b):
    while True:
        pass


@pytest.mark.slow
@pytest.mark.parametrize("function", [spin, lambda a, b: time.sleep(1000)])
def test_a_hang_names_its_limit_and_how_to_raise_it(guarded, function):
    with pytest.raises(Fault, match=r"after 0\.6 s.* timeout above 0\.04 in kfuzz\.toml") as caught:
        guarded(function, 0.04).run(CASE)
    assert caught.value.kind == "hang"


def test_identity_follows_the_code_and_not_its_place(guarded, tmp_path):
    def identity(root):
        target = guarded("mine:f", root=root)
        target.start()
        target.reset()
        return target.identity()["code"]

    here = tmp_path / "here"
    (here / "parts").mkdir(parents=True)
    (here / "mine.py").write_text("from parts import near\ndef f(a, b):\n    import late\n")
    (here / "parts/near.py").write_text("from . import far\n")
    for name in ("parts/__init__.py", "parts/far.py", "late.py", "unused.py"):
        (here / name).write_text("")
    seen = [identity(here)]
    (here / "unused.py").write_text("X = 1")
    assert identity(shutil.copytree(here, tmp_path / "there")) == seen[0]
    for name in ("mine.py", "parts/far.py", "late.py"):
        with (here / name).open("a") as file:
            file.write("X = 1\n")
        seen.append(identity(here))
    assert len(set(seen)) == 4
