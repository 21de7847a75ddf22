import re

import pytest

from update_docs import DOCS, updated

PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_generated_tables_are_current(page):
    text = page.read_text()
    assert text == updated(text), "run python tests/python/update_docs.py"


@every_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    for name, anchor in targets:
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors_in(target), name


def anchors_in(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
