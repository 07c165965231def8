"""The manual names everything that is public, and its links lead somewhere."""

import re
import runpy
from importlib import import_module

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PUBLIC = list(runpy.run_path(ROOT / ".ci/layers.py")["PUBLIC"])


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    linked = page.parent / path if path else page
    if anchor and linked.suffix == ".md" and linked.exists():
        return anchor in anchors(linked)
    return linked.exists()


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_name_is_in_the_api_reference(module):
    pages = (page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))
    sections = (each for page in pages for each in re.split(r"^## ", page, flags=re.MULTILINE))
    text = "".join(each for each in sections if each.startswith(f"{module}\n"))
    named = set(re.findall(r"(?:^|`)(\w+)[(`]", text, re.MULTILINE))
    assert set(import_module(module).__all__) - named == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    relative = [link for link in links if not re.match(r"[a-z]+:", link)]
    assert [link for link in relative if not resolves(page, link)] == []
