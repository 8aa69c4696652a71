"""Which weights are saved, mistyped names of state, and state that a device takes for constant."""

import copy
import gc
import pickle

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp

X = {"x": np.ones(2, np.float32)}


def predict(x):
    return x * ol.parameter("a.weight", np.ones(2, np.float32)) + ol.parameter("a.bias", np.zeros(2, np.float32))


def step(x):
    weight = ol.parameter("a.weight", np.ones(2, np.float32))
    ol.update(weight, weight + 1)
    return predict(x)


def traced(function):
    return ol.trace(function, x="float32[2]")


@pytest.fixture
def saved(tmp_path):
    def weight(program, *state):
        ol.save(program, tmp_path / "model.oploom", *state)
        return ol.load(tmp_path / "model.oploom").state["a.weight"][0]

    return weight


@pytest.mark.parametrize("preloaded", [False, True])
def test_a_program_is_saved_with_the_weights_of_the_scope_that_it_ran_in(saved, device, preloaded):
    trainer, before, after, executor = traced(step), traced(predict), traced(predict), ol.Executor(device)
    if preloaded:
        executor.scope["a.weight"] = np.ones(2, np.float32)
    for program in (before, trainer, trainer, after):
        executor.run(program, X)
    assert [saved(p) for p in (trainer, before, after, trainer.prune(updates=False))] == [3, 3, 3, 3]
    assert saved(trainer, trainer.state) == saved(trainer.with_state(trainer.state)) == 1
    assert trainer.state["a.weight"][0] == 1


def test_the_weights_are_found_through_a_parent_or_a_copy_of_the_scope(saved):
    trainer, executor = traced(step), ol.Executor()
    executor.run(trainer, X)
    for scope in (ol.Scope(parent=executor.scope), ol.Scope(executor.scope)):
        executor.run(predictor := traced(predict), X, scope=scope)
        assert saved(predictor) == 2


def test_a_value_that_is_assigned_after_training_is_meant(saved):
    trainer, executor = traced(step), ol.Executor()
    executor.run(trainer, X)
    trainer.state["a.weight"] = np.full(2, 7, np.float32)
    assert saved(trainer) == 7


def test_running_without_training_changes_nothing_that_is_saved(saved):
    trainer = traced(step)
    for _ in range(2):
        ol.Executor().run(trainer, X, updates=False)
    assert saved(trainer) == 1


def test_saving_is_refused_if_the_trained_weights_are_in_doubt_or_gone(saved, tmp_path):
    original, first, second = traced(predict), ol.Executor(), ol.Executor()

    def calling(x):
        out = original(x)["out"]
        ol.update(weight := ol.parameter("a.weight", original.state["a.weight"]), weight + 1)
        return out

    earlier_copy = (twice := traced(step)).clone()
    first.run(twice, X)
    second.run(twice, X)
    ol.Executor().run(traced(calling), X)
    ol.Executor().run(abandoned := traced(step), X)
    gc.collect()
    for program in (twice, earlier_copy, original, abandoned):
        with pytest.raises(ol.OploomError, match=r"trained somewhere else.*executor\.scope"):
            saved(program)
    assert not list(tmp_path.iterdir())
    assert saved(twice, second.scope) == 2


WRONG = np.full(2, 5, np.float32)
MISTAKES = {
    "a dict to save": lambda p, save: save(p, {"a.bias": WRONG, "a.wieght": WRONG}),
    "the only name to save": lambda p, save: save(p, {"a.wieght": WRONG}),
    "a scope to save": lambda p, save: save(p, ol.Scope({"a.bias": WRONG, "a.wieght": WRONG})),
    "a scope to run in": lambda p, save: ol.Executor().run(p, X, scope=ol.Scope({"a.wieght": WRONG})),
    "its parent": lambda p, save: ol.Executor().run(p, X, scope=ol.Scope(parent=ol.Scope({"a.wieght": WRONG}))),
    "its copy": lambda p, save: ol.Executor().run(p, X, scope=copy.deepcopy(ol.Scope({"a.wieght": WRONG}))),
    "assigning state": lambda p, save: p.state.__setitem__("a.wieght", WRONG),
    "updating state": lambda p, save: p.state.update({"a.bias": WRONG, "a.wieght": WRONG}),
    "replacing state": lambda p, save: setattr(p, "state", {"a.wieght": WRONG}),
    "reading state": lambda p, save: p.state["a.wieght"],
    "reading a scope": lambda p, save: ol.Scope(p.state)["a.wieght"],
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistyped_name_is_refused_with_the_near_one(mistake, saved):
    program = traced(predict)
    with pytest.raises(ol.OploomError, match=r"'a\.wieght'.*Did you mean 'a\.weight'"):
        MISTAKES[mistake](program, saved)
    assert program.state["a.bias"][0] == 0


def test_a_name_that_is_mistyped_between_runs_is_refused():
    program, executor = traced(predict), ol.Executor()
    executor.run(program, X)
    with pytest.raises(ol.OploomError, match=r"Did you mean 'a\.weight'"):
        executor.scope["a.wieght"] = WRONG
    assert executor.run(program, X)["out"][0] == 1


@pytest.mark.parametrize(
    "typed", ["optimizer.lr", "learning_rate", "optimizer.learningrate", "optimiser.learning_rate"]
)
def test_other_slips_are_refused(typed):
    program = ol.trace(lambda: ol.parameter("optimizer.learning_rate", 0.1, trainable=False))
    with pytest.raises(ol.OploomError, match=r"Did you mean 'optimizer\.learning_rate'"):
        ol.Executor().run(program, scope=ol.Scope({typed: 0.5}))


def test_another_trace_of_a_trained_model_is_not_saved_untrained(saved):
    executor = ol.Executor()
    executor.run(traced(step), X)
    with pytest.raises(ol.OploomError, match="trained somewhere else"):
        saved(traced(predict))
    del executor
    assert saved(traced(predict)) == 1


def test_weights_that_were_stepped_by_hand_in_the_scope_are_saved(saved):
    program, executor = traced(predict), ol.Executor()
    executor.run(program, X)
    executor.scope["a.weight"] = executor.scope["a.weight"] + 3
    assert saved(program) == 4


def test_a_stage_of_training_can_be_saved_after_the_next(saved):
    first, second = ol.Executor(), ol.Executor()
    first.run(trainer := traced(step), X)
    stage = trainer.with_state(first.scope)
    second.run(stage.clone(), X)
    assert saved(stage) == 2


def test_values_for_other_programs_are_no_mistake(saved):
    program, other = traced(predict), traced(lambda x: x * ol.parameter("b.weight", np.ones(2, np.float32)))
    scope, executor = ol.Scope({"b.weight": WRONG, "epoch": 3}), ol.Executor()
    assert [executor.run(p, X, scope=scope)["out"][0] for p in (program, other)] == [1, 5]
    assert saved(program, {"a.weight": WRONG, "a.bias": WRONG, "left over": WRONG}) == 5
    scope["average.a.weight"] = scope["a.weight"]
    program.state.update(scope)
    assert program.state.get("absent") is scope.get("absent") is None


def product(x, w):
    return ol.trace(lambda x: x @ (ol.parameter("w", w) * 1.5), x=x)


def read_only_with_a_view():
    view = (w := np.ones((4, 4), np.float32))[:]
    w.flags.writeable = False
    return w, view


@pytest.mark.parametrize("assigned", [False, True])
def test_initial_state_is_a_copy_whatever_its_flags_say(device, assigned):
    x, (w, view), executor = np.ones((2, 4), np.float32), read_only_with_a_view(), ol.Executor(device)
    program = product(x, w)
    if assigned:
        program.state["w"] = w
    assert executor.run(program, {"x": x})["out"][0, 0] == 6
    view *= 2
    assert executor.run(program, {"x": x})["out"][0, 0] == 6
    for state in (program.state, pickle.loads(pickle.dumps(program)).state, executor.scope):
        with pytest.raises(ValueError, match="WRITEABLE"):
            state["w"].flags.writeable = True


def test_an_array_in_a_scope_is_read_in_every_run_whatever_its_flags_say(device):
    x, (w, view), executor = np.ones((2, 4), np.float32), read_only_with_a_view(), ol.Executor(device)
    program, executor.scope["w"] = product(x, w), w
    assert executor.run(program, {"x": x})["out"][0, 0] == 6
    view *= 2
    assert executor.run(program, {"x": x})["out"][0, 0] == 12


def test_a_constant_is_a_copy_whatever_its_flags_say(device):
    (w, view), executor = read_only_with_a_view(), ol.Executor(device)
    program = ol.trace(lambda x: xp.sum(x * w), x="float32[n,1,1]")
    view *= 2
    assert executor.run(program, {"x": np.ones((1, 1, 1), np.float32)})["out"] == 16
