"""The device pages say of each vendor defect what its record says."""

import runpy

import pytest
from helpers import ROOT

from kfuzz.project import catalogue

SCRIPT = runpy.run_path(str(ROOT / "docs/defect_tables.py"))
PAGES, updated = SCRIPT["PAGES"], SCRIPT["updated"]


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_up_to_date(name):
    page = (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
    assert page == updated(page, PAGES[name]), f"{name} is out of date: run `make docs`"


def test_every_defect_is_listed_once():
    listed = [defect.name for defects in PAGES.values() for defect in defects]
    assert sorted(listed) == sorted(catalogue.DEFECTS)


def test_only_the_text_between_the_markers_is_replaced():
    page = f"above\n{SCRIPT['BEGIN']}\nout of date\n{SCRIPT['END']}\nbelow\n"
    fresh = updated(page, PAGES["cv18xx.md"])
    assert fresh.startswith("above\n") and fresh.endswith("\nbelow\n")
    assert "`max-pool-floor`" in fresh and "out of date" not in fresh


def test_a_page_without_markers_is_an_error():
    with pytest.raises(ValueError, match="needs the line"):
        updated("no markers", [])
