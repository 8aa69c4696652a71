"""On arrays, a function gives new memory even if it has nothing to do."""

import numpy as np
import pytest

import oploom_math as xp

IDLE = {
    "reshape": lambda a: xp.reshape(a, a.shape, copy=True),
    "reshape with -1": lambda a: xp.reshape(a, (-1, 3)),
    "pad": lambda a: xp.pad(a, 0),
    "pad by edges": lambda a: xp.pad(a, 0, "edge"),
    "asarray": lambda a: xp.asarray(a, copy=True),
    "from_dlpack": lambda a: xp.from_dlpack(a, copy=True),
    "astype": lambda a: xp.astype(a, a.dtype),
    "permute_dims": lambda a: xp.permute_dims(a, (0, 1)),
    "moveaxis": lambda a: xp.moveaxis(a, 0, 0),
    "flip": lambda a: xp.flip(a, axis=()),
    "squeeze": lambda a: xp.squeeze(a, ()),
    "expand_dims": lambda a: xp.expand_dims(a, ()),
    "broadcast_to": lambda a: xp.broadcast_to(a, a.shape),
    "broadcast_arrays": lambda a: xp.broadcast_arrays(a)[0],
    "getitem": lambda a: xp.getitem(a, ...),
    "tile": lambda a: xp.tile(a, (1, 1)),
    "repeat": lambda a: xp.repeat(a, 1, axis=0),
    "roll": lambda a: xp.roll(a, (), axis=()),
    "diff": lambda a: xp.diff(a, n=0),
    "concat": lambda a: xp.concat([a]),
    "split": lambda a: xp.split(a, 1)[0],
    "sum_to": lambda a: xp.sum_to(a, a.shape),
    "einsum": lambda a: xp.einsum("ij->ij", a),
    "meshgrid": lambda a: xp.meshgrid(a[0])[0],
    "real": xp.real,
    "conj": xp.conj,
    "positive": xp.positive,
    "clip": xp.clip,
    "full_like": lambda a: xp.full_like(a, a),
    "at": lambda a: xp.at(a)[:0].set(1),
    "scan": lambda a: xp.scan(lambda carry, _: (carry, None), a, length=0)[0],
    "while_loop": lambda a: xp.while_loop(lambda x: x[0, 0] > 9, lambda x: x, a),
    "cond": lambda a: xp.cond(True, lambda x: x, lambda x: x, a),
    "cond on what it closes over": lambda a: xp.cond(True, lambda: a, lambda: a),
}


@pytest.mark.parametrize("name", IDLE)
def test_writing_to_the_result_leaves_the_argument(name):
    a = np.arange(6.0).reshape(2, 3)
    result = IDLE[name](a)
    np.testing.assert_array_equal(result, a[0] if name == "meshgrid" else a)
    result[...] = -1
    assert a.tolist() == [[0, 1, 2], [3, 4, 5]]
