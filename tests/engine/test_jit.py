"""Targets with `jit = true`. Each keeps its own log of what it would have had to compile."""

import pytest

KERNELS = """
import os, time
import kfuzz

compiled = set()

def compile_for(inputs, params, seconds=0):
    form = repr((params, {name: (each.shape, each.dtype) for name, each in inputs.items()}))
    if form not in compiled:
        compiled.add(form)
        time.sleep(seconds)
        with open("compiled.log", "a") as log:
            print(os.getpid(), form, file=log)

def computed(kernel, arguments):
    inputs = {name: each for name, each in arguments.items() if hasattr(each, "shape")}
    params = {name: each for name, each in arguments.items() if name not in inputs}
    compile_for(inputs, params)
    return kfuzz.evaluate(kfuzz.Case(kernel, params, inputs))["y"]

def right(kernel, **arguments):
    return computed(kernel, arguments)

def drops_last_partial_tile(kernel, a, **rest):
    a = a.copy()
    rows = a.swapaxes(-1, -2) if rest["transpose_a"] else a
    rows[..., max(rows.shape[-1] // 128, 1) * 128:] = 0
    return computed(kernel, {"a": a, **rest})

def writes_one_tile_of_filters(kernel, **arguments):
    y = computed(kernel, arguments)
    y[:, 128:] = 0
    return y

def wrong_past_twenty(kernel, **arguments):
    y = computed(kernel, arguments)
    y[:, 20:] = 0
    return y

def wrong_on_255(kernel, x, **rest):
    return computed(kernel, {"x": x - (x == 255).astype(x.dtype), **rest})

def compiles(kernel, x, **params):
    compile_for({"x": x}, params, seconds=0.2)
    return kfuzz.evaluate(kfuzz.Case(kernel, params, {"x": x}))["y"]

def is_slow(kernel, x, **params):
    time.sleep(0.03)
    return kfuzz.evaluate(kfuzz.Case(kernel, params, {"x": x}))["y"]
"""


def run(folder, kernel, function, keys, *words, status=0):
    """The run, its output, and the compilations that the target itself counted."""
    folder.write("kernels.py", KERNELS)
    folder.write("compiled.log", "")
    target = f'[targets.t]\nkernels = "{kernel}"\npython = "kernels:{function}"\n{keys}\n'
    folder.write("kfuzz.toml", target)
    done = folder.kfuzz("run", "--out", "out", *words, status=status)
    compiled = (folder.path / "compiled.log").read_text().splitlines()
    return folder.summary("out"), done.stdout, len(compiled)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["nn.conv2d", "nn.matmul"])
def test_few_compilations_hit_nearly_all_bins(folder, kernel):
    words = ("--seed", 3, "--cases", 1000, "-j", 1)
    summary, printed, compiled = run(folder, kernel, "right", "jit = true", *words)
    assert summary["cases"] + summary["refused"] == 1000
    assert summary["compilations"] == compiled <= 10 * (14 + 3) + 1  # small and large forms
    assert f"Compilations: {compiled}, for 1,000 cases." in printed
    (tally,) = summary["tallies"]
    assert len(tally["hits"].keys() & tally["bins"].keys()) >= 0.98 * len(tally["bins"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "function", "tiles", "needs", "shapes"),
    [
        (
            "nn.matmul",
            "drops_last_partial_tile",
            "m = 128, k = 128, n = 128",
            ["k % 128 != 0", "k > 128"],
            [[1, 129], [129, 1]],
        ),
        (
            "nn.conv2d",
            "writes_one_tile_of_filters",
            "filters = 128",
            ["filters > 128"],
            [[1, 1, 1, 1], [129, 1, 1, 1]],
        ),
        ("cv18xx.max_pool", "wrong_past_twenty", "", ["channels > 20"], [[1, 21, 1, 1]]),
        ("cv18xx.max_pool", "wrong_on_255", "", ["255 in x"], [[1, 1, 1, 1]]),
    ],
)
def test_a_fault_is_explained_within_100_compilations(
    folder, kernel, function, tiles, needs, shapes
):
    keys, words = f"jit = true\ntiles = {{ {tiles} }}", ("--seed", 1, "--cases", 100)
    summary, _, compiled = run(folder, kernel, function, keys, *words, status=1)
    (finding,) = folder.findings("out")
    assert finding["trigger"]["needs"] == needs and not finding["provisional"]
    assert [each["shape"] for each in finding["case"]["inputs"].values()] == shapes
    assert summary["compilations"] == compiled <= 100


@pytest.mark.slow
def test_the_cases_do_not_depend_on_the_workers(folder):
    words = ("--seed", 2, "--cases", 1300)
    one, two = (
        run(folder, "cv18xx.max_pool", "right", "jit = true", *words, "-j", jobs)[0]
        for jobs in (1, 2)
    )
    assert one["tallies"][0]["hits"] == two["tallies"][0]["hits"]


@pytest.mark.slow
@pytest.mark.parametrize(("function", "is_suggested"), [("compiles", True), ("is_slow", False)])
def test_jit_is_suggested_only_where_new_shapes_alone_are_slow(folder, function, is_suggested):
    _, printed, _ = run(folder, "cv18xx.max_pool", function, "", "--seed", 1, "--cases", 12)
    assert ("jit = true" in printed) == is_suggested
    assert "Compilations" not in printed
