"""A pattern means every kernel that it matches."""

from importlib import metadata

import pytest

import kfuzz

KERNEL = """
import kfuzz
def run(**given):
    raise kfuzz.Refusal("only its kernels matter")
"""
TARGET = '[targets.mine]\nkernels = "{}"\npython = "mine:run"\n'
PATTERN = "nn.ma[tx][m_]*"
MATCHES = ["nn.matmul", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"]


@pytest.mark.parametrize(
    ("config", "words", "kernels"),
    [
        (TARGET.format(PATTERN), (), MATCHES),
        (TARGET.format("nn.*"), (PATTERN,), MATCHES),
        (TARGET.format("NN.MatMul"), ("nn.*",), ["nn.matmul"]),
        ("", (PATTERN, "--target", "mine:run"), MATCHES),
    ],
)
def test_a_pattern_runs_every_kernel_that_it_matches(folder, config, words, kernels):
    folder.write("mine.py", KERNEL)
    folder.write("kfuzz.toml", config)
    folder.kfuzz("run", *words, "--cases", 1, "-j", 1, "--out", "o", status=None)
    assert [tally["subject"]["kernel"] for tally in folder.summary("o")["tallies"]] == kernels


def test_a_known_entry_covers_every_kernel_that_it_matches(folder):
    folder.write("mine.py", "def run(**given):\n    raise ValueError('not written yet')")
    known = 'kernel = "nn.*"\ntarget = "mine"\nkind = "exception"\nwhere = "work > 0"\nreason = "7"'
    folder.write("kfuzz.toml", f"{TARGET.format('nn.softmax')}[[known]]\n{known}")
    folder.kfuzz("run", "--cases", 2, "-j", 1, "--out", "o")
    assert [finding["reason"] for finding in folder.findings("o")] == ["7"]


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ('edition = "0.2"\n' + TARGET.format("nn.*"), "kfuzz.toml: edition"),
        (TARGET.format("nn.*") + 'edition = "0.1"', "kfuzz.toml: targets.mine.edition"),
    ],
)
def test_an_edition_gets_the_upgrade_step(folder, config, place):
    folder.write("kfuzz.toml", config)
    message = folder.kfuzz("list", status=2).stderr
    assert f"{place}: " in message
    assert "Delete it" in message


def test_an_edition_in_add_target_gets_the_upgrade_step():
    with pytest.raises(kfuzz.UsageError, match="Delete it"):
        kfuzz.add_target("mine", print, kernels="nn.*", edition="0.2")


def test_the_version_is_printed_whatever_the_configuration_holds(folder):
    folder.write("kfuzz.toml", 'edition = "0.2"')
    assert folder.kfuzz("--version").stdout == f"kfuzz {metadata.version('kfuzz')}\n"
