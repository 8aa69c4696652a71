import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
import oploom_recurrent as rec
from oploom_recurrent import layers

torch = pytest.importorskip("torch")
packing = torch.nn.utils.rnn

STEPS, BATCH, FEATURES, HIDDEN = 4, 3, 2, 5
GATES, LENGTHS = {"rnn": 1, "lstm": 4, "gru": 3}, np.array([2, 4, 1])
NAMES = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]


def weights(kind):
    rng, width = np.random.default_rng(1), GATES[kind] * HIDDEN
    return [rng.uniform(-0.5, 0.5, shape) for shape in [(FEATURES, width), (HIDDEN, width), width, width]]


def biases(kind, first, second):
    return {"bias": first, "hidden_bias": second} if kind == "gru" else {"bias": first + second}


def run(module, parameters, x, state, lengths):
    if lengths is not None:
        x = packing.pack_padded_sequence(x, lengths, enforce_sorted=False)
    outputs, last = torch.func.functional_call(module, parameters, (x, state))
    return outputs if lengths is None else packing.pad_packed_sequence(outputs)[0], last


@pytest.mark.parametrize("kind", GATES)
def test_units(agree, kind):
    def ours(x, h, c, w, u, b, d):
        return getattr(rec, f"{kind}_unit")(x, *([h, c] if kind == "lstm" else [h]), w, u, **biases(kind, b, d))

    def theirs(x, h, c, w, u, b, d):
        cell = getattr(torch.nn, f"{kind.upper()}Cell")(FEATURES, HIDDEN)
        given = dict(zip(NAMES, [w.T, u.T, b, d], strict=True))
        return torch.func.functional_call(cell, given, (x, (h, c) if kind == "lstm" else h))

    agree(ours, theirs, (BATCH, FEATURES), (BATCH, HIDDEN), (BATCH, HIDDEN), *weights(kind))


@pytest.mark.parametrize(
    ("kind", "options", "lengths", "reverse"),
    [
        ("rnn", {}, None, False),
        ("rnn", {"nonlinearity": "relu"}, LENGTHS, True),
        ("lstm", {}, LENGTHS, False),
        ("gru", {}, LENGTHS, True),
    ],
)
def test_sequences(agree, kind, options, lengths, reverse):
    def ours(x, h, c, w, u, b, d):
        states = {"h0": h, "c0": c} if kind == "lstm" else {"h0": h}
        return getattr(rec, kind)(x, w, u, **biases(kind, b, d), **states, **options, lengths=lengths, reverse=reverse)

    def theirs(x, h, c, w, u, b, d):
        module = getattr(torch.nn, kind.upper())(FEATURES, HIDDEN, bidirectional=True, **options)
        given = {f"{n}_l0{end}": p for end in ("", "_reverse") for n, p in zip(NAMES, [w.T, u.T, b, d], strict=True)}
        h, c = h.expand(2, -1, -1), c.expand(2, -1, -1)
        outputs, last = run(module, given, x, (h, c) if kind == "lstm" else h, lengths)
        return outputs.chunk(2, -1)[reverse], [state[int(reverse)] for state in (last if kind == "lstm" else [last])]

    agree(ours, theirs, (STEPS, BATCH, FEATURES), (BATCH, HIDDEN), (BATCH, HIDDEN), *weights(kind))


@pytest.mark.parametrize("kind", GATES)
def test_stacked_bidirectional_layers(device, kind):
    rng = np.random.default_rng(0)
    feed = {"x": rng.normal(size=(STEPS, BATCH, FEATURES)), "h0": rng.normal(size=(4, BATCH, HIDDEN)), "n": LENGTHS}

    def model(x, h0, n):
        outputs, h, *_ = getattr(layers, kind)(x, HIDDEN, name="r", h0=h0, layers=2, bidirectional=True, lengths=n)
        loss = xp.sum(outputs**2) + xp.sum(h**3)
        return {"outputs": outputs, "h": h, "loss": loss}

    program = ol.trace(model, x=f"float64[time,batch,{FEATURES}]", h0=f"float64[4,batch,{HIDDEN}]", n="int64[batch]")
    with program.edit():
        grads = ol.append_backward(program.var("loss"), [program.var(name) for name in program.parameters])
    got = ol.Executor(device).run(program, feed, ["outputs", "h", *grads.values()])

    module = getattr(torch.nn, kind.upper())(FEATURES, HIDDEN, 2, bidirectional=True).double()
    given = {name: torch.zeros_like(value) for name, value in module.named_parameters()}
    leaves = {name: torch.tensor(program.state[name], requires_grad=True) for name in program.parameters}
    theirs = dict(zip(["w_input", "w_hidden", "bias", "hidden_bias"], NAMES, strict=True))
    for name, leaf in leaves.items():
        _, layer, *reverse, key = name.split(".")
        given[f"{theirs[key]}_l{layer}{'_reverse' * len(reverse)}"] = leaf.t()
    h0 = torch.tensor(feed["h0"])
    outputs, last = run(module, given, torch.tensor(feed["x"]), (h0, 0 * h0) if kind == "lstm" else h0, LENGTHS)
    h = last[0] if kind == "lstm" else last
    ((outputs**2).sum() + (h**3).sum()).backward()
    expected = {"outputs": outputs, "h": h} | {grads[name].name: leaf.grad for name, leaf in leaves.items()}
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value.detach(), rtol=0, atol=1e-11, err_msg=name)
