"""What the reports say of a kernel that names its output's axes."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from output.support import run

from kfuzz.core.case import Case
from kfuzz.core.finding import Trigger
from kfuzz.core.limits import Limits
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose import describe, drafts
from kfuzz.operators.registry import KERNELS
from kfuzz.output import finding_text, html


class WrongAt(Target):
    """Right for inputs of zeros, except at an index that depends on the output's shape."""

    name = "mine"

    def __init__(self, index, tiles):
        self.index, self.tiles = index, tiles

    def limits(self, kernel):
        return Limits(tiles=self.tiles)

    def run(self, case, trace=None):
        left, right = (case.inputs[name] for name in ("qv" if "q" in case.inputs else "ab"))
        y = np.zeros((*left.shape[:-1], right.shape[-1]), np.float32)
        y[self.index(y.shape)] = np.nan
        return {"y": y}


def diagnosed(index, shapes, needs=(), kernel="nn.matmul", **tiles):
    """The finding of the first of these failures, with the pattern of them all."""
    comparison = Comparison(KERNELS[kernel], WrongAt(index, tiles))
    inputs = ({name: np.zeros(shape, np.float32) for name, shape in s.items()} for s in shapes)
    cases = [comparison.space.with_facts(Case(kernel, {}, each)) for each in inputs]
    verdicts = [comparison.judge(case) for case in cases]
    found = drafts.draft(comparison, cases[0], verdicts[0], None, None)
    found.trigger = Trigger(list(needs))
    describe.add_pattern(found, [each.failure.difference for each in verdicts], comparison)
    return found, html.render(run([found]), [found]).replace("&#39;", "'")


def products(*sizes):
    return [{"a": (m, k), "b": (k, n)} for m, k, n in sizes]


def test_the_case_and_the_fault_are_placed_and_the_triggers_tile_is_drawn():
    shapes = products(*((2 + n % 3, 1, n) for n in range(19, 70, 4)))
    found, page = diagnosed(lambda s: np.s_[:, s[1] // 16 * 16 :], shapes, ["n % 16 != 0"])
    for text in (finding_text.describe(found), page):
        assert "9 of 57 elements of y wrong: the last 3 columns of every row" in text
        assert "only the partial last tile of 16 columns, in every row" in text
    assert found.mismatch.matrix.regions == [[0, 16, 3, 3]]
    assert page.count("Tiles of") == 1
    assert "Tiles of 16 columns, guessed from the trigger's n % 16 != 0." in page


def test_of_several_declared_tiles_the_patterns_is_drawn():
    shapes = products(*((m, 1, 1) for m in range(17, 30)))
    found, page = diagnosed(lambda _: np.s_[::8], shapes, m=(4, 8, 16))
    assert found.mismatch.where == "rows 0, 8 and 16"
    assert found.mismatch.pattern[0] == "only the first row of each tile of 8"
    assert "Tiles of 8 rows, as the target declares." in page


def test_a_fault_in_the_sum_has_no_place_and_shows_the_operands_edge():
    found, page = diagnosed(lambda _: ..., products((2, 65, 2)), ["k > 64"])
    assert found.mismatch.where == ""
    assert "a and b: 65 elements along k" in page
    assert "Tiles of 64 elements, guessed from the trigger's k &gt; 64." in page


def test_attention_has_heads_and_queries_and_is_no_image():
    shapes = [{"q": (1, 2, n, 1), "k": (1, 2, 1, 1), "v": (1, 2, 1, 1)} for n in range(17, 30)]
    found, page = diagnosed(lambda _: np.s_[:, 1, 16:], shapes, kernel="nn.attention")
    assert found.mismatch.where == "the last query of the last head"
    assert found.mismatch.pattern[:2] == ["only the last head", "only queries from 16 on"]
    assert "y[0, 1, :, :]: 17 queries (q_length) by 1 column (head_size)" in page
    assert "Cropped to queries 5 to 16 of 17" in page


def test_a_large_scattered_error_is_covered_by_a_small_drawing():
    wrong = np.random.default_rng(1).random((300, 300)) < 0.01
    found, page = diagnosed(lambda _: wrong, products((300, 1, 300)), m=(8,), n=(8,))
    covered = np.zeros_like(wrong)
    for top, left, height, width in found.mismatch.matrix.regions:
        covered[top : top + height, left : left + width] = True
    assert covered[wrong].all()
    assert not covered.all()
    figure = re.search('<figure class="matrix">.*?</figure>', page, re.S)[0]
    assert f"each block of {found.mismatch.matrix.block} by" in figure
    assert len(figure) < 7000


PLUGIN = """
import numpy as np
import kfuzz

kfuzz.add_kernel(
    "my.halve",
    inputs={"x": ("int32", ("batches", "width"))},
    knobs={"batches": range(1, 9), "width": range(1, 65)},
    reference=lambda x: x // 2,
    output_axes={"batch": "batches", "entry": "width"},
)

def odd_entries(x):
    y = x // 2
    y[:, 1::2] += 5
    return y

@np.errstate(all="ignore")
def varies(x, weight, **_):
    products = x[:, None].astype("f8" if len(x) > 1 else "f4") * weight
    return products.sum(axis=-1).astype("f4")

@np.errstate(all="ignore")
def truncates(x, weight, **_):
    x, weight = ((each.view(np.uint32) >> 13 << 13).view(np.float32) for each in (x, weight))
    return x @ weight.T
"""
SMALL = "dtype == float32 and batch < 3 and channels == 1 and filters == 1 and not has_bias"


def fuzzed(folder, kernel, function, more=""):
    """The one finding, and the terminal's text, JUnit, Markdown and HTML, each on one line."""
    folder.write("mine.py", PLUGIN)
    target = f'[targets.t]\nkernels = "{kernel}"\npython = "mine:{function}"\n{more}'
    folder.write("kfuzz.toml", f'plugins = ["mine.py"]\n{target}')
    done = folder.kfuzz("run", "--seed", 1, "-j", 1, "--cases", 20, "--out", "o", status=1)
    (found,) = folder.findings("o")
    failure = ElementTree.parse(folder.path / "o/junit.xml").find(".//failure")
    texts = [done.stdout, f"{failure.get('message')} {failure.text}"]
    texts += [(folder.path / "o" / name).read_text() for name in ("summary.md", "report.html")]
    return found, [" ".join(each.replace("&#34;", '"').split()) for each in texts]


@pytest.mark.slow
def test_every_report_describes_a_users_kernel_in_its_own_words(folder):
    for text in fuzzed(folder, "my.halve", "odd_entries")[1]:
        assert "1 of 2 elements of y wrong: the last entry" in text
        assert "only odd entries, in every batch" in text


@pytest.mark.slow
def test_batch_variance_calls_neither_side_wrong_and_blames_no_setting(folder):
    two_terms = SMALL.replace("channels == 1", "channels == 2")
    more = f'supports = "{two_terms}"\nbatch_invariant = true'
    found, (terminal, junit, markdown, page) = fuzzed(folder, "nn.fully_connected", "varies", more)
    assert (found["kind"], found["notes"]) == ("batch-variance", [])
    for text in (terminal, junit, page):
        assert re.search(r"\) in the original batch, \S+ \(0x\w+\) in the changed one", text)
        assert ": expected" not in text
    assert "must have the same bits" in markdown
    assert "wrong elements" not in page


@pytest.mark.slow
def test_a_setting_that_would_explain_a_finding_shows_in_its_summary(folder):
    texts = fuzzed(folder, "nn.fully_connected", "truncates", f'supports = "{SMALL}"')[1]
    terminal, junit, _, page = texts
    assert 'set input_precision = "tf32".' in terminal
    for summary in (junit.partition(" NEW ")[0], re.search("<summary>.*?</summary>", page)[0]):
        assert 'the setting input_precision = "tf32" would explain it' in summary
