"""The documentation shows the stored benchmark results, and storing one loses no other."""

from concurrent.futures import ThreadPoolExecutor

import pages
import pytest
import results
from results import Result, table
from sections import SECTIONS

RESULT = Result("0.3", {"search": True, "diagnosis": False}, [table(("", "Cases"), ("Most", 1063))])


@pytest.mark.parametrize("path", pages.PAGES, ids=lambda path: path.name)
def test_a_page_is_up_to_date(path):
    page = path.read_text(encoding="utf-8")
    assert pages.BLOCK.search(page), "the page has lost its markers"
    assert page == pages.updated(page, results.load()), "run `python benchmarks/pages.py`"


def test_every_section_has_one_place_on_the_page():
    page = pages.BENCHMARK_PAGE.read_text(encoding="utf-8")
    assert sorted(name for _, name, _ in pages.BLOCK.findall(page)) == sorted(SECTIONS)
    assert results.load().keys() <= SECTIONS.keys()


def test_only_the_text_between_the_markers_is_replaced():
    page = "above\n<!-- Begin results: a -->\nstale\n<!-- End results -->\nbelow\n"
    fresh = pages.updated(page, {"a": RESULT})
    assert fresh.startswith("above\n") and fresh.endswith("\nbelow\n") and "stale" not in fresh
    assert "| Most | 1,063 |" in fresh and "release 0.3" in fresh
    assert "search was tuned" in fresh and "diagnosis was not tuned" in fresh
    assert "No figures" in pages.updated(page, {})


def test_concurrent_runs_keep_each_others_results(tmp_path):
    path, names = tmp_path / "results.json", [f"section_{index}" for index in range(32)]
    results.save({}, path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: results.store(name, RESULT, path), names))
    assert results.load(path) == dict.fromkeys(names, RESULT)
