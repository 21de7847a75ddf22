"""Includes run one way, in the order of the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "src"
ORDER = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def includes(folder):
    """Each file, with each header of ours that it names. Both are relative to src/."""
    for path in sorted([*folder.rglob("*.cpp"), *folder.rglob("*.h")]):
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            if (SOURCES / name).exists():
                yield path.relative_to(SOURCES), Path(name)


def test_the_table_has_every_folder():
    assert sorted(ORDER) == sorted(path.name for path in SOURCES.iterdir() if path.is_dir())


def test_a_folder_includes_only_those_before_it():
    edges = list(includes(SOURCES))
    assert edges
    assert [
        f"{file} includes {header}"
        for file, header in edges
        if ORDER.index(header.parts[0]) > ORDER.index(file.parts[0])
    ] == []


def test_no_back_end_or_importer_includes_another():
    def family(path):
        return path.parts[:2] if len(path.parts) > 2 else None

    assert [
        f"{file} includes {header}"
        for parent in ("backends", "import")
        for file, header in includes(SOURCES / parent)
        if header.parts[0] == parent and family(header) not in (None, family(file))
    ] == []


def test_the_public_headers_include_no_private_one():
    text = "".join(path.read_text() for path in (ROOT / "include").rglob("*.h"))
    assert {name.split("/")[0] for name in re.findall(r'#include "(.+)"', text)} == {"offramp"}
