"""Damaged and inconsistent .oploom files, made from every op's samples and from some whole models."""

import json
import re
from importlib.util import find_spec

import numpy as np
import safetensors.numpy

import oploom as ol
import oploom_math as xp
import oploom_nn as nn
from oploom._ops._samples import samples_of
from oploom.testing import ops_of
from tests.stress.programs.trials import trial

from .damage import FLOATS, TEXTS, damage_bytes, damage_json, damage_list, huge, integer, json_places
from .fuzzing import fuzz

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]
DIMS = ["n", "m", "n - 5", "2*n", "n*n", "n // 0", "-n", "?", "_found_1", "_own_1", "max(n)", "n,n", "", "1.5", "True"]
DIMS += ["(" * 999 + "n" + ")" * 999, "-" * 9999 + "n", "9" * 5000, "*".join(f"(a{i} + 1)" for i in range(40))]


def stateful(x):
    total = ol.parameter("total", np.zeros(3, np.float32), trainable=False)
    y = nn.layers.linear(nn.dropout(x, 0.5), 3, name="fc")
    ol.update(total, total + xp.sum(y, axis=0))
    return {"y": y[1:, ::2], "total": total}


def nested(x):
    def step(h, row):
        halved = xp.while_loop(lambda v: xp.max(v) > 1, lambda v: v / 2, h + row, max_steps=5)
        return xp.cond(row[0] > 0, lambda: halved, lambda: -h), halved[:2]

    return xp.scan(step, xp.zeros(4, dtype=np.float32), x)


def selecting(x):
    return xp.sum(xp.reshape(x, -1)[xp.nonzero(xp.reshape(x, -1) > 0)[0]]), xp.repeat(x, xp.argmax(x, axis=1), axis=0)


def strided(x):
    """An axis with one element, or none, fits any step."""
    one = {"steps": (2, 3), "dilations": (2, 2), "axes": (0, 1)}
    windows = ol.op("math.windows")(x, sizes=(1, 2), **one)
    spread = ol.op("math.pad")(xp.astype(x[:1, 1:1:2], np.int8), low=(1, 1), high=(0, 2), steps=(2, 2), value=3)
    return x[1::5, ::7] + 1, windows * 2, ol.op("math.fold")(windows, lengths=x.shape, **one), spread, x.shape[0] + x


def samples():
    plugins = ["math", "activations", "nn", "recurrent", "train", *["onnx"] * bool(find_spec("oploom_onnx"))]
    ops = [op for plugin in ["core", *plugins] for op in ops_of(plugin) if op.samples]
    primitives = [op for op in ops if op.expansion is None and op._schema.attrs]
    return [primitives, primitives, [op for op in ops if op._schema.attrs], ops, [stateful, nested, selecting, strided]]


def traced(rng, source):
    if not isinstance(source, ol.Op):
        return ol.trace(source, x="float32[n,4]"), {"x": np.float32(np.arange(12).reshape(3, 4) % 5 - 1.25)}
    sample, program = rng.choice(list(samples_of(source))), ol.ProgramDesc()
    feed = {f"x{index}": array for index, array in enumerate(sample.arrays)}
    with program.edit():
        given = [rng.choice([program.add_input] * 3 + [program.add_state])(*item) for item in feed.items()]
        results = sample.call(source, given)
    program.outputs = {f"y{index}": var.name for index, var in enumerate(results)}
    return program, feed


def damage_attribute(rng, data, tensors, ops):
    places = [place for place in json_places(data) if place[0][-4:-3] == ("ops",) and place[0][-2] == 3]
    if not places:
        return damage_anything(rng, data, tensors, ops)
    path, attrs, name = rng.choice(places)
    if isinstance(attrs[name], dict) and attrs[name].keys() == {"float"}:
        attrs[name] = {"float": repr(rng.choice(FLOATS))}
        return f"{path} to {attrs[name]}"
    inside = [(path, attrs, name), *json_places(attrs[name], path)]
    foreign = [{"dim": rng.choice(DIMS)}, 2**63, 2**64 + 1] * 4
    foreign += [{"float": "nan"}, {"dtype": "O"}, {"tensor": "none"}, {"block": {}}]
    return damage_json(
        rng, data, inside, [*DTYPES, *DIMS[:6], "sum", "max", "set", "ij,jk->ik", "i,i->", "f4,,"], foreign
    )


def damage_spec(rng, data, tensors, ops):
    places = [place for place in json_places(data) if re.fullmatch(r"\w+\[.*\]", str(place[1][place[2]]))]
    if not places:
        return damage_anything(rng, data, tensors, ops)
    path, container, key = rng.choice(places)
    dtype, _, shape = container[key][:-1].partition("[")
    shape, roll = shape.split(",") * bool(shape), rng.random()
    if roll < 0.25:
        dtype = rng.choice([*DTYPES, "complex64", "object", "V9999999999"])
    elif roll < 0.4 or not shape:
        damage_list(rng, shape, rng.choice(["1", "2", "1," * 99 + "1"]))
    else:
        shape[rng.randrange(len(shape))] = rng.choice(rng.choice([DIMS, DIMS[:2], [str(integer(rng, 2))]]))
    container[key] = f"{dtype}[{','.join(shape)}]"
    return f"{path} to {container[key]:.100}"


def damage_tensor(rng, data, tensors, ops):
    name = rng.choice([*sorted(tensors), "spare"])
    old = tensors.pop(name, np.ones(2))
    changes = [old[None], old.ravel()[1:], old.astype(rng.choice([*DTYPES, "complex64"])), old.T.copy(), None]
    if (new := rng.choice(changes)) is not None:
        tensors[name] = new
    return f"the tensor {name} to {new!r:.60}"


def damage_type(rng, data, tensors, ops):
    return damage_json(rng, data, list(json_places(data)), [rng.choice(ops).type, "local.f", "math", "."])


def damage_anything(rng, data, tensors, ops):
    return damage_json(rng, data, list(json_places(data)), [*TEXTS, "\ud800"])


def enlarge(rng, data, tensors, ops):
    """Every size of one value becomes another, so that the file stays consistent."""
    old, new = rng.choice("23457"), huge(rng)
    for _, container, key in json_places(data):
        if re.fullmatch(r"\w+\[.*\]", text := str(container[key])):
            container[key] = re.sub(rf"\b{old}\b", str(new), text)
        elif type(container[key]) is int and text == old and rng.random() < 0.8:
            container[key] = new
    return f"every {old} to {new}"


def nest_deeply(rng, data, tensors, ops):
    """A branch that holds a branch, and so on."""
    block = empty = {"args": [["p", "bool[]"]], "ops": [], "results": ["p"], "stop_gradient": [], "gradient_of": {}}
    for _ in range(depth := rng.choice([5, 40, 90])):
        attrs = {"then": {"block": block}, "otherwise": {"block": empty}}
        op = ["math.cond", {"predicate": ["p"], "xs": ["p"]}, {"outs": ["q"]}, attrs]
        block = empty | {"ops": [op], "results": ["q"]}
    data.update(block=block | {"results": []}, state=[], outputs={"y": "q"}, updates={})
    return f"{depth} deep"


DAMAGE = {damage_attribute: 50, damage_spec: 15, damage_anything: 15, enlarge: 10, damage_tensor: 5, damage_type: 5}


def case(samples, rng, folder, note):
    program, feed = traced(rng, source := rng.choice(rng.choice(samples)))
    ol.save(program, path := folder / "model.oploom")
    note(source.__name__)
    with safetensors.safe_open(path, "numpy") as file:
        metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if (roll := rng.random()) < 0.05:
        contents, what = damage_bytes(rng, path.read_bytes())
        note(what)
    else:
        del metadata["oploom.crc32"]  # or it would catch everything
        key = "oploom.plugins" if roll < 0.06 else "oploom.program"
        root = [json.loads(metadata[key])]
        if roll < 0.065:
            note(damage_anything(rng, root, tensors, []) if roll < 0.062 else nest_deeply(rng, root[0], tensors, []))
        else:
            for damage in rng.choices(list(DAMAGE), DAMAGE.values(), k=rng.choice([1, 1, 1, 2])):
                note(damage(rng, root[0], tensors, samples[3]))
        contents = safetensors.numpy.save(tensors, metadata | {key: json.dumps(root)[1:-1]})
    path.write_bytes(contents)
    return trial(path, feed, note)


def test_a_damaged_file_is_refused_or_runs_alike_on_each_device():
    assert fuzz(__name__).keys() >= {"refused", "ran"}
