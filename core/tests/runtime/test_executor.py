import copy
import pickle
import threading
import tracemalloc

import numpy as np
import pytest

import oploom as ol
import oploom_math as xp


def accumulator(x, index):
    total = ol.parameter("total", np.zeros(3, np.float32))
    ol.update(total, total + xp.sum(x, axis=0))
    return {"before": total, "picked": xp.take(x, index, axis=0)}


@pytest.fixture
def program():
    return ol.trace(accumulator, x="float32[batch,3]", index="int64[batch]")


def feed(rows=2, **changes):
    return {"x": np.ones((rows, 3), np.float32), "index": np.zeros(rows, np.int64), **changes}


def test_state_is_updated_after_the_reads_at_any_batch_size(program, device):
    executor = ol.Executor(device)
    assert [executor.run(program, feed(rows))["before"][0] for rows in (2, 5, 2)] == [0, 2, 7]
    assert executor.run(program, feed(), updates=False)["before"][0] == executor.scope["total"][0] == 9
    assert not program.state["total"].any()


def test_a_failed_step_leaves_the_state(program, device):
    executor = ol.Executor(device)
    executor.run(program, feed())
    with pytest.raises(ol.OploomError, match="index 2 is out of range for an axis of size 2"):
        executor.run(program, feed(index=[0, 2]))
    assert executor.scope["total"].tolist() == [2, 2, 2]


def test_arrays_put_into_or_taken_from_a_scope_are_never_written(program, device):
    mine = np.ones(3, np.float32)
    executor, parent = ol.Executor(device), ol.Scope({"total": mine})
    scope = ol.Scope(parent=parent)
    executor.run(program, feed(), scope=scope)
    taken = scope["total"]
    executor.run(program, feed(), scope=scope)
    assert (mine[0], taken[0], parent["total"][0]) == (1, 3, 5)


def through_buffers(scope):
    buffers = []
    return pickle.loads(pickle.dumps(scope, 5, buffer_callback=buffers.append), buffers=buffers)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, ol.Scope, through_buffers])
def test_a_copy_of_a_scope_goes_its_own_way(program, device, copied):
    executor = ol.Executor(device)
    executor.run(program, feed())
    other = copied(executor.scope)
    executor.run(program, feed(5), scope=other)
    executor.run(program, feed(3))
    assert (other["total"][0], executor.scope["total"][0]) == (7, 5)


def test_a_save_holds_the_state_of_one_step(tmp_path):
    def step():
        for name in "ab":
            ol.update(count := ol.parameter(name, 0), count + 1)

    class Contested(ol.Scope):
        def __getitem__(self, name):
            """Another thread tries to take a step between any two reads."""
            rivals.append(threading.Thread(target=executor.run, args=[program], kwargs={"scope": self}))
            rivals[-1].start()
            rivals[-1].join(0.05)
            return super().__getitem__(name)

    program, executor, scope, rivals = ol.trace(step), ol.Executor("numpy"), Contested(), []
    executor.run(program, scope=scope)
    ol.save(program, tmp_path / "both.oploom", scope)
    for rival in rivals:
        rival.join()
    assert ol.load(tmp_path / "both.oploom").state == {"a": 1, "b": 1}


def test_an_initial_value_is_drawn_from_the_name_and_the_seed_alone():
    def drawn(*names, seed=0):
        ol.seed(seed)
        return ol.trace(lambda: [ol.parameter(name, lambda rng: rng.normal()) for name in names]).state

    assert drawn("a", "b") == drawn("b", "a")
    assert len({float(value) for value in (*drawn("a", "b").values(), *drawn("a", seed=1).values())}) == 3


def test_a_scope_shadows_its_parent():
    parent = ol.Scope({"a": 1, "b": 2})
    child = ol.Scope({"a": 10}, parent=parent)
    assert (dict(child), parent["a"], child.get("c")) == ({"a": 10, "b": 2}, 1, None)
    del child["a"]
    assert child["a"] == 1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"x": feed()["x"]}, r"lacks the input 'index' \(int64\[batch\]\)"),
        (feed(y=1), "no input 'y'"),
        (feed(x=np.ones((2, 4), np.float32)), r"'x' is float32\[batch,3\], but float32\[2,4\] was fed"),
        (feed(x=np.ones(3, np.float32)), r"but float32\[3\] was fed"),
        (feed(index=[0]), "batch is 2 in 'x'"),
        (feed(x=np.ones((2, 3))), r"lose precision.*astype\('float32'\)"),
        (feed(index=[0.5, 0]), "lose precision"),
        (feed(x="text"), "cannot feed 'x'"),
        ([1, 2], "feed must be a dict"),
    ],
)
def test_bad_feeds(program, given, message, device):
    with pytest.raises(ol.OploomError, match=message):
        ol.Executor(device).run(program, given)


def test_bad_fetches_scopes_and_devices(program):
    with pytest.raises(ol.OploomError, match="Did you mean 'picked'"):
        ol.Executor().run(program, feed(), ["piked"])
    with pytest.raises(ol.OploomError, match=r"the scope holds float64\[3\]"):
        ol.Executor().run(program, feed(), scope=ol.Scope({"total": np.zeros(3)}))
    with pytest.raises(ol.OploomError, match="oploom-tpu"):
        ol.Executor("tpu")


def test_sizes_in_doubt_are_checked_when_they_are_known(device):
    program = ol.trace(lambda a, b: a @ b, a=ol.Spec([None]), b=ol.Spec([None]))
    with pytest.raises(ol.OploomError, match=r"got 2 and 3\n  in math.matmul.*\n  at .*test_executor.py"):
        ol.Executor(device).run(program, {"a": [1, 2], "b": [1, 2, 3]})


def test_a_program_can_grow_between_runs(program, device):
    executor = ol.Executor(device)
    executor.run(program, feed())
    with program.edit():
        program.outputs["doubled"] = (2 * program.var("before")).name
    assert executor.run(program, feed())["doubled"].tolist() == [4, 4, 4]


def test_a_boolean_input_is_folded_into_the_plan():
    class Recording(ol.Device):
        def compile(self, block, donate=None):
            compiled.append(block)
            return super().compile(block, donate)

    compiled, executor = [], ol.Executor(Recording("recording"))
    program = ol.trace(lambda x, training: xp.where(training, x, -x), x="float64[]", training="bool[]")
    assert [executor.run(program, {"x": 1, "training": flag})["out"] for flag in (True, False, True)] == [1, -1, 1]
    assert [block.args for block in compiled] == [["x"], ["x"]]


def test_the_reference_device_frees_each_value_after_its_last_use():
    def chain(x):
        for _ in range(30):
            x = x + 1
        return x

    x, run = np.zeros(1 << 17), ol.jit(ol.grad(lambda x: xp.sum(chain(x))), "numpy")
    forward = ol.jit(chain, "numpy")
    forward(x), run(x)
    tracemalloc.start()
    forward(x), run(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.nbytes


def test_two_programs_share_state_only_if_it_starts_the_same():
    def starting_at(value):
        return ol.trace(lambda: ol.update(w := ol.parameter("w", value), w + 1) or w)

    executor = ol.Executor("numpy")
    assert [executor.run(starting_at(1.0))["out"] for _ in range(2)] == [1, 2]
    with pytest.raises(ol.OploomError, match="from another program"):
        executor.run(starting_at(7.0))
    assert executor.run(starting_at(7.0), scope=ol.Scope(executor.scope))["out"] == 3
