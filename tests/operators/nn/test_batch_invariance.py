"""A correct kernel whose bits depend on the batch fails only if it promised otherwise."""

import pytest

KERNELS = """
import numpy as np

@np.errstate(all="ignore")
def summed(a, b, backward):
    terms = a[..., :, :, None] * b[..., None, :, :]
    return np.add.accumulate(terms[..., ::-1, :] if backward else terms, axis=-2)[..., -1, :]

def invariant(x, weight, **params):
    return summed(x, weight.T, False)

def own_path_for_one_row(x, weight, **params):
    return summed(x, weight.T, len(x) == 1)

def own_path_for_one_matrix(a, b, **params):
    return summed(a, b, a.size + b.size == np.prod(a.shape[-2:]) + np.prod(b.shape[-2:]))
"""
RUN = ("run", "--seed", 1, "-j", 1, "--cases", 50, "--out", "o")
SUPPORTS = {
    "nn.fully_connected": "not has_bias",
    # The order of a short sum, or of an exact one, seldom changes its bits.
    "nn.matmul": "not transpose_a and not transpose_b and k > 30 and data == uniform",
}


def configure(folder, kernel, function, promised):
    folder.write("mine.py", KERNELS)
    folder.write(
        "kfuzz.toml",
        f'[targets.t]\nkernels = "{kernel}"\npython = "mine.py:{function}"\n'
        f'supports = ["dtype == float32", "work < 4000", "{SUPPORTS[kernel]}"]\n'
        f"batch_invariant = {promised}",
    )


@pytest.mark.parametrize(
    ("function", "promised"), [("invariant", "true"), ("own_path_for_one_row", "false")]
)
def test_a_promise_that_is_kept_or_not_made_passes(folder, function, promised):
    configure(folder, "nn.fully_connected", function, promised)
    folder.kfuzz(*RUN)


@pytest.mark.slow
def test_one_matrix_runs_alone_where_several_axes_hold_the_batch(folder):
    configure(folder, "nn.matmul", "own_path_for_one_matrix", "true")
    where = "a_batch_1 == 2 and a_batch_2 == 2"
    folder.kfuzz(*RUN, "--where", where, "--fail-fast", status=1)
    assert "its last matrix alone" in folder.findings("o")[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "function", "needs"),
    [
        ("nn.fully_connected", "own_path_for_one_row", "batch > 1"),
        ("nn.matmul", "own_path_for_one_matrix", "batch > 1"),
    ],
)
def test_a_broken_promise_is_one_finding_that_replays(folder, kernel, function, needs):
    configure(folder, kernel, function, "true")
    folder.kfuzz(*RUN, status=1)
    (finding,) = folder.findings("o")
    assert finding["kind"] == "batch-variance"
    assert needs in finding["trigger"]["needs"]
    folder.kfuzz("replay", "o", status=1)
