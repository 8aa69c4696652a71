"""`recurrent` with a user's step, against the same step unrolled in Python for each sequence."""

import functools

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_recurrent as rec
from oploom_recurrent import layers

rng = np.random.default_rng(0)
X, GATE, H, W = (rng.normal(size=shape) for shape in [(3, 3, 2), (3, 3), (3, 2), (2, 2)])
LENGTHS = [2, 0, 3]


def unrolled(step, inputs, state, *, lengths=None, reverse=False):
    (xs, input_form), (initial, state_form) = ol.tree.flatten(inputs), ol.tree.flatten(state)
    steps, rows, finals = xs[0].shape[0], [], []
    for row, length in enumerate([steps] * xs[0].shape[1] if lengths is None else lengths):
        state, outputs = ol.tree.unflatten(state_form, [s[row : row + 1] for s in initial]), {}
        for t in [*range(length)[:: -1 if reverse else 1], *range(length, steps)]:
            output, new = step(ol.tree.unflatten(input_form, [x[t, row : row + 1] for x in xs]), state)
            leaves, output_form = ol.tree.flatten(output)
            outputs[t], state = (leaves, new) if t < length else (list(map(xp.zeros_like, leaves)), state)
        rows.append([xp.stack(ys) for ys in zip(*(outputs[t] for t in range(steps)), strict=True)])
        finals.append(ol.tree.flatten(state)[0])
    return (
        ol.tree.unflatten(output_form, [xp.concat(ys, axis=1) for ys in zip(*rows, strict=True)]),
        ol.tree.unflatten(state_form, [xp.concat(states) for states in zip(*finals, strict=True)]),
    )


def several(run, x, h, w, **options):
    def step(inputs, state):
        new = xp.tanh(inputs["x"] + state["h"] @ w) * inputs["gate"][:, None]
        total = state["total"] + xp.sum(new * state["h"], axis=-1)
        return (new, total * w[0, 0]), {"h": new, "total": total, "count": state["count"] + 1}

    initial = {"h": h, "total": h[:, 0], "count": np.zeros(3, np.int32)}
    return run(step, {"x": x, "gate": xp.asarray(GATE)}, initial, **options)


def nested(run, x, h, w, **options):
    def step(x, h):
        _, inner = run(lambda v, s: (None, xp.sin(s * w[0] + v[:, None] * x)), x.T, h)
        h = xp.cond(w[0, 0] > -9, lambda: inner @ w, lambda: h)
        return h, h

    return run(step, x, h, **options)


def derivatives(model, run, **options):
    def loss(*args):
        return sum(xp.sum(xp.sin(y)) for y in ol.tree.flatten(model(run, *args, **options))[0] if y.dtype.kind == "f")

    def results(x, h, w):
        every = (0, 1, 2)
        found = model(run, x, h, w, **options), ol.grad(loss, every)(x, h, w), ol.hvp(loss, every)(x, h, w, (x, h, w))
        return [*ol.tree.flatten(found)[0], ol.jvp(loss, 2)(x, h, w, w)[1]]

    return results


@functools.cache
def expected_in_reverse(model):
    return ol.jit(derivatives(model, unrolled, lengths=LENGTHS, reverse=True), "numpy")(X, H, W)


def assert_all_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-11, strict=True)


@pytest.mark.parametrize("options", [{"reverse": True}, {"lengths": LENGTHS}], ids=str)
def test_values_and_two_derivatives(options):
    runs = (ol.jit(derivatives(several, run, **options), "numpy") for run in (rec.recurrent, unrolled))
    assert_all_close(*(run(X, H, W) for run in runs))


@pytest.mark.parametrize("model", [several, nested])
def test_cloned_saved_and_loaded_with_symbolic_sizes(device, tmp_path, model):
    options = {"lengths": LENGTHS, "reverse": True}
    specs = {"x": "float64[time,3,2]", "h": "float64[3,size]", "w": "float64[size,size]"}
    ol.save(ol.trace(derivatives(model, rec.recurrent, **options), **specs).clone(), tmp_path / "model.oploom")
    got = ol.Executor(device).run(ol.load(tmp_path / "model.oploom"), {"x": X, "h": H, "w": W})
    assert_all_close(got.values(), expected_in_reverse(model))


def test_the_operator_clones_its_blocks_deeply():
    def step_of(op):
        return op.attrs["step"]

    def recurrent_in(block):
        return next(op for op in block.ops if op.type == "recurrent.recurrent")

    block = ol.trace(lambda x, h, w: nested(rec.recurrent, x, h, w), x=X, h=H, w=W).block
    operator = ol.get_device("numpy").operator(recurrent_in(block), block)
    copy = operator.clone()
    assert type(copy) is type(operator)
    step_of(recurrent_in(step_of(copy))).ops.clear()
    assert step_of(recurrent_in(step_of(operator))).ops


def test_nan_in_the_padding_reaches_nothing(device):
    def loss(x, w):
        own = rec.recurrent(lambda x, h: (x @ w, xp.tanh(h + x @ w)), x, H, lengths=LENGTHS)
        return sum(map(xp.sum, [*own, *rec.rnn(x, w, w, lengths=np.array(LENGTHS))]))

    function, padding = ol.value_and_grad(loss, (0, 1), device), (np.arange(3)[:, None] >= LENGTHS)[..., None]
    assert_all_close(*(ol.tree.flatten(function(np.where(padding, fill, X), W))[0] for fill in (np.nan, 0)))


def test_a_step_that_is_undefined_at_zero_has_a_gradient_despite_padding(device):
    def loss(run, x, w):
        return xp.sum(run(lambda x, h: (None, h + xp.log(x * w)), x, xp.asarray(H), lengths=[2, 1, 3])[1])

    got, expected = (
        ol.grad(lambda x, w, run=run: loss(run, x, w), (0, 1), device)(abs(X), abs(W[0]))
        for run in (rec.recurrent, unrolled)
    )
    assert_all_close(got, expected)


def test_no_steps(device):
    outputs, last = ol.jit(lambda x, h: rec.recurrent(lambda x, h: (h, h + x), x, h), device)(X[:0], H)
    assert_all_close([outputs, last], [X[:0], H])


def test_each_step_draws_anew(device):
    def draws(x):
        return rec.recurrent(lambda x, _: (xp.random.bits(x.shape), None), x, None, lengths=[3, 3, 3])[0]

    assert len(np.unique(ol.jit(draws, device)(X))) == X.size


def test_a_length_out_of_range_is_an_error(device):
    function = ol.jit(lambda n: rec.recurrent(lambda x, h: (None, h + x), X, H, lengths=n), device)
    for length in (4, -1):
        with pytest.raises(ol.OploomError, match="out of range"):
            function(np.array([1, length, 1]))


BAD = {
    "no inputs": lambda x: rec.recurrent(lambda _, h: (xp.random.bits(), h), None, H),
    "no time axis": lambda x: rec.recurrent(lambda _, h: (xp.random.bits(), h), x[0, 0, 0], H),
    "unequal inputs": lambda x: rec.recurrent(lambda _, h: (h, h), (x, x[1:]), H),
    "no pair": lambda x: rec.recurrent(lambda x, h: h, x, H),
    "state changes shape": lambda x: rec.recurrent(lambda x, h: (h, h[0]), x, H),
    "too few lengths": lambda x: rec.recurrent(lambda x, h: (h, h), x, H, lengths=[1]),
    "fractional lengths": lambda x: rec.recurrent(lambda x, h: (h, h), x, H, lengths=[1.5, 1, 1]),
    "hidden weight": lambda x: rec.lstm(x, W, W),
    "input weight": lambda x: rec.rnn(x, W[:, :1], W),
    "input weight of a unit": lambda x: rec.gru_unit(x[0], H, W[:, :1], np.ones((2, 6))),
    "bias": lambda x: rec.rnn(x, W, W, H),
    "no batch axis": lambda x: rec.rnn(x[0], W, W),
    "too many states": lambda x: layers.gru(x, 2, name="a", h0=xp.zeros((2, 3, 2))),
    "no layers": lambda x: layers.lstm(x, 2, name="a", layers=0),
    "half a unit": lambda x: layers.lstm(x, 2.5, name="a"),
    "too large for memory": lambda x: layers.gru(x, 2**24, name="a"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    with pytest.raises(ol.OploomError):
        ol.trace(BAD[name], x=X)
