"""Tensors that do not lie densely in memory, in Python and in C."""

import numpy as np
import pytest

import kfuzz
from kfuzz.core.views import placement

RUN = ("run", "-j1", "--seed", 1, "--out", "out", "--cases")
EVERY_VIEW = '["padded-rows", "strided", "transposed", "channels_last", "in_place"]'
KERNELS = """
import numpy as np
from numpy.lib.stride_tricks import as_strided

def right(a, b, out=None):
    with np.errstate(all="ignore"):
        return np.add(a, b, out=out)

def takes_b_for_dense(a, b, out=None):
    return right(a, as_strided(b, b.shape, np.empty(b.shape, b.dtype).strides), out)

def clears_the_output_first(a, b, out=None):
    if out is not None:
        out[...] = 0
    return right(a, b, out)

def writes_past_each_element(a, b, out=None):
    if a.ndim and a.strides[-1] == 2 * a.itemsize:
        as_strided(a, (2,), (a.itemsize,))[1] = 0
    return right(a, b, out)
"""


def in_python(folder, function, views=EVERY_VIEW):
    folder.write("mine.py", KERNELS)
    folder.write(
        "kfuzz.toml",
        f'[targets.mine]\nkernels = "nn.add"\npython = "mine.py:{function}"\n'
        f'supports = "dtype == float32"\nviews = {views}\n',
    )


def in_c(folder, kernel, old="", new=""):
    folder.kfuzz("init", kernel)
    settings, adapter = ((folder.path / name).read_text() for name in ("kfuzz.toml", "adapter.c"))
    assert old in adapter
    folder.write("kfuzz.toml", f"{settings}views = {EVERY_VIEW}\n")
    folder.write("adapter.c", adapter.replace(old, new))


@pytest.mark.parametrize(
    ("view", "as_numpy_makes_it"),
    [
        ("dense", np.zeros((2, 3, 5, 9), "i1")),
        ("padded_rows", np.zeros((2, 3, 5, 16), "i1")[..., :9]),
        ("strided", np.zeros((2, 3, 5, 18), "i1")[..., ::2]),
        ("transposed", np.zeros((2, 3, 9, 5), "i1").swapaxes(-1, -2)),
        ("channels_last", np.zeros((2, 5, 9, 3), "i1").transpose(0, 3, 1, 2)),
    ],
)
def test_strides_are_those_of_numpy(view, as_numpy_makes_it):
    assert placement(view, (2, 3, 5, 9)).strides == as_numpy_makes_it.strides


def test_a_function_that_follows_the_strides_passes_and_gets_every_view(folder):
    in_python(folder, "right")
    folder.kfuzz(*RUN, 300)
    (tally,) = folder.summary("out")["tallies"]
    views = [name for name, group in tally["bins"].items() if group == "views"]
    assert len(views) == 6 + 4 * 3
    assert all(tally["hits"].get(name) for name in views[:6])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "views", "need"),
    [
        ("takes_b_for_dense", '"transposed"', "view_of"),
        ("clears_the_output_first", EVERY_VIEW, "view == 'in_place'"),
        ("writes_past_each_element", '["strided", "padded_rows"]', "view == 'strided'"),
    ],
)
def test_a_fault_of_one_view_is_found_and_replays(folder, function, views, need):
    in_python(folder, function, views)
    folder.kfuzz(*RUN, 300, status=1)
    (finding,) = folder.findings("out")
    assert need in " ".join(finding["trigger"]["needs"])
    folder.kfuzz("replay", "out", status=1)


def test_a_target_without_views_gets_none(folder):
    in_python(folder, "takes_b_for_dense", "[]")
    folder.kfuzz(*RUN, 100)


def test_an_unknown_view_is_named(folder):
    in_python(folder, "right", '"stridded"')
    assert "strided" in folder.kfuzz(*RUN, 10, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["nn.sub", "nn.softmax", "nn.concat", "nn.reduce_mean"])
def test_the_c_starters_take_every_view(folder, kernel):
    in_c(folder, kernel)
    settings = (folder.path / "kfuzz.toml").read_text()
    if kernel in ("nn.concat", "nn.reduce_mean"):
        folder.write("kfuzz.toml", settings.replace(', "in_place"', ""))
    folder.kfuzz(*RUN, 300)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (
            "  int at[",
            "  if (out.rank == 1 && out.strides[0] == 2) y[1] = 0;\n  int at[",
            "overrun",
        ),
        ("    float left", "    y[place(&out, at)] = 0;\n    float left", "mismatch"),
    ],
)
def test_c_that_spoils_a_gap_or_its_own_input_fails(folder, old, new, kind):
    in_c(folder, "nn.add", old, new)
    folder.kfuzz(*RUN, 300, status=1)
    (finding,) = folder.findings("out")
    assert finding["kind"] == kind
    assert finding["case"]["params"]["view"] != "dense"


@pytest.mark.slow
def test_a_suite_has_only_dense_cases(folder):
    in_c(folder, "nn.add")
    folder.kfuzz("export", "nn.add", "--cases", 40, "--format", "jsonl", "--out", "suite.jsonl")
    assert '"view"' not in (folder.path / "suite.jsonl").read_text()


def test_the_reference_takes_no_notice_of_a_view():
    inputs = {"a": np.float32([[1, 2]]), "b": np.float32([3])}
    y = kfuzz.evaluate(kfuzz.Case("nn.add", {"view": "strided"}, inputs))["y"]
    assert y.tolist() == [[4, 5]]
