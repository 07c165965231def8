"""Coverage, conditions and negative cases."""

import json
from collections import Counter
from itertools import islice

import pytest

from kfuzz.core.errors import UsageError
from kfuzz.core.results import Subject
from kfuzz.engine.search.cases import search
from kfuzz.project.worker import runner_of
from kfuzz.space import strategy

REFERENCE = """
import kfuzz
def run(x, weight, multiplier, shift, bias=None, **params):
    inputs = {"x": x, "weight": weight, "multiplier": multiplier, "shift": shift, "bias": bias}
    given = {name: array for name, array in inputs.items() if array is not None}
    return kfuzz.evaluate(kfuzz.Case("nn.conv2d", params, given))
"""


def drawn(count, kernel="cv18xx.depthwise", target="cv183x", **options):
    search_space = runner_of(Subject(kernel, target, **options)).search_space
    return list(islice(search(search_space, "1", 0, Counter()), count))


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("stride_h <= 2", lambda f: f["stride_h"] <= 2),
        ("kernel_h == kernel_w", lambda f: f["kernel_h"] == f["kernel_w"]),
        ("DType = BFloat16", lambda f: f["dtype"] == "bfloat16"),
        ("dtype in ('int8', uint8), rshift > 20", lambda f: f["rshift"] > 20),
        ("channels % 32 == 1 && channels > 1", lambda f: f["channels"] in range(33, 4096, 32)),
        ("not has_bias or relu == true", lambda f: not f["has_bias"] or f["relu"]),
        ("out_h == 1 and pad_top >= span_h", lambda f: f["out_h"] == 1 <= f["pad_top"]),
        ("height * width == 1001", lambda f: f["height"] * f["width"] == 1001),
        ("work > 1000000", lambda f: f["work"] > 10**6),
    ],
)
def test_every_case_meets_the_condition_and_they_differ(where, holds):
    facts = [case.facts for case, _, _ in drawn(40, where=(where,))]
    assert all(map(holds, facts))
    assert len({str(each) for each in facts}) > 30


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("stride_h > 15", "Its limits include stride_h <= 15"),
        ("kernel_h < kernel_w < kernel_h", "found no case"),
        ("dtype == bfloat16 and rshift == 3", "found no case"),
        ("strideh == 2", "Did you mean 'stride_h'"),
        ("dtype == 'int9'", "Did you mean 'int8'"),
        ("dtype < 3", "is a word"),
        ("stride_h <", "cannot read"),
        ("", "cannot read"),
        ("__import__('os')", "unknown name"),
        ("height.real > 1", "not allowed"),
        ("2 ** height > 1", "not allowed"),
        ("height > " + "-" * 500 + "1", "at most 100 deep"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_condition_is_a_clear_error(where, message):
    with pytest.raises(UsageError, match=message):
        drawn(1, where=(where,))


@pytest.mark.parametrize("kernel", ["cv18xx.depthwise", "cv18xx.depthwise_same"])
def test_a_negative_case_breaks_exactly_the_rule_that_it_names(kernel):
    cases = [(c, space) for c, space, _ in drawn(200, kernel, negative=True) if space.breaks]
    assert len({space.breaks for _, space in cases}) > 10
    for case, space in cases:
        assert space.broken_rules(case.facts) == [space.breaks]


@pytest.mark.slow
def test_negative_cases_find_the_truncated_stride(folder):
    run = (
        "run",
        "cv18xx.max_pool",
        "--target",
        "cv183x",
        "--negative",
        "--cases",
        100,
        "--seed",
        1,
    )
    folder.kfuzz(*run, "--where", "stride_w > 15", "--out", "out")
    (finding,) = [each for each in folder.findings("out") if each["id"] == "silent-truncation"]
    assert (finding["kind"], finding["case"]["params"]["stride_w"]) == ("not-refused", 16)
    folder.kfuzz(*run, "--fix", "all", "--out", "out")
    assert folder.summary("out")["failed"] == 0


@pytest.mark.parametrize(
    ("kernel", "target", "ruled_out"),
    [
        ("cv18xx.depthwise", "cv183x", []),
        ("zynq.dwconv", "zynq-kd", []),
    ],
)
def test_only_impossible_bins_are_left_out(kernel, target, ruled_out):
    coverage = runner_of(Subject(kernel, target)).search_space.coverage
    assert [each.name for each in coverage.bins if not coverage.example(each)] == ruled_out


@pytest.mark.slow
def test_coverage_merges_over_workers_and_the_summary_lists_the_holes(folder):
    def tally(cases):
        run = ("run", "cv18xx.max_pool", "--target", "cv180x", "--fix", "all", "--seed", 1, "-j2")
        printed = folder.kfuzz(*run, "--verbose", "--cases", cases, "--out", "out").stdout
        (found,) = json.loads((folder.path / "out/run.json").read_text())["tallies"]
        return found, [name for name in found["bins"] if name not in found["hits"]], printed

    _, holes, printed = tally(5)
    assert f"cv18xx.max_pool: {holes[0]}" in printed
    full, holes, _ = tally(600)
    assert len(holes) < 0.05 * len(full["bins"])
    assert sum(full["hits"][f"dtype == '{name}'"] for name in ("int8", "uint8", "bfloat16")) == 600


@pytest.mark.parametrize(
    ("kernel", "target"),
    [("cv18xx.depthwise_same", "cv180x"), ("zynq.conv", "zynq-kd"), ("nn.conv2d", "reference")],
)
def test_a_quarter_of_the_cases_are_as_hypothesis_drew_them(kernel, target, monkeypatch):
    runner_of(Subject(kernel, target))
    examples, draws = strategy._examples, []

    def noting(*args):
        draws.extend(found := examples(*args))
        return found

    monkeypatch.setattr(strategy, "_examples", noting)
    chosen = drawn(100, kernel, target)
    plain = [(case, space) for case, space, source in chosen if source == "hypothesis"]
    assert len(plain) >= 25
    for case, space in plain:
        assert case.facts in map(space.facts, draws)


@pytest.mark.slow
def test_sources_add_up_over_workers_and_shards(folder):
    run = ("run", "cv18xx.max_pool", "--target", "cv180x", "--fix", "all", "--negative")
    for shard in (1, 2):
        folder.kfuzz(*run, "--seed", 1, "--cases", 200, "--shard", f"{shard}/2", "--out", shard)
    folder.kfuzz("report", 1, 2, "--out", "both")
    sources = folder.summary("both")["sources"]
    assert sum(sources.values()) == 200
    assert {"hypothesis", "aimed", "recombined", "negative"} <= sources.keys()


def test_a_setting_named_like_a_recipe_leaves_that_recipe_and_its_bins(folder):
    target = '[targets.{}]\nkernels = "nn.conv2d"\npython = "same:run"\nextremes = {}\n'
    folder.write("kfuzz.toml", target.format("plain", "false") + target.format("wide", "true"))
    folder.write("same.py", REFERENCE)
    where = ("--where", "dtype == int8 and data == 'extremes'")
    folder.kfuzz("run", *where, "--seed", 1, "--cases", 10, "-j", 1, "--out", "out")
    for tally in folder.summary("out")["tallies"]:
        assert {"sum_past_16_bits", "top_multiplier"} <= tally["bins"].keys()
    assert len(folder.summary("out")["tallies"]) == 2


@pytest.mark.slow
def test_every_size_under_a_low_limit_is_soon_tried():
    where = ("dtype == float32", "a_batch_len == b_batch_len == 0", "m <= 3", "k <= 12", "n <= 3")
    cases = drawn(1000, "nn.matmul", "reference", where=where)
    assert {each.case.facts["k"] for each in cases} == set(range(1, 13))
