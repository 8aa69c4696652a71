"""What must hold of any model file: it is refused, or it prints, saves and runs alike on `numpy` and `cpu`."""

import contextlib
import math
import signal

import numpy as np
import pytest

import oploom as ol
from plugins.cpu.tests import guards

MOST_WORK, NO_MACHINE_HAS = 2 * 10**6, 2**42
OP_WORK = 200  # what an op costs besides its elements


class Endless(BaseException):
    pass


def attempt(action, *args, **kwargs):
    """The result, or else the OploomError, which must not be a failed allocation in disguise."""
    try:
        return action(*args, **kwargs)
    except ol.OploomError as error:
        if action is ol.load and ("MemoryError" in str(error) or isinstance(error.__context__, MemoryError)):
            raise
        return error


def trial(path, example, note):
    """The outcome for the model at `path`. `example` is a feed that suited it before it was damaged."""
    if isinstance(program := attempt(ol.load, path), ol.OploomError):
        assert path.stem in str(program)
        note(f"refused: {program}"[:400])
        return "refused"
    str(program)
    ol.save(program, copy := path.with_name("copy.oploom"))
    assert ol.load(copy).outputs == program.outputs
    attempt(ol.save, program, path.with_stem("again"))

    sizes = _sizes(program, example)
    block = attempt(
        lambda: program.block.prune([*program.outputs.values(), *program.updates.values()]).specialize(sizes)
    )
    specs = attempt(lambda: {name: spec.substitute(sizes) for name, spec in program.inputs.items()})
    if isinstance(specs, ol.OploomError) or sum(_elements(spec, 1) for spec in specs.values()) > MOST_WORK:
        return _only_planned(block)
    work = attempt(_work, block) if isinstance(block, ol.BlockDesc) else None
    may_fit = isinstance(work, int) and all(_elements(block.spec(name), 0) < NO_MACHINE_HAS for name in block.results)
    if may_fit and work > MOST_WORK:
        return _only_planned(block)
    feed = {name: _fitted(example.get(name, np.arange(3)), spec) for name, spec in specs.items()}
    try:
        with _patience("while_loop" in str(program)):
            expected = attempt(_run, "numpy", program, feed)
    except Endless:
        return "too large to run"
    note("numpy has run")
    with pytest.MonkeyPatch.context() as patch:
        guards.put_up_guards(patch)
        actual = attempt(_run, "cpu", program, feed)
    if isinstance(expected, ol.OploomError):
        note(f"run refused: {expected}"[:400])
        unneeded = "math.scatter" in str(expected) and "an axis of size 0" in str(expected)  # Its result is empty.
        assert unneeded or isinstance(actual, ol.OploomError), f"only numpy refuses it: {expected}"
        return "refused when run"
    if isinstance(actual, ol.OploomError) and "dimension '_own_" in str(actual):
        return "refused when run"  # A block has a size that nothing sets, which numpy happens not to need.
    assert not isinstance(actual, ol.OploomError), f"only cpu refuses it: {actual}"
    for name, wanted in expected.items():
        loose = {"float16": 3e-2, "float32": 1e-3, "float64": 1e-3}.get(wanted.dtype.name, 0)
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1)) if loose else 0
        np.testing.assert_allclose(actual[name], wanted, 0, loose * scale, err_msg=str(program)[-900:], strict=True)
    return "ran"


def _only_planned(block):
    if isinstance(block, ol.BlockDesc) and not block.symbols():
        attempt(ol.get_device("cpu").explain, block)
    return "too large to run"


def _run(device, program, feed):
    executor = ol.Executor(device)
    return executor.run(program, feed) | {f"state {name}": executor.scope[name] for name in program.updates}


@contextlib.contextmanager
def _patience(may_not_end):
    """A loop that never ends is a valid program, and so no fault of its reader."""

    def give_up(*_):
        raise Endless

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.5 * may_not_end)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _sizes(program, example):
    sizes = {name: 3 for spec in program.inputs.values() for name in spec.symbols}
    for name, spec in program.inputs.items():
        pairs = zip(spec.shape, np.shape(example.get(name)), strict=False)
        sizes.update((str(dim), size) for dim, size in pairs if str(dim) in sizes)
    return sizes


def _fitted(array, spec):
    return np.resize(array if array.size else 1, spec.shape).astype(spec.dtype)


def _elements(spec, least):
    return math.prod(max(size, least) for size in spec.shape if isinstance(size, int))


def _work(block):
    """Roughly how many elements a run computes. A valid program may ask for any number, and that is not run."""
    total = OP_WORK
    for op in block.ops:
        definition = ol.op(op.type)
        inner = [value for value in op.attrs.values() if isinstance(value, ol.BlockDesc)]
        if definition.expansion is not None:
            inner = [
                definition.expand({slot: list(map(block.spec, held)) for slot, held in op.inputs.items()}, op.attrs)
            ]
        steps = op.attrs["length"] if op.type == "math.scan" and isinstance(op.attrs["length"], int) else 1
        total += OP_WORK + steps * sum(map(_work, inner)) + sum(_elements(block.spec(n), 1) for n in op.output_vars)
    return total
