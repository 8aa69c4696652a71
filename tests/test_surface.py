"""The public surface changes only on purpose, and the reference shows it."""

from pathlib import Path

import pytest

import make_reference
import surface

ROOT = Path(__file__).parent.parent
RECORDS = sorted((ROOT / "tests" / "surface").glob("*.txt"))


@pytest.fixture(params=RECORDS, ids=lambda record: record.stem)
def record(request):
    pytest.importorskip(request.param.stem)
    return request.param


def test_every_package_has_a_record():
    assert sorted(surface.PACKAGES) == [record.stem for record in RECORDS]


def test_the_surface_is_the_recorded_one(record):
    recorded, now = record.read_text("utf-8").splitlines(), surface.lines(record.stem)
    assert [line for line in recorded if line not in now] == [], "Removing these needs an upgrade step in CHANGELOG.md."
    assert now == recorded, "If these are meant to be public, record them with `python tools/surface.py`."


def test_everything_public_is_documented(record):
    bare = [f"{entry.module}.{entry.text}" for entry in surface.api(record.stem) if entry.doc == ""]
    assert [name for name in bare if not name.startswith(surface.INTERNAL)] == []
    for page in make_reference.API_PAGES:
        assert make_reference.api_sections(record.stem, page) in (ROOT / "docs" / page).read_text("utf-8")
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    variables = [line.split()[1] for line in record.read_text("utf-8").splitlines() if line.startswith("variable ")]
    assert [name for name in variables if name not in manual] == []


def test_the_op_reference_is_current():
    assert make_reference.op_page() == (ROOT / "docs/op-reference.md").read_text("utf-8")
