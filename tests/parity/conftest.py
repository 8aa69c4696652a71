import numpy as np
import pytest

import oploom as ol

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11}


def as_list(outputs):
    return [x for part in outputs for x in as_list(part)] if isinstance(outputs, tuple | list) else [outputs]


def strided(x):
    """The same values, with gaps between them and running backwards in memory."""
    return np.repeat(x[..., ::-1], 2, -1)[..., ::-2] if x.ndim else x


def pulled_back(torch, outputs, inputs, seeds):
    total = sum((y * seed).sum() for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad)
    total = total + sum(x[None][:0].sum() for x in inputs)  # so that there is always a graph
    return list(torch.autograd.grad(total, inputs, create_graph=True))


@pytest.fixture(params=["numpy-float16", "numpy-float64", "cpu-float32"])
def target(request):
    return request.param.split("-")


@pytest.fixture
def agree(target):
    """Compare `ours` with `theirs`, which PyTorch computes in float64: values, gradients, and their gradients.

    An input is an array, or a shape to draw. Every float input is differentiated. float16 is held to values alone.
    """
    torch = pytest.importorskip("torch")
    device, dtype = target

    def check(ours, theirs, *inputs, order=2):
        rng, order = np.random.default_rng(0), 0 if dtype == "float16" else order

        def like(tensors):
            return [np.asarray(rng.normal(size=tuple(t.shape)), dtype) for t in tensors]

        def leaf(x):
            return torch.tensor(x.astype(float), requires_grad=True) if x.dtype.kind == "f" else torch.tensor(x)

        arrays = [x if isinstance(x, np.ndarray) else np.asarray(rng.normal(size=x)) for x in inputs]
        arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]
        tensors = list(map(leaf, arrays))
        floats = [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]
        values = as_list(theirs(*tensors))
        wrt, seeds = [tensors[i] for i in floats], like(values)
        weights, directions = list(map(leaf, seeds)), like(wrt)
        expected = [values]
        if order > 0:
            expected.append(pulled_back(torch, values, wrt, weights))
        if order > 1:
            expected.append(pulled_back(torch, expected[1], wrt + weights, list(map(leaf, directions))))

        def everything(arrays, seeds, directions):
            def forward(xs):
                given = dict(zip(floats, xs, strict=True))
                return as_list(ours(*(given.get(i, x) for i, x in enumerate(arrays))))

            xs, found = [arrays[i] for i in floats], []

            def backward(xs, seeds):
                found[:] = ol.vjp(forward)(xs, seeds)
                return found[1]

            if order < 2:
                return ol.vjp(forward)(xs, seeds) if order else [forward(xs)]
            second = ol.vjp(backward, (0, 1))(xs, seeds, directions)[1]
            return [*found, as_list(second)]

        got = ol.jit(everything, device)(list(map(strided, arrays)), seeds, directions)
        for level, (mine, wanted) in enumerate(zip(got, expected, strict=True)):
            for index, (a, b) in enumerate(zip(mine, wanted, strict=True)):
                b, where = b.detach().numpy(), f"derivative {level}, array {index}"
                assert (a.shape, a.dtype) == (b.shape, dtype if b.dtype.kind == "f" else b.dtype), where
                scale = np.abs(b[np.isfinite(b)].astype(float)).max(initial=1)
                np.testing.assert_allclose(a, b, rtol=0, atol=TOLERANCES[dtype] * scale, err_msg=where)

    return check
