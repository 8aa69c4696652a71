"""The parts of the native runtime that enter Python: to call a function, and to let signal handlers run.

What they raise stays set in the thread's state, as in any C extension, and is raised when the run returns.
"""

import contextlib
from collections.abc import Iterator

from .._kernels import _frame
from .._llvm import I32, I64, PTR, VOID, Function, Value, call
from ._pool import LAST_TICK, MAIN_THREAD, THREAD_ID

_TIME_UTC = 1
_TICK_BITS = 26  # A tick is so many bits of nanoseconds: 67 ms.


def callback_kernel() -> Function:
    """A kernel whose operands are a Python function, a count, and so many addresses to give it as one tuple."""
    frame = _frame.Frame("callback", 1)
    f, slots, (function,) = frame.function, frame.slots, frame.buffers
    count = frame.operands.load(I64, 3)  # the second operand's offset
    with _holding_the_gil(f), f.when(~_raised(f)):
        addresses = call(f, PTR, "PyTuple_New", count)
        with f.when(~_raised(f)), f.loop(0, count) as loop:
            address = call(f, PTR, "PyLong_FromVoidPtr", frame.operand(loop.index + 2))
            call(f, I32, "PyTuple_SetItem", addresses, loop.index, address)
        with f.when(~_raised(f)):
            call(f, VOID, "Py_DecRef", call(f, PTR, "PyObject_CallOneArg", function, addresses))
        call(f, VOID, "Py_DecRef", addresses)
        with f.when(_raised(f)):
            slots.store(slots.load(I64, _frame.STOPPABLE), _frame.FAILED)
    return frame.finished()


def watch_function() -> Function:
    """`watch(slots)` runs the handlers of pending signals, and fails the run if one raises.

    Only the main thread has handlers. It looks once in a tick, since it may have to wait for the GIL.
    """
    f = Function("watch", [PTR])
    (slots,) = f.args
    now, pool = f.emit(PTR, "alloca [2 x i64]"), slots.load(PTR, _frame.POOL)
    stoppable = slots.load(I64, _frame.STOPPABLE).differs(0) & slots.load(I64, _frame.FAILED).equals(0)
    with f.when(stoppable & pool.differs(f.null)):
        thread = call(f, THREAD_ID, "PyThread_get_thread_ident").convert("zext", "i64")
        with f.when(thread.equals(pool.load(I64, MAIN_THREAD))):
            call(f, I32, "timespec_get", now, f.constant(_TIME_UTC, I32))
            tick = (now.load(I64) << 32 | now.load(I32, 2).convert("zext", "i64")) >> _TICK_BITS
            with f.when(tick.differs(pool.load(I64, LAST_TICK))), _holding_the_gil(f):
                pool.store(tick, LAST_TICK)
                with f.when(call(f, I32, "PyErr_CheckSignals").differs(0)):
                    slots.store(f.index(1), _frame.FAILED)
    f.line("ret void")
    return f


@contextlib.contextmanager
def _holding_the_gil(f: Function) -> Iterator[None]:
    state = call(f, I32, "PyGILState_Ensure")
    yield
    call(f, VOID, "PyGILState_Release", state)


def _raised(f: Function) -> Value:
    return call(f, PTR, "PyErr_Occurred").differs(f.null)
