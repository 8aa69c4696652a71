"""Programs at each limit work, and those past it are refused with a message that names the cause."""

import math

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp
from oploom._base import _limits
from oploom_nn import layers
from oploom_recurrent import layers as recurrent

from .amount import FULL

X = np.array([0.5, 1.0, 2.0])
NESTINGS = {
    "cond": lambda inner, x: xp.cond(x[0] > 0, inner, lambda y: y, x),
    "scan": lambda inner, x: xp.scan(lambda y, _: (inner(y), None), x, length=1)[0],
    "while": lambda inner, x: xp.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, inner(s[1])), (0, x))[1],
    "bounded": lambda inner, x: xp.while_loop(lambda y: y[0] > 0, inner, x, max_steps=1),
}


def nested(kind, depth, x):
    return NESTINGS[kind](lambda y: nested(kind, depth - 1, y), x) if depth else xp.sin(x)


DEEPEST = {"cond": 32, "scan": 32} | ({"while": 31, "bounded": 16} if FULL else {})


@pytest.mark.parametrize(("kind", "depth"), DEEPEST.items())
def test_the_deepest_nesting_works(kind, depth, tmp_path):
    program = ol.trace(lambda x: nested(kind, depth, x), x=X)
    program.outputs["slope"] = ol.append_backward(program.var("out"), ["x"])["x"].name
    assert program.block._nesting == _limits.MAX_NESTING
    ol.save(program, tmp_path / "deep.oploom")
    program = ol.load(tmp_path / "deep.oploom")
    assert "math.sin" in str(program)
    for device in ["numpy", "cpu"] if FULL or kind == "cond" else ["numpy"]:
        found = ol.Executor(device).run(program, {"x": X})
        np.testing.assert_allclose([found["out"], found["slope"]], [np.sin(X), np.cos(X)])


@pytest.mark.parametrize("kind", NESTINGS)
@pytest.mark.parametrize("depth", [33, math.inf])
def test_deeper_nesting_is_refused(kind, depth):
    with pytest.raises(ol.OploomError, match="nested more than 32 deep"):
        ol.trace(lambda x: nested(kind, depth, x), x=X)


def wrapped(block, uses=1):
    """A block that runs `block` in both branches of each of its ops."""
    outer = ol.BlockDesc()
    flag = outer.add_arg(ol.Spec((), bool))
    for _ in range(uses):
        op = ol.OpDesc("math.cond", {"predicate": flag, "xs": flag}, attrs={"then": block, "otherwise": block})
        outer.results = outer.append(op).output_vars
    return outer


def test_blocks_that_are_shared_count_each_time():
    block, _ = ol.trace_block(lambda flag: [~flag], [ol.Spec((), bool)])
    for _ in range(19):
        block = wrapped(block).prune()
    with pytest.raises(ol.OploomError, match="limit of 2,000,000 ops"):
        wrapped(block)


def test_an_endless_python_loop_ends(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_OPS", 500)

    def endless(x):
        while True:
            x = -x

    with pytest.raises(ol.OploomError, match=r"(?s)limit of 500 ops.*`scan`.*test_limits.py"):
        ol.trace(endless, x=X)


def test_a_failed_edit_gives_back_what_it_counted():
    program = ol.trace(lambda x: x, x=X)
    with pytest.raises(ZeroDivisionError), program.edit():
        nested("cond", 3, program.var("x")), 1 / 0
    assert (program.block._nesting, program.block._nested_ops) == (0, 0)


@pytest.mark.parametrize("rule", [None, lambda x: x])
@pytest.mark.parametrize("use", ["numpy", "cpu", "gradient", "save"])
def test_a_composite_that_calls_itself_is_refused(rule, use, tmp_path):
    @ol.composite(shape=rule)
    def endless(x: ol.Var) -> ol.Var:
        return endless(x) + 1

    with pytest.raises(ol.OploomError, match="calls itself") as caught:
        program = ol.trace(lambda x: endless(x), x=X)
        if use == "gradient":
            ol.append_backward(program.var("out"), ["x"])
        elif use == "save":
            ol.save(program, tmp_path / "endless.oploom")
        else:
            ol.Executor(use).run(program, {"x": X})
    assert len(str(caught.value)) < 2000


AT_ANY_RANK = {
    "broadcast": lambda xp, x: x * xp.permute_dims(x, (31, *range(1, 31), 0))[:1],
    "reduce": lambda xp, x: xp.max(x, axis=(0, 5)) + xp.sum(x, axis=(0, 7)),
    "matmul": lambda xp, x: x @ xp.matrix_transpose(x),
    "tensordot": lambda xp, x: xp.tensordot(x, x[0], axes=([*range(2, 32)], [*range(1, 31)])),
    "gather": lambda xp, x: x[np.array([1, 1, 0])],
    "concat": lambda xp, x: xp.concat([xp.flip(x, axis=0), x[..., ::2]], axis=-1),
    "lines": lambda xp, x: xp.cumulative_sum(xp.sort(x, axis=-1), axis=0),
    "along": lambda xp, x: xp.take_along_axis(x, xp.argmax(x, axis=-1, keepdims=True), axis=-1),
}


@pytest.mark.parametrize("name", AT_ANY_RANK)
def test_ops_work_at_the_highest_rank(name, device):
    x, function = np.random.default_rng(0).normal(size=(2, *[1] * 29, 2, 2)), AT_ANY_RANK[name]
    value, slope = ol.value_and_grad(lambda x: xp.sum(function(xp, x) ** 2), device=device)(x)
    step = 1e-6 * np.random.default_rng(1).normal(size=x.shape)
    below, at, above = (np.sum(function(np, x + k * step) ** 2) for k in (-1, 0, 1))
    np.testing.assert_allclose([value, np.sum(slope * step)], [at, (above - below) / 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: xp.sin(np.ones([1] * 33)), "33 axes, and the limit is 32"),
        (lambda: xp.expand_dims(np.ones([1] * 32), 0), "33 axes, and the limit is 32"),
        (lambda: ol.trace(lambda x: x, x=ol.Spec([1] * 1000)), "1000 axes"),
        (lambda: ol.jit(lambda: xp.sum(xp.ones((2**32, 2**32))), "cpu")(), r"limit is 2\*\*48 elements"),
        (lambda: xp.zeros((0, 2**62, 2**62)), r"limit is 2\*\*48 elements"),
        (lambda: xp.arange(10**30), r"limit is 2\*\*48 elements"),
        (lambda: ol.trace(lambda x: x, x=ol.Spec([10**5000])), r"limit is 2\*\*48 elements"),
    ],
)
def test_absurd_shapes_are_refused(make, message):
    with pytest.raises(ol.OploomError, match=message):
        make()


def outer(x):
    return x[:, None] * x


TOO_LARGE = {
    "a result": outer,
    "a temporary": lambda x: xp.sort(outer(x))[0],
    "a product": lambda x: (outer(x) @ outer(x))[0],
    "constants": lambda x: xp.sort(xp.ones((2**20, 2**20), dtype="float32"))[0] + x,
    "a loop's body": lambda x: xp.scan(lambda y, _: (xp.sort(outer(y))[0], None), x, length=2)[0],
    "a loop's outputs": lambda x: xp.scan(lambda y, _: (y, y), x, length=2**20)[1],
    "a size from the data": lambda x: outer(x[x > 0]),
    "beside state": lambda x: outer(x * ol.parameter("w", np.float32(1))),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_plan_larger_than_memory_is_refused_before_it_is_allocated(name, device):
    program = ol.trace(lambda x: TOO_LARGE[name](x), x="float32[n]" if name != "constants" else f"float32[{2**20}]")
    message = (
        r"(?s)needs \d+\.\d TiB of memory, but this machine has.*largest value: \w+\[1048576,1048576\].*test_limits.py"
    )
    with pytest.raises(ol.OploomError, match=message):
        ol.Executor(device).run(program, {"x": np.ones(2**20, np.float32)})


def test_results_count_together_and_arguments_not_at_all(device, monkeypatch, tmp_path):
    monkeypatch.setattr(_limits, "MEMORY_BYTES", 100_000)
    np.save(tmp_path / "large.npy", np.ones((100, 1000)))
    mapped = np.load(tmp_path / "large.npy", mmap_mode="r")
    assert ol.jit(lambda x: xp.sum(x) + xp.sum(x[:10]), device)(mapped) == 110_000
    with pytest.raises(ol.OploomError, match=r"needs 156\.2 KiB"):
        ol.jit(lambda x: (x[:10] + 1, x[:10] + 2), device)(mapped)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: layers.linear(x, 2**40, name="fc"),
        lambda x: layers.conv(x, 2**40, 3, name="conv"),
        lambda x: layers.embedding(xp.astype(x, "int64"), 2**40, 64, name="table"),
        lambda x: layers.layer_norm(xp.broadcast_to(x[..., :1], (2, 3, 2**42)), name="norm"),
        lambda x: recurrent.lstm(x, 2**20, name="lstm"),
        lambda x: recurrent.gru(x, 8, layers=2**40, name="gru"),
        lambda x: ol.parameter("w", np.broadcast_to(0.0, 2**42)),
        lambda x: x[0, 0, 0] * np.broadcast_to(0.0, 2**42),
    ],
)
def test_state_and_constants_larger_than_memory_are_refused(model):
    with pytest.raises(ol.OploomError, match="of memory, but this machine has"):
        ol.trace(model, x="float32[2,3,4]")


def test_an_eager_call_larger_than_memory_is_refused():
    with pytest.raises(ol.OploomError, match=r"(?s)needs 8\.0 TiB.*test_limits.py"):
        xp.add(np.ones((2**20, 1)), np.ones(2**20))


@pytest.mark.parametrize(
    "grow",
    [
        lambda n, step: n * n,
        lambda n, step: n * (ol.dims.Symbol(f"m{step}") + 1),
        lambda n, step: ol.dims.maximum(n, ol.dims.Symbol("m")) + ol.dims.minimum(n, 7),
        lambda n, step: (n + ol.dims.Symbol("m")) // ol.dims.Symbol("k"),
        lambda n, step: n * 10**50,
    ],
)
def test_a_symbolic_size_cannot_grow_without_end(grow):
    size = ol.dims.Symbol("n")
    with pytest.raises(ol.OploomError, match="symbolic size is too complex"):
        for step in range(200):
            before, size = size, grow(size, step)
    assert ol.dims.same(ol.Spec([str(before)]).shape[0], before)


@pytest.mark.parametrize(
    "text", ["*".join(f"(a{i}+b{i})" for i in range(40)), "-" * 10_000 + "n", "n*" * 10_000 + "n"], ids=len
)
def test_nor_can_one_that_is_read(text):
    with pytest.raises(ol.OploomError, match="symbolic size is too complex"):
        ol.Spec([text])


def test_the_longest_sum_of_sizes_is_read():
    (size,) = ol.Spec(["+".join(f"n{i}" for i in range(1000))]).shape
    assert size.substitute({f"n{i}": i for i in range(1000)}) == 499_500


def test_trees_nest_up_to_their_limit():
    tree, itself = X, []
    for _ in range(_limits.MAX_TREE_DEPTH):
        tree = [tree]
    slope = ol.grad(lambda tree: xp.sum(ol.tree.flatten(tree)[0][0] ** 2), device="numpy")(tree)
    assert ol.tree.flatten(slope)[1] == ol.tree.flatten(tree)[1]
    np.testing.assert_array_equal(ol.tree.flatten(slope)[0], [2 * X])
    itself.append(itself)
    for argument in ([[tree]], itself):
        with pytest.raises(ol.OploomError, match="nested more than 100 deep"):
            ol.jit(lambda tree: tree)(argument)
