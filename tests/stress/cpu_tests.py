"""The helpers of the `cpu` device's own tests, which are not on the path."""

import functools
import runpy
import types
from pathlib import Path


@functools.cache
def borrowed(name):
    path = Path(__file__).parents[2] / "plugins" / "cpu" / "tests" / f"{name}.py"
    return types.SimpleNamespace(**runpy.run_path(str(path)))
