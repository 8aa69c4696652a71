"""Hatchling, taught that this meta distribution's members live in the same checkout.

`pip install .` would otherwise look for `oploom-core==0.1.0` on an index. pip resolves from the *prepared* metadata,
so there each pin on a member becomes that member's folder. The built wheel keeps its plain pins and stays portable.
"""

import re
import tomllib
import zipfile
from pathlib import Path
from typing import Any

from hatchling import build as hatchling
from hatchling.builders.wheel import WheelBuilder

build_wheel = hatchling.build_wheel
build_editable = hatchling.build_editable
get_requires_for_build_wheel = hatchling.get_requires_for_build_wheel
get_requires_for_build_sdist = hatchling.get_requires_for_build_sdist
get_requires_for_build_editable = hatchling.get_requires_for_build_editable


def _members(*patterns: str) -> dict[str, Path]:
    files = [file for pattern in patterns for file in Path.cwd().glob(f"{pattern}/pyproject.toml")]
    return {tomllib.loads(file.read_text("utf-8"))["project"]["name"]: file.parent for file in files}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    folder = Path(metadata_directory)
    with zipfile.ZipFile(folder / build_wheel(metadata_directory, config_settings)) as wheel:
        wheel.extractall(folder)
    metadata = next(folder.glob("*.dist-info/METADATA"))
    text = metadata.read_text("utf-8")
    for name, member in _members("core", "plugins/*", "contrib_ops/*").items():
        text = re.sub(rf"(?m)^(Requires-Dist: {name})==[^;\s]+", rf"\1 @ {member.as_uri()} ", text)
    metadata.write_text(text, "utf-8")
    return metadata.parent.name


def build_sdist(sdist_directory: str, config_settings: dict[str, Any] | None = None) -> str:
    """Also write the standard members' wheels, so that a plain `python -m build` leaves an installable `dist`."""
    required = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    for name, member in _members("core", "plugins/*").items():
        if any(line.startswith(f"{name}==") for line in required):
            next(WheelBuilder(str(member)).build(directory=sdist_directory, versions=["standard"]))
    return str(hatchling.build_sdist(sdist_directory, config_settings))
