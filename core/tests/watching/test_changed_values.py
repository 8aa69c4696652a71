"""A value that a function, an op or a program was made from changes after the first call."""

import dataclasses
import functools
import sys
import types
import warnings

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

GLOBAL = np.ones(3)
X = np.ones(3)


def scaled_by_the_global(x):
    return x * GLOBAL


class Model:
    shared = 1.0

    def __init__(self):
        self.w, self.layers = np.ones(3), [types.SimpleNamespace(w=np.ones(3))]

    @property
    def weight(self):
        return self.w

    def forward(self, x):
        return x * self.w * self.shared

    def __call__(self, x):
        for layer in self.layers:
            x = x * layer.w * self.weight
        return x


@dataclasses.dataclass(slots=True)
class Settings:
    scale: float = 1.0


def in_place(patch):
    w = np.ones(3)
    return lambda x: x * w, lambda: w.__imul__(5)


def rebound(patch):
    w = np.ones(3)

    def change():
        nonlocal w
        w = w * 5

    return lambda x: x * w, change


def number(patch):
    scale = 1

    def change():
        nonlocal scale
        scale = 5

    return lambda x: x * scale, change


def computed_by_numpy(patch):
    w = np.ones((3, 1000)).T
    return lambda x: x * float(w.max()), lambda: w.__setitem__((777, 1), 5)


def shuffled(patch):
    w = np.array([1.0, *[5] * 999])
    return lambda x: x * w[0], lambda: w.__setitem__(slice(None), w[::-1].copy())


def through_an_earlier_view(patch):
    view = (w := np.ones(3))[:]
    w.flags.writeable = False
    return lambda x: x * w, lambda: view.__imul__(5)


def global_of_a_helper(patch):
    return lambda x: scaled_by_the_global(x), lambda: patch.setitem(globals(), "GLOBAL", X * 5)


def another_helper(patch):
    return lambda x: scaled_by_the_global(x), lambda: patch.setitem(globals(), "scaled_by_the_global", lambda x: x * 5)


def module_attribute(patch):
    config = types.ModuleType("config")
    config.scale = 1
    return lambda x: x * config.scale, lambda: setattr(config, "scale", 5)


def dict_item(patch):
    params = {"layer": {"w": np.ones(3)}}
    return lambda x: x * params["layer"]["w"], lambda: params["layer"].update(w=X * 5)


def longer_list(patch):
    terms = [X]
    return lambda x: sum(x * term for term in terms), lambda: terms.append(X * 4)


def only_a_length(patch):
    items = [0]
    return lambda x: x * len(items), lambda: items.extend([0] * 4)


def method(patch):
    model = Model()
    return model.forward, lambda: model.w.__imul__(5)


def class_attribute(patch):
    return Model().forward, lambda: patch.setattr(Model, "shared", 5.0)


def shadowed_class_attribute(patch):
    model = Model()
    return model.forward, lambda: setattr(model, "shared", 5.0)


def property_of_a_callable(patch):
    model = Model()
    return lambda x: model(x), lambda: setattr(model, "w", X * 5)


def layer_in_a_list(patch):
    model = Model()
    return lambda x: model(x), lambda: model.layers[0].w.__imul__(5)


def slot(patch):
    settings = Settings()
    return lambda x: x * settings.scale, lambda: setattr(settings, "scale", 5.0)


def attribute_by_name(patch):
    settings, name = Settings(), "scale"
    return lambda x: x * getattr(settings, name), lambda: setattr(settings, "scale", 5.0)


def default_argument(patch):
    w = np.ones(3)

    def helper(x, w=w):
        return x * w

    return lambda x: helper(x), lambda: w.__imul__(5)


def partial_application(patch):
    w = np.ones(3)
    multiply = functools.partial(xp.multiply, w)
    return lambda x: multiply(x), lambda: w.__imul__(5)


def set_by_the_first_trace(patch):
    lazy = types.SimpleNamespace(w=None)

    def function(x):
        lazy.w = np.ones(3) if lazy.w is None else lazy.w
        return x * lazy.w

    return function, lambda: setattr(lazy, "w", X * 5)


def rewritten_by_each_trace(patch):
    holder = types.SimpleNamespace(w=[1.0, 1.0, 1.0])

    def function(x):
        holder.w = np.array(holder.w)
        return x * holder.w

    return function, lambda: setattr(holder, "w", X * 5)


def imported_inside(patch):
    patch.setitem(sys.modules, "settings_of_a_test", module := types.ModuleType("settings_of_a_test"))
    module.scale = 1

    def function(x):
        from settings_of_a_test import scale

        return x * scale

    return function, lambda: setattr(module, "scale", 5)


def overridden_in_a_subclass(patch):
    subclass = type("Subclass", (Model,), {})
    return subclass().forward, lambda: setattr(subclass, "shared", 5.0)


def gotten_from_a_dict(patch):
    options = {}
    return lambda x: x * options.get("scale", 1), lambda: options.update(scale=5)


def bound_method_of_a_dict(patch):
    get = (options := {"scale": 1}).get
    return lambda x: x * get("scale"), lambda: options.update(scale=5)


def inside_a_loop(patch):
    w = np.ones(3)
    return lambda x: xp.scan(lambda c, _: (c * w, None), x, length=1)[0], lambda: w.__imul__(5)


def inside_a_compiled_function(patch):
    w = np.ones(3)
    inner = ol.jit(lambda x: x * w)
    return lambda x: inner(x), lambda: w.__imul__(5)


def inside_a_composite(patch):
    w = np.ones(3)
    inner = ol.composite(name="inner")(lambda x: x * w)
    return lambda x: inner(x), lambda: w.__imul__(5)


def state_of_a_program(patch):
    program = ol.trace(lambda x: x * ol.parameter("w", X), x="float64[n,3]")
    return lambda x: program(x)["out"], lambda: program.state.update(w=X * 5)


def value_in_a_scope(patch):
    program, executor = ol.trace(lambda: ol.update(w := ol.parameter("w", X), w * 5)), ol.Executor()
    executor.scope["w"] = X
    return lambda x: x * executor.scope["w"], lambda: executor.run(program)


def pytorch_weight(patch):
    torch = pytest.importorskip("torch")
    module = torch.nn.LayerNorm(3)
    return lambda x: x * module.weight.detach().numpy(), lambda: module.weight.data.mul_(5)


CHANGES = [
    *(in_place, rebound, number, computed_by_numpy, shuffled, through_an_earlier_view, global_of_a_helper),
    *(another_helper, module_attribute, dict_item, longer_list, only_a_length, method, class_attribute),
    *(shadowed_class_attribute, property_of_a_callable, layer_in_a_list, slot, attribute_by_name, default_argument),
    *(partial_application, set_by_the_first_trace, inside_a_loop, inside_a_compiled_function, inside_a_composite),
    *(rewritten_by_each_trace, imported_inside, overridden_in_a_subclass, gotten_from_a_dict, bound_method_of_a_dict),
    *(state_of_a_program, value_in_a_scope, pytorch_weight),
]


def in_a_program(function, device):
    program, executor = ol.trace(as_op(function), x="float64[n,3]"), ol.Executor(device)
    return lambda x: executor.run(program, {"x": x})["out"]


def as_op(function):
    return ol.composite(name="changing")(lambda x: function(x))


USES = {
    "jit": ol.jit,
    "grad": lambda function, device: ol.grad(lambda x: xp.sum(function(x)), device=device),
    "jvp": lambda function, device: lambda x, f=ol.jvp(function, device=device): f(x, x)[1],  # noqa: B008
    "composite": lambda function, device: as_op(function),
    "program": in_a_program,
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("make", CHANGES, ids=lambda make: make.__name__)
def test_the_next_call_sees_the_change_at_any_shape(make, use, device, monkeypatch):
    function, change = make(monkeypatch)
    called = USES[use](function, device)
    assert [np.unique(called(np.ones((rows, 3)))).tolist() for rows in (1, 2)] == [[1], [1]]
    change()
    assert [np.unique(called(np.ones((rows, 3)))).tolist() for rows in (4, 2, 1)] == [[5], [5], [5]]


def test_a_written_gradient_sees_the_change(device):
    slope = np.ones(3)
    op = ol.kernel("x[n] -> out[n]", name="rounded", grad=lambda out_grad: out_grad * slope)(lambda x: np.round(x))
    gradient = ol.grad(lambda x: xp.sum(op(x)), device=device)
    assert gradient(X)[0] == 1
    slope *= 5
    assert gradient(X)[0] == 5


def test_a_program_refuses_a_gradient_that_is_out_of_date(device, tmp_path):
    function, change = in_place(None)
    op, executor = as_op(function), ol.Executor(device)
    program = ol.trace(lambda x: ol.append_backward(xp.sum(op(x)), [x])[x.name], x="float64[3]")
    assert executor.run(program, {"x": X})["out"][0] == 1
    change()
    for use in (lambda: executor.run(program, {"x": X}), lambda: ol.save(program.prune(), tmp_path / "m.oploom")):
        with pytest.raises(ol.OploomError, match="has changed since its gradient was added"):
            use()


@pytest.fixture
def plans(device, monkeypatch):
    """The blocks that are compiled."""
    made, target = [], ol.get_device(device)
    compile_block = target.compile
    monkeypatch.setitem(vars(target), "compile", lambda *args: made.append(args) or compile_block(*args))
    return made


def test_a_value_that_keeps_changing_is_compiled_for_only_once_more(device, plans):
    w, rate = np.ones(3), 0.0
    function = ol.jit(lambda x: (x * w + rate, xp.random.uniform(()) < 1), device)
    with warnings.catch_warnings(action="error"):
        for step in range(50):
            w += 1
            rate = step / 2
            assert function(X)[0][0] == step + 2 + step / 2
    assert len([block for block, _ in plans if len(block.results) == 2]) == 2


def test_what_has_not_changed_or_is_not_read_costs_no_trace(device):
    traces, data, model = [], np.ones((1000, 3)), Model()

    def function(x):
        traces.append(x.shape)
        return x * model.w / len(data) * data.shape[1]

    first, second = ol.jit(function, device), ol.jit(function, device)
    for step in range(3):
        data += 1
        model.layers = step
        for compiled in (first, second):
            compiled(X), compiled(X[None])
    assert len(traces) == 4


def test_the_fields_that_a_method_does_not_read_cost_no_trace(device):
    traces = []

    @dataclasses.dataclass
    class Trainer:
        options: dict
        step: int = 0

        def loss(self, x):
            traces.append(self.options.get("activation").replace("-", "_"))
            return xp.sum(getattr(xp, traces[-1])(x))

    trainer = Trainer({"activation": "tanh"})
    gradient = ol.grad(trainer.loss, device=device)
    for trainer.step in range(3):
        trainer.options["epoch"] = trainer.step
        gradient(X)
    assert len(traces) == 1


@pytest.mark.parametrize("nested", [False, True])
def test_a_program_whose_ops_are_rewritten_runs_the_new_ones(device, nested):
    def model(x):
        return xp.scan(lambda c, _: (xp.sin(c), None), x, length=1)[0] if nested else xp.sin(x)

    program, executor = ol.trace(model, x="float64[3]"), ol.Executor(device)
    called = ol.jit(lambda x: program(x)["out"], device)
    block = program.block.ops[-1].attrs["body"] if nested else program.block
    for name in ("sin", "cos", "tanh"):
        block.ops[-1] = block.ops[-1].replace(type=f"math.{name}")
        for found in (executor.run(program, {"x": X})["out"], called(X)):
            np.testing.assert_allclose(found, getattr(np, name)(X), rtol=1e-14)


def test_a_program_whose_block_is_replaced_runs_the_new_one(device):
    program, executor = ol.trace(xp.sin, x="float64[3]"), ol.Executor(device)
    executor.run(program, {"x": X})
    program.block = ol.trace(xp.cos, x="float64[3]").block
    np.testing.assert_allclose(executor.run(program, {"x": X})["out"], np.cos(X), rtol=1e-14)
