from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="session")
def recorded():
    """What make_fixtures.py wrote."""
    with np.load(Path(__file__).with_name("fixtures.npz")) as file:
        return dict(file)


@pytest.fixture
def model_file(recorded, tmp_path):
    """Puts a model's files in the test's folder, and returns the path of its program."""

    def write(name):
        for file in recorded.keys() & {f"{name}.pdmodel", f"{name}.pdiparams"}:
            (tmp_path / file).write_bytes(recorded[file].tobytes())
        return tmp_path / f"{name}.pdmodel"

    return write
