"""The words for where one output is wrong, and for where all the failures of a fault are."""

import numpy as np
import pytest

from kfuzz.engine.diagnose import axis_patterns, places

MATRIX, HEADS = ["row", "column"], ["sequence", "head", "query", "column"]


def mask(shape, *indices):
    wrong = np.zeros(shape, bool)
    for index in indices:
        wrong[index] = True
    return wrong


@pytest.mark.parametrize(
    ("wrong", "names", "words"),
    [
        (mask((4, 19), np.s_[:, 16:]), MATRIX, "the last 3 columns of every row"),
        (mask((4, 19), np.s_[1:, 16], np.s_[0, 18]), MATRIX, "parts of columns 16 and 18"),
        (mask((2, 3, 3), 1), MATRIX, "the second matrix"),
        (mask((2, 3, 2, 2), (1, 1, 0)), MATRIX, "the first row of matrix 4"),
        (mask((40, 2), np.s_[::8]), MATRIX, "rows 0, 8, 16, ... 32"),
        (mask((40, 1), np.s_[3:9], 20), MATRIX, "rows 3 to 8 and 20"),
        (mask((40, 1), [1, 4, 9, 16, 25]), MATRIX, "5 rows between 1 and 25"),
        (mask((1, 4, 3, 2), np.s_[:, 1::2]), HEADS, "heads 1 and 3"),
        (mask((1, 2, 99, 2), np.s_[:, :, 64:]), HEADS, "queries from 64 on of every head"),
        (mask((5,), 2), MATRIX, "column 2"),
        (np.eye(3, dtype=bool), MATRIX, ""),
    ],
)
def test_the_words_for_one_case(wrong, names, words):
    assert places.where(wrong, names) == words


@pytest.mark.parametrize(
    ("columns", "claims"),
    [
        (lambda n: np.s_[n // 8 * 8 :], ["only the partial last tile of 8 columns, in every row"]),
        (lambda n: np.s_[(n - 1) // 4 * 4 :], ["only the last tile of 4 columns, in every row"]),
        (lambda n: np.s_[: n // 8 * 8], ["only whole tiles of 8 columns, in every row"]),
        (lambda n: np.s_[-3:], ["only the last 3 columns, in every row"]),
        (lambda n: np.s_[7::8], ["only the last column of each tile of 8, in every row"]),
        (lambda n: np.s_[5:6], ["only column 5, in every row"]),
        (lambda n: np.s_[:], []),
        (lambda n: np.s_[:] if n == 30 else np.s_[-1:], []),  # one failure says otherwise
        (lambda n: np.s_[n * n * 7919 % 101 % n], []),
    ],
)
def test_the_pattern_is_the_tightest_that_every_failure_meets(columns, claims):
    masks = [mask((1 + n % 3, n), (..., columns(n))) for n in range(1, 70) if n > 5]
    assert axis_patterns.pattern([each for each in masks if each.any()], MATRIX, {}).texts == claims


def test_nothing_is_claimed_that_could_not_have_been_false():
    one_column = [mask((m, 1), ...) for m in range(1, 40)]
    one_shape = [mask((1, 50), (0, 49))] * 40
    for masks in (one_column, one_shape):
        assert axis_patterns.pattern(masks, MATRIX, {}).texts == []
