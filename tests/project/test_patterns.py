"""A pattern gives a user's target no kernel that came after its edition."""

import pytest

KERNEL = """
import kfuzz
def run(**given):
    raise kfuzz.Refusal("only its kernels matter")
"""
TARGET = '[targets.mine]\nkernels = "{}"\npython = "mine:run"\n'
OF_0_1 = ["nn.avg_pool2d", "nn.conv2d", "nn.conv_transpose2d", "nn.max_pool2d"]


def kernels_run(folder, config, *words):
    folder.write("mine.py", KERNEL)
    folder.write("kfuzz.toml", config)
    folder.kfuzz("run", *words, "--cases", 1, "-j", 1, "--out", "o", status=None)
    return [tally["subject"]["kernel"] for tally in folder.summary("o")["tallies"]]


@pytest.mark.parametrize(
    ("config", "words", "kernels"),
    [
        (TARGET.format("nn.*"), (), OF_0_1),
        (TARGET.format("nn.ma[tx][m_]*"), ("nn.*",), ["nn.max_pool2d"]),
        (TARGET.format("NN.MatMul"), ("nn.*",), ["nn.matmul"]),
        (
            'edition = "0.2"\n' + TARGET.format("nn.ma[tx][m_]*"),
            (),
            ["nn.matmul", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"],
        ),
        (
            TARGET.format("nn.ma[tx][m_]*") + 'edition = "0.2"',
            (),
            ["nn.matmul", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"],
        ),
        ("", ("nn.ma[tx][m_]*", "--target", "mine:run"), ["nn.max_pool2d"]),
        (
            "",
            ("nn.ma[tx][m_]*", "--target", "reference"),
            ["nn.matmul", "nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"],
        ),
    ],
)
def test_what_a_pattern_stands_for(folder, config, words, kernels):
    assert kernels_run(folder, config, *words) == kernels


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (TARGET.format("nn.mat*"), 'set edition = "0.2"'),
        ('edition = "9.9"', "this kfuzz has 0.1 and 0.2"),
        ("edition = 0.2", 'in quotes: "0.2"'),
    ],
)
def test_a_mistake_is_named(folder, config, words):
    folder.write("kfuzz.toml", config)
    assert words in folder.kfuzz("list", status=2).stderr
