"""Every installed first-party op against its reference and finite differences, on every device."""

import pytest

from oploom import testing

PLUGINS = ["core", "math", "activations", "recurrent", "nn", "train", "snake"]
OPS = [op for plugin in PLUGINS for op in testing.ops_of(plugin) if op.schema.outputs]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.type)
def test_op(op, device):
    testing.check_op(op, device)
