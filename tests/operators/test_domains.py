"""Inputs with a value domain: generated, shrunk and explained through valid values only."""

import json

import numpy as np
import pytest

import kfuzz
from kfuzz.core.dtypes import DTYPES
from kfuzz.operators.registry import KERNELS
from kfuzz.space.domains import FloatDomain

RUN = ("run", "--seed", 1, "-j", 1, "--out", "out", "--target", "t", "--cases")
# The target checks each input by itself, and leaves a file behind if one is invalid.
PLUGIN = """
import numpy as np
import kfuzz

def reference(x, v):
    return x + np.int32(1)

def target(x, v):
    m, n = len(x), v.shape[-1]
    if not ({valid}):
        open("invalid", "a").write(repr((m, v)))
    return reference(x, v) + np.int32({bug})

kfuzz.add_kernel(
    "my.op", reference, inputs={{"x": ("int32", ("m",)), "v": kfuzz.{domain}}},
    knobs={{"m": range(1, 41), "n": range(1, 21), "f": ("float32", "bfloat16", "float16")}},
)
kfuzz.add_target("t", target, kernels="my.op")
""".replace("(x, v):", "(x, v, **_):")
INDICES = 'Indices("n", below="m")', "0 <= v.min() and v.max() < m"
DISTINCT = 'Indices("n", below="m", distinct=True)', f"{INDICES[1]} and len(set(v)) == n"
LENGTHS = 'Lengths("n", at_most="m")', "1 <= v.min() and v.max() <= m"
PARTITION = 'Partition("n", total="m")', "v.min() >= 0 and v.sum() == m"
ROWS = 'Partition("3 n", total="2 * m")', "v.min() >= 0 and (v.sum(1) == 2 * m).all()"
FLOATS = 'Floats("n", low=0.1, high=0.9, dtype="f")', "all(0.1 <= float(e) <= 0.9 for e in v)"
POSITIVE = 'Floats("n", low=1e-30, dtype="f")', "all(1e-30 <= float(e) < np.inf for e in v)"
slow = pytest.mark.slow


def project(folder, domain, bug="False"):
    folder.write("op.py", PLUGIN.format(domain=domain[0], valid=domain[1], bug=bug))
    folder.write("kfuzz.toml", 'plugins = "op.py"')


def values(record):
    return np.frombuffer(bytes.fromhex(record["hex"]), record["dtype"]).tolist()


@slow
@pytest.mark.parametrize("domain", [INDICES, DISTINCT, LENGTHS, PARTITION, ROWS, FLOATS, POSITIVE])
def test_no_generated_or_shrunk_input_is_invalid(folder, domain):
    project(folder, domain, "m > 5 and n > 2 and x[0] != 0 and v.flat[0] != v.flat[-1]")
    folder.kfuzz(*RUN, 100, status=1)
    assert not (folder.path / "invalid").exists()
    assert min(finding["facts"]["m"] for finding in folder.findings("out")) == 6


@pytest.mark.parametrize(
    ("domain", "bug", "needs", "smallest"),
    [
        (INDICES, "len(set(v)) < n", {"has_repeats(v)"}, [0, 0]),
        pytest.param(INDICES, "v.max() > 16", {"max(v) > 16", "max(v) >= 17"}, [17], marks=slow),
        pytest.param(DISTINCT, "m - 1 in v", {"max(v) == m - 1"}, [0], marks=slow),
        pytest.param(LENGTHS, "v.min() < m", {"min(v) < m"}, [1], marks=slow),
        pytest.param(LENGTHS, "len(set(v)) > 1", {"min(v) != max(v)"}, [1, 2], marks=slow),
        pytest.param(PARTITION, "0 in v", {"0 in v"}, [0, 1], marks=slow),
    ],
)
def test_a_bug_that_needs_certain_values_is_explained_by_them(folder, domain, bug, needs, smallest):
    project(folder, domain, bug)
    folder.kfuzz(*RUN, 50, status=1)
    (finding,) = folder.findings("out")
    (need,) = finding["trigger"]["needs"]
    assert need in needs
    assert values(finding["case"]["inputs"]["v"]) == smallest
    assert not (folder.path / "invalid").exists()


@slow
@pytest.mark.parametrize(
    ("domain", "where", "holds"),
    [
        (INDICES, "has_repeats(v)", "len(set(v)) < n"),
        (INDICES, "not has_repeats(v) and n > 3", "len(set(v)) == n"),
        (DISTINCT, "max(v) == m - 1", "m - 1 in v"),
        (PARTITION, "0 in v", "0 in v"),
    ],
)
def test_a_run_can_ask_for_values_within_a_domain(folder, domain, where, holds):
    project(folder, domain, f"not ({holds})")
    folder.kfuzz(*RUN, 50, "--where", where)
    assert not (folder.path / "invalid").exists()


def test_a_case_file_with_invalid_values_is_refused_and_not_repaired(folder):
    project(folder, INDICES)
    x, v = (
        {"dtype": "int32", "shape": [2], "hex": np.int32(e).tobytes().hex()}
        for e in ([0, 0], [0, 2])
    )
    folder.write(
        "c.jsonl", json.dumps({"kernel": "my.op", "params": {}, "inputs": {"x": x, "v": v}})
    )
    done = folder.kfuzz("eval", "c.jsonl", "--target", "t", status=2)
    assert "inputs.v: the values must be indices from 0, below 2" in done.stderr + done.stdout
    assert not (folder.path / "invalid").exists()


def test_a_fill_that_leaves_the_domain_is_the_declarations_mistake(folder):
    project(folder, LENGTHS)
    plugin = (folder.path / "op.py").read_text()
    fill = 'fill=lambda rng, facts: {"v": np.zeros(facts["n"])}, knobs='
    folder.write("op.py", plugin.replace("knobs=", fill))
    assert "the values of v must be lengths from 1" in folder.kfuzz(*RUN, 5, status=2).stderr


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (kfuzz.Indices("n", below="rows"), "unknown name"),
        (kfuzz.Indices("n", below="n > 1"), "below: must be an integer"),
        (kfuzz.Lengths("n", at_most=9, dtype="int8"), "must be int32 or int64"),
        (kfuzz.Partition((), total=4), "number of groups"),
        (kfuzz.Floats("n", low=2, high=1), "no value from 2 to 1"),
        (kfuzz.Floats("n", low=1.001, high=1.002, dtype="bfloat16"), "bfloat16 has no value"),
        (kfuzz.Floats("n", low=1e6, dtype="float16"), "float16 has no value"),
        (kfuzz.Indices(4, below=3), "the shape must be a tuple"),
        (kfuzz.Indices("n", below=3, dtype=np.int32), "dtype: must be the name"),
        (kfuzz.Floats("n", low="n"), "must be numbers"),
        (kfuzz.Floats("n", dtype="int8"), "not a float type"),
    ],
)
def test_a_mistake_in_a_domain_is_named(term, words):
    with pytest.raises(kfuzz.UsageError, match=words):
        kfuzz.add_kernel("my.wrong", lambda v: v, inputs={"v": term}, knobs={"n": range(1, 5)})
    assert "my.wrong" not in KERNELS


@pytest.mark.parametrize(
    "keyword", ["Indices('n', below", "Lengths('n', at_most", "Partition('n', total"]
)
def test_a_bound_that_overflows_the_dtype_is_an_error(folder, keyword):
    project(folder, (f"{keyword}=2**33)", "True"))
    assert "which int32 cannot" in folder.kfuzz(*RUN, 5, status=2).stderr


@pytest.mark.parametrize("high", [np.inf, 1e6])
def test_floats_reach_the_end_of_their_range_and_every_scale_near_it(high):
    domain, rng = FloatDomain(0, high), np.random.default_rng(0)
    drawn = np.array([domain.generate(rng, DTYPES["float32"], (8,), {}) for _ in range(200)])
    assert drawn.min() == 0
    assert {*range(-5, 1)} <= set(np.floor(np.log10(drawn[drawn > 0])))


@pytest.mark.slow
def test_a_trigger_of_the_standard_gather_names_its_last_index(folder):
    folder.write(
        "take.py",
        "import numpy as np\n"
        "def take(x, indices, axis):\n"
        "    return np.take(x, np.minimum(indices, max(x.shape[axis] - 2, 0)), axis)\n",
    )
    words = ("--target=take:take", "--seed=1", "--cases=50", "-j1", "--out=out")
    folder.kfuzz("run", "nn.gather", *words, status=1)
    (finding,) = folder.findings("out")
    assert set(finding["trigger"]["needs"]) == {"terms > 1", "max(indices) == terms - 1"}
