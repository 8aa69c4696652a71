"""The native runtime: an interpreter for a plan's instructions, and the loop that worker threads run.

A job is a kernel and a range of chunks. The caller claims chunks from the low end and workers from the high end,
each by one atomic exchange, so the caller never waits for a worker that has not started.
"""

import contextlib
from collections.abc import Iterator

from . import _frame, _python, _work
from ._imports import call
from ._ir import I64, PTR, VOID, Function, Index, Type, Value
from ._machine import Machine

CALL, ADD, LOAD_FLAG, JUMP_UNLESS_ZERO, RETURN = range(5)
"""Instructions are runs of int64:

- `CALL, kernel, chunks, number of operands, *operands`
- `ADD, target slot, source slot, number`
- `LOAD_FLAG, target slot, slot, offset`
- `JUMP_UNLESS_ZERO, slot, instruction, work since the last one`, where a run may also be interrupted
- `RETURN`
"""

# A pool, in int64s. Fields that different threads write are on different cache lines.
_UNCLAIMED, _KERNEL, _SLOTS, _OPERANDS, _DONE, _BUSY = 0, 1, 2, 3, 16, 32
WORKER_COUNT, FIRST_WORKER = 33, 48
ASLEEP, LOCK, SCRATCH, POOL, WORKER_SIZE = 0, 1, 2, 3, 16

_SPINS_BEFORE_SLEEP = 10_000
_I32, _BOOL = Type("i32"), Type("i1")


def runtime_functions(machine: Machine) -> list[Function]:
    entering_python = [_python.callback_kernel(), _python.watch_function()]
    return [_interpret(machine), _execute(), _slab(), _worker(machine), *entering_python]


def _execute() -> Function:
    """`execute(code, arrays, scratch, pool)` returns -1, or the instruction that failed. It releases the GIL.

    `arrays` is a Python tuple of NumPy arrays, whose data pointers are read here because Python is slow to get them.
    `code` starts with their number and the size of the slot table, which lies between the scratch and the arena.
    """
    f = Function("execute", [PTR, PTR, PTR, PTR], I64)
    code, arrays, scratch, pool = f.args
    slots = scratch.at("i8", _frame.SCRATCH_BYTES)
    with f.loop(0, code.load(I64)) as loop:
        array = arrays.at("i8", tuple.__basicsize__).load(PTR, loop.index)
        slots.store(array.at("i8", object.__basicsize__).load(PTR), loop.index + _frame.FIRST_FREE)
    slots.store(f.index(1), _frame.STOPPABLE)
    slots.store(pool, _frame.POOL)
    thread = call(f, PTR, "PyEval_SaveThread")
    failed = f.call(I64, Value(f, PTR, "@interpret"), code, slots, scratch, pool, slots)
    call(f, VOID, "PyEval_RestoreThread", thread)
    f.line(f"ret {failed}")
    return f


def _slab() -> Function:
    """A kernel that runs other code on one thread. Its operands are that code, its strides, and its arguments."""
    f = Function("slab", [PTR, PTR, I64, PTR])
    outer, operands, chunk, scratch = f.args
    code, strides = (_frame.operand(outer, operands, position) for position in range(2))
    slots = scratch.at("i8", _frame.KERNEL_BYTES)
    with f.loop(0, code.load(I64)) as loop:
        moved = _frame.operand(outer, operands, loop.index + 2).at("i8", strides.load(I64, loop.index) * chunk)
        slots.store(moved, loop.index + _frame.FIRST_FREE)
    with f.when(_read(outer, _frame.FAILED).equals(0)):
        f.call(I64, Value(f, PTR, "@interpret"), code, slots, scratch, Value(f, PTR, "null"), outer)
    f.line("ret void")
    return f


def _interpret(machine: Machine) -> Function:
    """Its last argument is the slots of the whole run, which for a slab are not its own."""
    f = Function("interpret", [PTR, PTR, PTR, PTR, PTR], I64)
    code, slots, scratch, pool, run = f.args
    slots.store(slots.at("i8", code.load(I64, 1)), _frame.ARENA)
    for slot in (_frame.ZERO, _frame.FAILED):
        slots.store(f.index(0), slot)
    with _forever(f, f.index(2), f.index(_work.BUDGET)) as state:
        here, budget = state
        opcode, a, b, c = (code.load(I64, here + field) for field in range(4))
        _return_if(opcode.equals(RETURN), f.index(-1))
        with f.when(opcode.equals(ADD), [here]) as after_add:
            slots.store(slots.load(I64, b) + c, a)
            after_add[0] = here + 4
        with f.when(opcode.equals(LOAD_FLAG), after_add) as after_load:
            slots.store(slots.load(PTR, b).load(Type("i8"), c).convert("zext", "i64"), a)
            after_load[0] = here + 4
        with f.when(opcode.equals(JUMP_UNLESS_ZERO), [*after_load, budget]) as after_jump:
            with f.when(budget < c, [budget - c], rare=True) as left:
                f.call(VOID, Value(f, PTR, "@watch"), run)
                _return_if(_read(run, _frame.FAILED).differs(0), here)
                left[0] = f.index(_work.BUDGET)
            after_jump[:] = slots.load(I64, a).equals(0).select(here + 4, b), left[0]
        with f.when(opcode.equals(CALL), after_jump[:1]) as after_call:
            _launch(machine, pool, a.convert("inttoptr", "ptr"), b, slots, code.at("i64", here + 4), scratch)
            _return_if(slots.load(I64, _frame.FAILED).differs(0), here)
            after_call[0] = here + 4 + c * 2
        state[:] = after_call[0], after_jump[1]
    return f


def _launch(
    machine: Machine, pool: Value, kernel: Value, chunks: Value, slots: Value, operands: Value, scratch: Value
) -> None:
    f = pool.function
    with f.when(pool.differs(Value(f, PTR, "null")), [f.index(0)]) as available:
        available[0] = pool.load(I64, WORKER_COUNT)
    (workers,) = available
    with f.when((chunks > 1) & (workers > 0), [f.constant(0, _BOOL)]) as shared:
        shared[0] = _swap(pool, _BUSY, 1).equals(0)  # If another caller has the pool, this one works alone.
    with f.when(~shared[0]), f.loop(0, chunks) as loop:
        f.call(VOID, kernel, slots, operands, loop.index, scratch)
    with f.when(shared[0]):
        for field, value in ((_KERNEL, kernel), (_SLOTS, slots), (_OPERANDS, operands), (_DONE, f.index(0))):
            pool.store(value, field)
        _swap(pool, _UNCLAIMED, chunks << 32)
        with f.loop(0, f.minimum(workers, chunks - 1)) as loop:
            worker = pool.at("i64", loop.index * WORKER_SIZE + FIRST_WORKER)
            with f.when(_read(worker, ASLEEP).differs(0)), f.when(_swap(worker, ASLEEP, 0).differs(0)):
                call(f, VOID, "PyThread_release_lock", worker.load(PTR, LOCK))
        finished = f.label()
        with _forever(f, f.index(0)) as idle:
            idle[0] = _run_a_chunk(machine, pool, scratch, from_the_top=False).select(0, idle[0] + 1)
            f.branch(_read(pool, _DONE).equals(chunks), finished, waiting := f.label())
            f.begin(waiting)
            with f.when(idle[0] > _SPINS_BEFORE_SLEEP, rare=True):  # A worker has a long slab, or no core.
                call(f, _I32, "sched_yield")
                f.call(VOID, Value(f, PTR, "@watch"), slots)
        f.begin(finished)
        _swap(pool, _BUSY, 0)


def _worker(machine: Machine) -> Function:
    f = Function("work", [PTR])
    (worker,) = f.args
    pool, scratch = worker.load(PTR, POOL), worker.load(PTR, SCRATCH)
    with _forever(f, f.index(0)) as idle:
        spins = _run_a_chunk(machine, pool, scratch, from_the_top=True).select(0, idle[0] + 1)
        with f.when(spins > _SPINS_BEFORE_SLEEP, [spins], rare=True) as rested:
            _swap(worker, ASLEEP, 1)
            call(f, _I32, "PyThread_acquire_lock", worker.load(PTR, LOCK), f.constant(1, _I32))
            rested[0] = f.index(0)
        idle[:] = rested
    return f


def _run_a_chunk(machine: Machine, pool: Value, scratch: Value, *, from_the_top: bool) -> Value:
    """Returns whether there was any to claim. The job's fields are read only once a claim has pinned them."""
    f, unclaimed = pool.function, _read(pool, _UNCLAIMED)
    low, high = unclaimed & 0xFFFFFFFF, unclaimed >> 32
    with f.when(low < high):
        rest = unclaimed - (1 << 32) if from_the_top else unclaimed + 1
        pair = f.emit(Type("{i64, i1}"), f"cmpxchg {pool.at('i64', _UNCLAIMED)}, {unclaimed}, {rest} seq_cst seq_cst")
        with f.when(f.emit(_BOOL, f"extractvalue {pair}, 1")):
            kernel, slots, operands = (pool.load(PTR, field) for field in (_KERNEL, _SLOTS, _OPERANDS))
            f.call(VOID, kernel, slots, operands, high - 1 if from_the_top else low, scratch)
            f.emit(I64, f"atomicrmw add {pool.at('i64', _DONE)}, i64 1 seq_cst")
    with f.when(~(low < high)):
        if machine.is_x86:
            f.call(VOID, "llvm.x86.sse2.pause")
        elif machine.is_arm:
            f.call(VOID, "llvm.aarch64.isb", f.constant(15, _I32))
    return low < high


@contextlib.contextmanager
def _forever(f: Function, *values: Value) -> Iterator[list[Value]]:
    with f.loop(0, 1, 0, values) as loop:
        yield loop.values
    f.line("unreachable")


def _return_if(condition: Value, result: Value) -> None:
    f = condition.function
    f.branch(condition, leave := f.label(), stay := f.label(), rare=True)
    f.begin(leave)
    f.line(f"ret {result}")
    f.begin(stay)


def _read(record: Value, field: int) -> Value:
    return record.function.emit(I64, f"load atomic i64, {record.at('i64', field)} acquire, align 8")


def _swap(record: Value, field: int, value: Index) -> Value:
    f = record.function
    return f.emit(I64, f"atomicrmw xchg {record.at('i64', field)}, {f.index(value)} seq_cst")
