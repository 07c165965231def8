"""The docs' tables of operators, bindings and readers agree with the registry."""

import runpy

import pytest
from helpers import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs/operator_tables.py"))
updated = SCRIPT["updated"]


@pytest.mark.parametrize("name", SCRIPT["PAGES"])
def test_a_page_is_up_to_date(name):
    page = (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
    assert page == updated(name, page), f"{name} is out of date: run `make docs`"


def test_only_the_text_between_the_markers_is_replaced():
    page = f"above\n{SCRIPT['BEGIN'].format('bindings')}\nout of date\n{SCRIPT['END']}\nbelow\n"
    fresh = updated("frameworks.md", page)
    assert fresh.startswith("above\n") and fresh.endswith("\nbelow\n")
    assert "`nn.conv2d`" in fresh and "out of date" not in fresh


def test_a_page_without_markers_is_an_error():
    with pytest.raises(ValueError, match="needs the line"):
        updated("nn.md", "no markers")
