"""Damaged and inconsistent Paddle models, made from the files that Paddle wrote for the plugin's own tests."""

import math
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("oploom_paddle")

from oploom_paddle import _proto
from tests.stress.programs.trials import trial

from .damage import damage_bytes, damage_message, huge, messages
from .fuzzing import fuzz

FIXTURES = Path(__file__).parents[3] / "plugins/paddle/tests/fixtures.npz"


def samples():
    with np.load(FIXTURES) as file:
        names = sorted(key.removesuffix(".pdmodel") for key in file if key.endswith(".pdmodel"))
        return [
            (name, *(bytes(file.get(name + suffix, b"")) for suffix in (".pdmodel", ".pdiparams")), file[f"{name}/0/x"])
            for name in names
        ]


def cut_short(rng, block):
    """Keeps only what one op needs, so that a case is quick and its damage is on the path to the output."""
    last = rng.choice([op for op in block.ops if op.type not in ("feed", "fetch")])
    fetch = next(op for op in block.ops if op.type == "fetch")
    made = [(slot.name, slot.vars) for slot in last.outputs if slot.vars]
    fetch.inputs[0].vars[:] = min(made, key=lambda slot: slot[0] not in ("Out", "Output", "Y", "Hidden", "H"))[1][:1]
    needed, kept = set(fetch.inputs[0].vars), [fetch]
    for op in reversed(block.ops):
        if op.type == "feed" or any(needed.intersection(slot.vars) for slot in op.outputs):
            kept.append(op)
            needed.update(name for slot in op.inputs for name in slot.vars)
            needed.update(name for attr in op.attrs for name in [attr.var, *attr.vars])
    ops = [_proto.parse("Op", op.SerializeToString()) for op in reversed(kept)]
    block.ClearField("ops")
    block.ops.extend(ops)


def _op(rng, program):
    ops = [op for block in program.blocks for op in block.ops]
    return rng.choice(rng.choice([ops[-2:-1], ops]) or [_proto.CLASSES["Op"]()])


def damage_attribute(rng, program):
    attrs = [a for a in _op(rng, program).attrs if not a.name.startswith(("op_", "use_", "with_", "mkldnn"))]
    if not attrs or not 0 <= (attr := rng.choice(attrs)).kind < len(_proto._ATTR_FIELDS):
        return damage_op(rng, program)
    return damage_message(rng, program, attr, _proto._ATTR_FIELDS[attr.kind] if rng.random() < 0.9 else "kind")


def damage_op(rng, program):
    op = _op(rng, program)
    return damage_message(rng, program, rng.choice([op, op, *op.inputs, *op.outputs]))


def damage_variable(rng, program):
    """An input or a weight, as the other declarations are hardly read."""
    declared = [var for block in program.blocks for var in block.vars]
    var = rng.choice(
        [var for var in declared if var.name == "x" or (var.persistable and rng.random() < 0.1)] or [program]
    )
    return damage_message(rng, program, rng.choice([*messages(var), *list(messages(var))[-1:] * 6]))


def enlarge(rng, program):
    inputs = [var.type.dense.tensor for block in program.blocks for var in block.vars if var.name == "x"]
    for tensor in inputs:
        tensor.dims[:] = [huge(rng) if rng.random() < 0.4 else size for size in tensor.dims]
    return f"the input to {[list(tensor.dims) for tensor in inputs]}"


def damage_anything(rng, program):
    return damage_message(rng, program, rng.choice([program, *program.blocks, rng.choice(list(messages(program)))]))


def weights_for(rng, program):
    """A weights file that agrees with whatever the program now declares."""
    records = {}
    for var in (var for block in program.blocks for var in block.vars):
        if var.persistable and var.type.kind == _proto.DENSE_TENSOR:
            tensor = var.type.dense.tensor
            count, text = min(max(math.prod(tensor.dims), 0), 10**5), tensor.SerializeToString()
            values = (np.arange(count) % 5 / 4).astype(_proto._DTYPES.get(tensor.dtype, "float32"))
            records[var.name] = bytes(16) + len(text).to_bytes(4, "little") + text + values.tobytes()
    return b"".join(records[name] for name in sorted(records))


def damage_weight(rng, program):
    read = {name for slot in _op(rng, program).inputs for name in slot.vars}
    weights = [var for block in program.blocks for var in block.vars if var.persistable and var.name in read]
    return damage_message(rng, program, rng.choice(weights).type.dense.tensor) if weights else damage_op(rng, program)


DAMAGE = {damage_attribute: 60, damage_op: 15, damage_variable: 12, damage_weight: 8, enlarge: 5, damage_anything: 5}


def case(samples, rng, folder, note):
    name, text, weights, x = rng.choice(samples)
    program = _proto.parse("Program", text)
    if len(program.blocks) == 1:
        cut_short(rng, program.blocks[0])
    note(f"{name}, as far as {program.blocks[0].ops[-2].type}")
    if (roll := rng.random()) > 0.08:
        for damage in rng.choices(list(DAMAGE), DAMAGE.values(), k=rng.choice([1, 1, 2, 3])):
            note(damage(rng, program))
            weights = weights_for(rng, program) if damage is damage_weight else weights
    files = {".pdmodel": program.SerializeToString(), ".pdiparams": weights}
    if roll <= 0.08:
        suffix = rng.choice(list(files))
        files[suffix], what = damage_bytes(rng, files[suffix])
        note(f"{suffix}: {what}")
    for suffix, contents in files.items():
        (folder / f"model{suffix}").write_bytes(contents)
    return trial(folder / "model.pdmodel", {"x": x}, note)


def test_a_damaged_model_is_refused_or_runs_alike_on_each_device():
    assert fuzz(__name__).keys() >= {"refused", "ran"}
