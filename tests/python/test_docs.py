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
    targets = re.findall(r"\]\(([\w./-]+\.md)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
