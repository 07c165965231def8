"""The rules of `kfuzz.cv18xx`, and what Sophgo's simulator does with commands that break them."""

import faulthandler
import multiprocessing
import re
import resource

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT

import kfuzz
from kfuzz.cv18xx import Arithmetic, Axis, Compute, Matmul, Tpu, Unit, from_planes, planes
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.targets import sophgo, sophgo_setup

I8, U8, BF16 = np.int8, np.uint8, ml_dtypes.bfloat16
SMALL = (1, 2, 4, 4)


def window(tpu, unit=Unit.CONVOLUTION, shape=SMALL, rows=None, columns=None, dtype=I8, **changes):
    """A legal command, but for `changes`. One that is a function changes a tensor."""
    rows, columns = rows or Axis(), columns or Axis(kernel=2)
    n, c, h, w = shape
    x, y = tpu.allocate(shape, dtype), tpu.allocate((n, c, rows.outputs(h), columns.outputs(w)), I8)
    fields = {"y": y, "x": x}
    if unit is Unit.CONVOLUTION:
        fields["weight"] = tpu.allocate((1, c, rows.kernel * columns.kernel, c), I8, align=False)
        fields["bias"] = tpu.allocate((2, c, 1, 1), I8, align=False)
    return changed(Compute(unit, rows=rows, columns=columns, **fields), changes)


def arithmetic(tpu, unit, dtype=I8, **changes):
    names = ["y", "a", "b", *["a_high", "b_high"] * (unit in (Unit.ADD, Unit.SUB))]
    return changed(Arithmetic(unit, **{n: tpu.allocate(SMALL, dtype) for n in names}), changes)


def matmul(tpu, **changes):
    return changed(Matmul(*(tpu.allocate_matrix(3, 3, I8) for _ in range(3))), changes)


def changed(command, changes):
    new = {k: v(getattr(command, k)) if callable(v) else v for k, v in changes.items()}
    return command._replace(**new)


def like(tpu, shape=None, dtype=None, **options):
    return lambda old: tpu.allocate(shape or old.shape, dtype or old.dtype, **options)


def lookup(t, table):
    return Arithmetic(Unit.LOOKUP, t.allocate(SMALL, I8), t.allocate(SMALL, I8), table)


# The vendor's code for cv182x aborts on each of these.
ABORTS = {
    "stride": lambda t: window(t, columns=Axis(stride=32)),
    "pad": lambda t: window(t, rows=Axis(pad_after=16)),
    "insertion": lambda t: window(t, rows=Axis(ins_last=15)),
    "dilation": lambda t: window(t, rows=Axis(dilation=16)),
    "input-shape": lambda t: window(t, Unit.MAX, (1, 1, 4064, 2), Axis(stride=9)),
    "output-shape": lambda t: window(t, Unit.MAX, (1, 1, 4063, 2), Axis(pad_after=1)),
    "convolution-size": lambda t: window(t, shape=(1, 1, 2100, 2), rows=Axis(stride=9, ins=1)),
    "input-stride": lambda t: window(t, shape=(1, 2, 3, 3), x=like(t, align=False)),
    "output-stride": lambda t: window(t, y=like(t, align=False)),
    "bias-stride": lambda t: window(t, bias=like(t)),
    "table-stride": lambda t: lookup(t, t.allocate((1, 8, 16, 32), I8).part(w=range(16))),
    "address": lambda t: window(t, y=like(t, at=1000)),
    "operand-shape": lambda t: matmul(t, b=t.allocate_matrix(4, 3, I8)),
    "output-size": lambda t: window(t, y=like(t, (1, 2, 3, 3))),
    "one-row-insertion": lambda t: window(t, shape=(1, 1, 1, 4), rows=Axis(ins=1)),
    "min-pool-window": lambda t: window(t, Unit.MIN, columns=Axis()),
    "unsigned-output": lambda t: matmul(t, y=t.allocate_matrix(3, 3, U8)),
    "unsigned-input": lambda t: arithmetic(t, Unit.ADD, U8, relu=True),
    "output-sign": lambda t: arithmetic(t, Unit.MUL, y=like(t, dtype=U8)),
    "operand-signs": lambda t: arithmetic(t, Unit.MAXIMUM, b=like(t, dtype=U8)),
    "high-bytes": lambda t: arithmetic(t, Unit.SUB, a=like(t)),
    "wide-relu": lambda t: arithmetic(t, Unit.MUL, y_high=like(t, SMALL, I8), relu=True),
}
RULES = ABORTS | {
    "local-memory": lambda t: window(t, y=like(t, at=32768)),
    "kernel-size": lambda t: window(t, Unit.AVERAGE, (1, 1, 1, 2050), None, Axis(4096, ins=1)),
    "rshift": lambda t: matmul(t, rshift=32),
    "multiplier": lambda t: matmul(t, multiplier=2**31),
    "left-shift": lambda t: arithmetic(t, Unit.MUL, rshift=-1),
    "weight-stride": lambda t: window(t, weight=like(t)),
    "records-stride": lambda t: window(t, bias=None, records=t.allocate((1, 2, 1, 5), I8)),
    "output-overlap": lambda t: window(t, y=like(t, at=0)),
    "mixed-formats": lambda t: window(t, dtype=BF16),
    "unused-field": lambda t: arithmetic(t, Unit.SUB, relu=True),
}


def run(make, chip="cv182x", **options):
    tpu = Tpu(chip, **options)
    tpu.queue(make(tpu))
    tpu.output("unused", (1,), I8)
    tpu.submit()


def fault_of(function, *arguments, **options):
    with pytest.raises(kfuzz.Fault) as caught:
        function(*arguments, **options)
    return caught.value


@pytest.mark.parametrize("rule", RULES)
def test_a_broken_rule_is_named_with_the_line_that_queued_it(rule):
    fault = fault_of(run, RULES[rule])
    assert (fault.kind, fault.site) == ("broken-rule", rule)
    assert f"the rule {rule}:" in str(fault)
    assert "tpu.queue(make(tpu))" in fault.stack
    assert f"`{rule}`" in (ROOT / "docs/reference/cv18xx-api.md").read_text()


def on_the_simulator(make):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    run(make, backend=sophgo._Runtime.of(CHIPS["cv182x"], sophgo_setup.locate()))


@pytest.mark.usefixtures("simulator")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("rule", [*ABORTS, None])
def test_the_simulator_aborts_on_the_same_commands(rule):
    make = ABORTS.get(rule, window)
    child = multiprocessing.get_context("fork").Process(target=on_the_simulator, args=(make,))
    child.start()
    child.join()
    assert child.exitcode == (-6 if rule else 0)


def test_cv183x_has_no_min_pool_and_no_left_shift():
    assert fault_of(run, lambda t: window(t, Unit.MIN), "cv183x").site == "min-pool"
    run(lambda t: matmul(t, multiplier=1, rshift=-1))
    fault = fault_of(run, lambda t: matmul(t, multiplier=1, rshift=-1), "cv183x")
    assert fault.site == "left-shift"


@pytest.fixture
def copy():
    tpu = Tpu("CV181X")
    x = tpu.input("x", np.arange(12, dtype=I8).reshape(3, 4))
    return tpu, x, tpu.allocate(x.shape, I8), tpu.output("y", x.shape, I8)


@pytest.mark.parametrize("offset", [-1, 1, 10**9])
def test_a_copy_may_not_leave_its_buffer_by_a_byte(copy, offset):
    tpu, x, local, y = copy
    fault = fault_of(tpu.load, x.view(x.shape, x.stride, offset), local)
    assert (fault.kind, fault.site) == ("overrun", "x")
    fault = fault_of(tpu.store, local, y.view(y.shape, y.stride, offset))
    assert (fault.kind, fault.site) == ("overrun", "y")


def test_a_store_may_not_write_an_input_even_with_its_own_values(copy):
    tpu, x, local, _ = copy
    tpu.load(x, local)
    assert fault_of(tpu.store, local, x).kind == "modified-input"


def test_only_what_was_stored_and_submitted_can_be_read(copy):
    tpu, x, local, y = copy
    tpu.load(x, local)
    tpu.submit()
    tpu.allocate((1, 8, 1, 999), I8)
    tpu.load(x, tpu.allocate(x.shape, I8))  # local memory grows, and keeps its contents
    tpu.store(local.part(h=range(2)), y.part(h=range(2)))
    assert fault_of(tpu.read, y).site == "submit-before-read"
    tpu.submit()
    assert tpu.read(y.part(h=range(2))).ravel().tolist() == list(range(8))
    fault = fault_of(tpu.read, y)
    assert (fault.kind, str(fault)[:18]) == ("unwritten", "4 of 12 elements o")


@pytest.mark.parametrize(
    ("shape", "dtype", "rule"), [((3, 5), I8, "copy-size"), ((3, 4), U8, "copy-format")]
)
def test_both_sides_of_a_copy_agree(copy, shape, dtype, rule):
    tpu, x, _, _ = copy
    tpu.load(x, tpu.allocate(shape, dtype))
    assert fault_of(tpu.submit).site == rule


@pytest.mark.parametrize(
    ("is_load", "tensor", "is_legal"),
    [
        (True, "a", False),
        (True, "y", False),
        (False, "y", False),
        (False, "a", True),
        (True, "another lane", True),
        (True, "between rows", True),
    ],
)
def test_a_parallel_copy_may_share_only_what_both_sides_read(is_load, tensor, is_legal):
    tpu = Tpu("cv181x")
    wide, y = tpu.allocate((2, 8), I8), tpu.allocate((2, 4), I8)
    a = wide.part(w=range(4))
    others = {"another lane": a._replace(lane=1), "between rows": wide.part(w=range(4, 8))}
    local, buffer = ({"a": a, "y": y} | others)[tensor], tpu.output("buffer", (2, 4), I8)

    def block():
        with tpu.parallel():
            tpu.load(buffer, local) if is_load else tpu.store(local, buffer)
            tpu.queue(Arithmetic(Unit.MAXIMUM, y, a, constant_signed=True))

    if is_legal:
        block()
        tpu.submit()
    else:
        assert fault_of(block).site == "parallel-overlap"


def test_a_submit_inside_a_parallel_block_waits_for_what_came_before(copy):
    tpu, x, local, y = copy
    square = Arithmetic(Unit.MUL, local, local, local)
    with tpu.parallel():
        tpu.load(x, local)
        tpu.submit()
        tpu.queue(square)
        assert fault_of(tpu.store, local, y).site == "parallel-overlap"
    tpu.store(local, y)


def test_an_elementwise_command_may_work_in_place(copy):
    tpu, x, local, y = copy
    tpu.load(x, local)
    tpu.queue(Arithmetic(Unit.MUL, local, local, local, rshift=1))
    tpu.store(local, y)
    tpu.submit()
    assert tpu.read(y).ravel().tolist() == [(n * n + 1) // 2 for n in range(12)]


@pytest.mark.parametrize(("defects", "y"), [((), 2), ("max-pool-floor", 5)])
def test_a_defect_is_there_only_if_it_is_named(defects, y):
    tpu = Tpu("cv183x", defects=defects)
    x, result = tpu.allocate((2,), I8), tpu.allocate((1,), I8)
    tpu.load(tpu.input("x", I8([1, 2])), x)
    tpu.queue(Compute(Unit.MAX, result, x, Axis(), Axis(np.uint8(2)), fill=I8(5)))
    tpu.store(result, output := tpu.output("y", (1,), I8))
    tpu.submit()
    assert tpu.read(output).item() == y


def test_planes():
    assert planes(np.int16([0x1234, -2])).view(U8).tolist() == [[0x34, 0xFE], [0x12, 0xFF]]
    assert planes(np.float32([1 + 2**-20])).view(np.uint16).tolist() == [[0x3F80], [8]]
    numbers = np.int32([[-(2**31), 5], [2**24 + 3, -1]])
    assert np.array_equal(from_planes(planes(numbers), np.int32), numbers)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t, x, local: Tpu("cv181"), "Did you mean 'cv181x'"),
        (lambda t, x, local: t.input("bias", np.int16([1])), "kfuzz.cv18xx.planes"),
        (lambda t, x, local: t.input("x", I8([1])), "already a buffer named x"),
        (lambda t, x, local: t.load(local, x), "global memory, and then one in local"),
        (
            lambda t, x, local: t.queue(Arithmetic(Unit.ADD, local, x)),
            "a must be a tensor in local memory",
        ),
        (
            lambda t, x, local: t.queue(Compute(Unit.ADD, local, local, Axis(), Axis())),
            "Compute takes Unit.DEPTHWISE",
        ),
        (lambda t, x, local: t.queue(Compute(Unit.MAX, local, local, (1, 1), Axis())), "an Axis"),
        (
            lambda t, x, local: t.queue(Matmul(local, local, local, rshift=1.5)),
            "an integer, not 1.5",
        ),
        (lambda t, x, local: t.output("z", 5, I8), "a shape must be a tuple"),
        (lambda t, x, local: t.allocate((1,), "bf16"), "or bfloat16, not bf16"),
        (lambda t, x, local: x.part(h=slice(1, 2)), "range(2, 5)"),
        (lambda t, x, local: t.allocate((1, 1, 1, 1, 1), I8), "at most four axes"),
        (lambda t, x, local: Tpu("cv181x").load(x, local), "another Tpu"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(copy, mistake, message):
    with pytest.raises(kfuzz.UsageError, match=re.escape(message)):
        mistake(*copy[:3])
