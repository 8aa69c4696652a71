"""The functions that are not ops, against NumPy: eagerly, compiled, and with symbolic dimensions."""

import inspect

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

# Each is a function of a namespace and a matrix. Symbolically, the matrix is [n, m].
CASES = {
    "filled": lambda m, x: [
        *(m.zeros(x.shape), m.ones(x.shape[0], dtype=m.int8), m.zeros(()), m.ones_like(x, dtype=m.bool)),
        *(m.full(x.shape, value) for value in (True, 2, 2.5)),
        *(m.zeros_like(x), m.full_like(x, 7), m.empty((2, 0)), m.empty_like(x[:0]), m.asarray([[1, 2]], dtype=m.uint8)),
        *(m.asarray(x, dtype=m.float32), m.from_dlpack(np.arange(3))),
    ],
    "arange": lambda m, x: [
        *(m.arange(x.shape[0]), m.arange(2, x.shape[1]), m.arange(x.shape[1], -2, -2), m.arange(5, 1), m.arange(3.0)),
        *(m.arange(0.5, 2, 0.25), m.arange(1, 3, 0.5), m.arange(4, dtype=m.float32), m.arange(0, x.shape[1], 3)),
        m.arange(np.int64(3)),
    ],
    "linspace": lambda m, x: [
        *(m.linspace(-1, 2, x.shape[1]), m.linspace(0, 1, x.shape[0], endpoint=False), m.linspace(3, 4, 1)),
        *(m.linspace(0, 1, 0), m.linspace(-5, 5, 4, dtype=m.int32), m.linspace(1, 0, 3, dtype=m.float32)),
    ],
    "grids": lambda m, x: [
        *(m.eye(x.shape[0]), m.eye(*x.shape, k=-1, dtype=m.int32), m.triu(x, k=1), m.tril(x, k=-1)),
        *(*m.meshgrid(x[:, 0], m.sum(x, axis=0), m.arange(2)), *m.meshgrid(x[:, 0], x[1:, 0], indexing="ij")),
    ],
    "axes": lambda m, x: [
        *(m.expand_dims(x, axis=-1), m.expand_dims(x, axis=(0, -2)), m.squeeze(x[None, :, None], axis=(0, -2))),
        *(m.moveaxis(x[None], (0, 1), (-1, 0)), m.permute_dims(x, (-1, 0)), m.matrix_transpose(x[None]), x.T),
        *(m.reshape(x, (-1,)), m.reshape(x, (x.shape[1], 1, x.shape[0])), m.flip(x), m.flip(x, axis=-1)),
        *(m.broadcast_to(x[:, :1], (2, *x.shape)), *m.broadcast_arrays(x[:, :1], x, 2)),
    ],
    "joining": lambda m, x: [
        *(m.concat([x, x[:, :1] > 0], axis=-1), m.concat([x, x.T], axis=None), m.stack([x, -x], axis=-1)),
        *(*m.unstack(m.stack([x, -x], axis=1), axis=-2), *m.split(m.concat([x, x]), 2), *m.split(x, [1], axis=1)),
    ],
    "splitting anywhere": lambda m, x: [*m.split(x, [1, 9]), *m.split(x, [-1], axis=1), *m.split(x, np.array([1, 1]))],
    "repeating": lambda m, x: [
        *(m.tile(x, (2,)), m.tile(x, (2, 0, 3)), m.repeat(x, 2), m.repeat(x, 3, axis=0), m.repeat(x, 0, axis=-1)),
        m.repeat(x, np.int64(2), axis=1),
    ],
    "rolling": lambda m, x: [
        m.roll(x, 7),
        m.roll(x, -1, axis=0),
        m.roll(x, (1, -9), axis=(0, 1)),
        m.roll(x, 2, axis=(1, 1)),
    ],
    "differences": lambda m, x: [
        *(m.diff(x), m.diff(x, n=0), m.diff(x, axis=0, n=4), m.diff(x, prepend=1.0, append=x), m.diff(x > 0))
    ],
    "padding": lambda m, x: [
        *(m.pad(x, 1), m.pad(x, (0, 2), constant_values=-1.5), m.pad(x, 0), m.pad(x, np.array([[1, 0], [0, 2]]))),
        *(m.pad(x, [(0, 0), (11, 2)], mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ],
    "taking": lambda m, x: [
        *(m.take(x, [0, -1], axis=1), m.take_along_axis(x, m.argsort(x, stable=True), axis=-1), m.isin(x, x[:, 0])),
        *(m.searchsorted(m.sort(x[:, 0]), x, side="right"), m.searchsorted(m.sort(x[:, 0]), 0.5)),
    ],
    "slicing": lambda m, x: [x[1:], x[::-2, -3:], x[..., -1], x[-9:9:2, None, 4:0:-3], x[5:1], x[:, [0, -1]]],
    "products": lambda m, x: [
        *(m.tensordot(x, x), m.tensordot(x, x.T, axes=1), m.tensordot(x, x[:, 0], axes=0), m.vecdot(x, x, axis=0)),
        *(m.tensordot(x, x, axes=([-2], [0])), m.einsum("ij,kj,kl", x, x, x), m.einsum("ii->i", x @ x.T)),
    ],
    "statistics": lambda m, x: [m.mean(x, axis=1), m.var(x, axis=-1), m.argmax(x, axis=1), m.cumulative_sum(x, axis=0)],
    "linalg": lambda m, x: [
        [
            [m.linalg.inv(a), m.linalg.det(a), *m.linalg.slogdet(a), m.linalg.solve(a, x), m.linalg.solve(a, x[:, 0])],
            [m.linalg.cholesky(a), m.linalg.cholesky(a, upper=True), m.linalg.inv(m.eye(2, dtype=m.int32))],
        ]
        for a in [x @ x.T / 16 + m.eye(x.shape[0])]
    ],
    "finding": lambda m, x: [*m.nonzero(x), x[x > 0], x[x[:, 0] > 0, 1:]],
    "repeating by counts": lambda m, x: m.repeat(x, m.arange(x.shape[1]), axis=1),
    "unique": lambda m, x: [*m.unique_all(x), *m.unique_counts(x), *m.unique_inverse(x), m.sort(m.unique_values(x))],
}


def matrix(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(float)


@pytest.mark.parametrize("name", CASES)
def test_eagerly_and_compiled(same, device, name):
    x = matrix(3, 5)
    same(ol.jit(lambda x: CASES[name](xp, x), device)(x), CASES[name](np, x))
    if device == "numpy":
        same(CASES[name](xp, x), CASES[name](np, x))


@pytest.mark.parametrize("name", CASES)
def test_with_symbolic_dimensions(same, reloaded, name):
    program = reloaded(ol.trace(lambda x: ol.tree.flatten(CASES[name](xp, x))[0], x="float64[n,m]"))
    for x in (matrix(3, 5), matrix(1, 1), matrix(0, 2)):
        same(list(ol.Executor("numpy").run(program, {"x": x}).values()), CASES[name](np, x), str(x.shape))


def test_unique_counts_each_nan_alone_and_zeros_together(same):
    x = np.array([np.nan, 0.0, 2, -0.0, np.nan, 2])
    same(list(xp.unique_all(x)), list(np.unique_all(x)))


def test_gradients_pass_through_sizes_that_depend_on_the_data(same, device, reloaded):
    def loss(x):
        return xp.sum(x[x > 0] ** 3) + xp.mean(xp.unique_values(x))

    program = ol.trace(lambda x: ol.grad(loss)(x), x="float64[n]")
    executor, program = ol.Executor(device), reloaded(program)
    same(executor.run(program, {"x": np.array([2.0, -1, 2])})["out"], np.array([12.5, 0.5, 12]))
    same(executor.run(program, {"x": np.array([-2.0, -2, -2])})["out"], np.array([1.0, 0, 0]))
    same(ol.hvp(loss, device="numpy")(np.array([2.0, -1]), np.ones(2)), np.array([12.0, 0]))


def test_inspection():
    def questions(m, x):
        return [
            *(m.result_type(x, m.int8), m.result_type(x, 2.5), m.result_type(m.uint8, m.int8), m.finfo(x.dtype).eps),
            *(m.can_cast(x, m.float16), m.can_cast(m.int8, m.int16), m.iinfo(m.int16).max),
            *(m.isdtype(x.dtype, "real floating"), m.broadcast_shapes(x.shape, (3, 1)), m.imag(x).shape),
        ]

    def traced(x):
        assert questions(xp, x) == questions(np, example)
        assert x.__array_namespace__() is xp
        assert xp.finfo(x).bits == 32

    example = np.zeros(2, np.float32)
    ol.trace(traced, x=example)
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.capabilities()["data-dependent shapes"]


# The main namespace of the 2025.12 standard: each name, and the keywords that it must take.
STANDARD = """
arange:stop,step,dtype,device asarray:dtype,device,copy empty:shape,dtype,device empty_like:dtype,device
eye:k,dtype,device from_dlpack:device,copy full:shape,fill_value,dtype,device full_like:fill_value,dtype,device
linspace:num,dtype,device,endpoint meshgrid:indexing ones:shape,dtype,device ones_like:dtype,device tril:k triu:k
zeros:shape,dtype,device zeros_like:dtype,device astype:copy,device can_cast finfo iinfo isdtype:dtype,kind result_type
abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert bitwise_or
bitwise_right_shift bitwise_xor ceil clip:min,max conj copysign cos cosh divide equal exp expm1 floor floor_divide
greater greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logical_and
logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive pow real reciprocal
remainder round sign signbit sin sinh square sqrt subtract tan tanh trunc take:axis take_along_axis:axis matmul
matrix_transpose tensordot:axes vecdot:axis broadcast_arrays broadcast_shapes broadcast_to:shape concat:axis
expand_dims:axis flip:axis moveaxis permute_dims:axes repeat:axis reshape:shape,copy roll:shift,axis squeeze:axis
stack:axis tile unstack:axis argmax:axis,keepdims argmin:axis,keepdims count_nonzero:axis,keepdims nonzero
searchsorted:side,sorter where isin:invert unique_all unique_counts unique_inverse unique_values
argsort:axis,descending,stable sort:axis,descending,stable cumulative_prod:axis,dtype,include_initial
cumulative_sum:axis,dtype,include_initial max:axis,keepdims mean:axis,keepdims min:axis,keepdims
prod:axis,dtype,keepdims std:axis,correction,keepdims sum:axis,dtype,keepdims var:axis,correction,keepdims
all:axis,keepdims any:axis,keepdims diff:axis,n,prepend,append __array_namespace_info__ __array_api_version__
e inf nan newaxis pi bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64
"""


def test_the_standards_names_and_keywords():
    for name, _, keywords in (entry.partition(":") for entry in STANDARD.split()):
        assert name in xp.__all__
        if keywords:
            inspect.signature(getattr(xp, name)).bind_partial(**dict.fromkeys(keywords.split(",")))


BAD = {
    "negative shape": lambda x: xp.zeros((2, -1)),
    "fractional shape": lambda x: xp.ones(2.5),
    "a date": lambda x: xp.asarray(np.datetime64("2020")),
    "ragged": lambda x: xp.asarray([[1], [2, 3]]),
    "ragged operand": lambda x: xp.reshape([[1], [2, 3]], -1),
    "unknown dtype": lambda x: xp.zeros(2, dtype="float7"),
    "unknown dtype of eye": lambda x: xp.eye(2, dtype="float7"),
    "unknown dtype of linspace": lambda x: xp.linspace(0, 1, 2, dtype="float7"),
    "unknown dtype of a cast": lambda x: xp.astype(x, "float7"),
    "fill out of range": lambda x: xp.full(2, 300, dtype=xp.int8),
    "arange step": lambda x: xp.arange(0, 3, 0),
    "endless arange": lambda x: xp.arange(np.inf),
    "linspace count": lambda x: xp.linspace(0, 1, -1),
    "fractional linspace count": lambda x: xp.linspace(0, 1, 2.5),
    "negative eye": lambda x: xp.eye(-1),
    "meshgrid": lambda x: xp.meshgrid(x[0], indexing="yx"),
    "reshape": lambda x: xp.reshape(x, (4, -1)),
    "two unknown sizes": lambda x: xp.reshape(x, (-1, -1)),
    "axis": lambda x: xp.sum(x, axis=2),
    "fractional axis": lambda x: xp.flip(x, axis=0.5),
    "no axis": lambda x: xp.squeeze(x[None], None),
    "repeated axis": lambda x: xp.flip(x, axis=(0, -2)),
    "squeeze": lambda x: xp.squeeze(x, 0),
    "concat": lambda x: xp.concat([x, x.T]),
    "nothing to stack": lambda x: xp.stack([]),
    "split": lambda x: xp.split(x, 2),
    "negative tile": lambda x: xp.tile(x, (-1,)),
    "negative repeat": lambda x: xp.repeat(x, -1),
    "negative counts": lambda x: xp.repeat(x, [1, -1, 1], axis=0),
    "roll": lambda x: xp.roll(x, (1, 2, 3), axis=(0, 1)),
    "fractional roll": lambda x: xp.roll(x, 0.5),
    "negative padding": lambda x: xp.pad(x, -1),
    "fractional padding": lambda x: xp.pad(x, 0.5, "edge"),
    "padding mode": lambda x: xp.pad(x, 1, "mirror"),
    "edge of nothing": lambda x: xp.pad(x[:0], 1, "edge"),
    "empty max": lambda x: xp.max(x[:0]),
    "take": lambda x: xp.take(x, [3], axis=0),
    "tensordot": lambda x: xp.tensordot(x, x, axes=1),
    "negative tensordot": lambda x: xp.tensordot(x, x, axes=-1),
    "einsum": lambda x: xp.einsum("ij->k", x),
    "top_k": lambda x: xp.top_k(x, 6),
    "singular": lambda x: xp.linalg.inv(xp.zeros((2, 2))),
    "indefinite": lambda x: xp.linalg.cholesky(-xp.eye(2)),
    "not square": lambda x: xp.linalg.det(x),
    "finfo": lambda x: xp.finfo(xp.int8),
    "iinfo": lambda x: xp.iinfo(x),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    for function in (BAD[name], ol.jit(BAD[name], "numpy")):
        with pytest.raises(ol.OploomError):
            function(matrix(3, 5))


def test_top_k_takes_a_count_that_depends_on_the_data(device):
    def largest(x):
        return xp.top_k(x, xp.nonzero(x > 2)[0].shape[0])[0]

    assert ol.jit(largest, device)(np.array([1.0, 5, 2, 4])).tolist() == [5, 4]
