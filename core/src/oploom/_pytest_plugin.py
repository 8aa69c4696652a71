"""The conformance kit under pytest: one named test for each op, check and device.

```python
@pytest.mark.oploom("snake")
def test_ops(op_check):
    op_check()
```
"""

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "oploom(*plugins_or_ops, devices=()): what the fixture op_check covers; by default everything"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "op_check" in metafunc.fixturenames:
        from .testing import cases

        marker = metafunc.definition.get_closest_marker("oploom")
        metafunc.parametrize("op_check", list(cases(marker.args, **marker.kwargs) if marker else cases()), ids=str)
