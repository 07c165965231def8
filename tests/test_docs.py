"""The manual names everything that is public, and its links lead somewhere."""

import re
from importlib import import_module

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


@pytest.mark.parametrize("module", ["kfuzz", "kfuzz.refs", "kfuzz.strategies"])
def test_every_public_name_is_in_the_api_reference(module):
    sections = re.split(r"^## ", (ROOT / "docs/reference/api.md").read_text(), flags=re.MULTILINE)
    (section,) = (each for each in sections if each.startswith(f"{module}\n"))
    with_signature = set(re.findall(r"(?:^|`)(\w+)\(", section, re.MULTILINE))
    assert set(import_module(module).__all__) - with_signature == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_resolves(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    relative = [link for link in links if not re.match(r"[a-z]+:", link)]
    assert [link for link in relative if not resolves(page, link)] == []
