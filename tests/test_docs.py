"""The manual's links lead somewhere, and its index is whole."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    return [link.partition("#")[::2] for link in re.findall(r"\]\((?!https:)([^) ]+)\)", prose(page))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    targets = [(page.parent / name if name else page, anchor) for name, anchor in links(page)]
    assert not [
        (path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def test_the_readme_links_to_every_page():
    assert {ROOT / name for name, _ in links(ROOT / "README.md")} | {ROOT / "README.md"} >= set(PAGES)
