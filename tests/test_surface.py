"""The public surface changes only on purpose, and the reference shows it."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RECORDS = sorted((ROOT / "tests" / "surface").glob("*.txt"))


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module


@pytest.fixture(params=RECORDS, ids=lambda record: record.stem)
def record(request):
    pytest.importorskip(request.param.stem)
    return request.param


def test_every_package_has_a_record(tool):
    assert sorted(tool("surface").PACKAGES) == [record.stem for record in RECORDS]


def test_the_surface_is_the_recorded_one(record, tool):
    recorded, now = record.read_text("utf-8").splitlines(), tool("surface").lines(record.stem)
    assert [line for line in recorded if line not in now] == [], "Programs and files that use these must keep working."
    assert now == recorded, "If these are to be kept for good, record them with `python tools/surface.py`."


def test_everything_public_is_documented(record, tool):
    assert [entry.text for entry in tool("surface").api(record.stem) if entry.doc == ""] == []
    assert tool("make_reference").api_sections(record.stem) in (ROOT / "docs/api.md").read_text("utf-8")
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    variables = [line.split()[1] for line in record.read_text("utf-8").splitlines() if line.startswith("variable ")]
    assert [name for name in variables if name not in manual] == []


def test_the_op_reference_is_current(tool):
    assert tool("make_reference").op_page() == (ROOT / "docs/op-reference.md").read_text("utf-8")
