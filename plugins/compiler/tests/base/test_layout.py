"""Layouts against the same index arithmetic done with NumPy."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oploom_compiler._base._layout import Layout, loop_nest, row_major

thorough = settings(derandomize=True, max_examples=400, deadline=None, database=None)
shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6]), max_size=4)


def positions(layout):
    result = np.array(layout.offset)
    for size, stride in layout.axes:
        result = result[..., None] + np.arange(size) * stride
    return result.ravel()


def layout_of(view, base):
    offset = (view.ctypes.data - base.ctypes.data) // base.itemsize
    return Layout.of(view.shape, [stride // base.itemsize for stride in view.strides], offset)


@st.composite
def factors(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return [*shape, size]


@st.composite
def views(draw, size=None):
    """A layout into `size` elements, as reshaping, slicing, windows, broadcasting and transposing make them."""
    base = np.arange(size or math.prod(draw(shapes)))
    view = base.reshape(draw(factors(base.size)))
    for axis, length in enumerate(view.shape):
        start = draw(st.integers(0, length - 1))
        part = slice(start, draw(st.integers(start + 1, length)), draw(st.integers(1, 3)))
        view = view[(slice(None),) * axis + (draw(st.sampled_from([slice(None), slice(None, None, -1), part])),)]
    if draw(st.booleans()):
        view = np.lib.stride_tricks.sliding_window_view(view, min(2, view.shape[-1]), -1)
    view = np.broadcast_to(view, (draw(st.integers(1, 3)), *view.shape))
    view = view.transpose(draw(st.permutations(range(view.ndim))))
    layout = layout_of(view, base)
    np.testing.assert_array_equal(positions(layout), view.ravel())
    return layout


@thorough
@given(st.data(), views())
def test_then_composes(data, second):
    first = data.draw(views(second.size))
    if (joined := first.then(second)) is not None:
        np.testing.assert_array_equal(positions(joined), positions(second)[positions(first)])


@thorough
@given(views())
def test_the_identity_always_composes(layout):
    assert Layout.identity(layout.size).then(layout) == layout
    assert layout.then(Layout.identity(int(positions(layout).max()) + 1)) == layout


@thorough
@given(st.data(), views())
def test_split_gives_one_term_for_each_axis(data, layout):
    sizes = data.draw(factors(layout.size))
    if (parts := layout.split(sizes)) is not None:
        assert [part.size for part in parts] == sizes
        total = sum(np.ix_(*map(positions, parts))) + layout.offset
        np.testing.assert_array_equal(total.ravel(), positions(layout))
    assert layout.split([size for size, _ in layout.axes]) is not None


@thorough
@given(views())
def test_an_inverse_undoes_its_layout(layout):
    if (back := layout.inverse()) is not None:
        np.testing.assert_array_equal(positions(layout)[positions(back)], np.arange(layout.size))


@thorough
@given(st.data(), shapes)
def test_every_transpose_has_an_inverse_that_cancels_it(data, shape):
    order = data.draw(st.permutations(range(len(shape))))
    layout = Layout.of([shape[axis] for axis in order], [row_major(shape)[axis] for axis in order])
    assert layout.inverse().then(layout) == Layout.identity(layout.size)


@thorough
@given(st.data(), views())
def test_strides_over_a_finer_nest(data, layout):
    if nest := loop_nest(layout.size, layout.cuts.union(row_major(data.draw(factors(layout.size))))):
        finer = Layout(tuple(zip(nest, layout.strides_over(nest), strict=True)), layout.offset)
        np.testing.assert_array_equal(positions(finer), positions(layout))


def test_a_flat_slice_of_a_transpose_is_not_affine():
    assert Layout.of([4], [1], 1).then(Layout.of([2, 3], [1, 2])) is None
