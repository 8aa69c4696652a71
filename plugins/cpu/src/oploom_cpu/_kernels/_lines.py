"""Code for the kernels that work along whole lines: running totals, and sorting."""

from oploom.dtypes import is_narrow, kind_of
from oploom_compiler.kernels import REDUCERS, Access, Instruction, LoopKernel, RunningKernel, SortKernel, Store, neutral
from oploom_compiler.sizes import ceil_div, greatest, largest

from .._llvm import I64, Function, Index, Machine, Type, Value
from .._scalar import FUNCTIONS, cast, loaded, memory_type, register_type, rounded
from ._elements import Elements, vector_loop
from ._frame import Frame

_ELEMENTS_PER_CHUNK = 8192
_MERGE_WORK = 12


def _rows_of_chunk(frame: Frame, rows: int, row_size: int) -> tuple[Value, Value, int]:
    each = ceil_div(_ELEMENTS_PER_CHUNK, row_size)
    return frame.chunk * each, frame.function.minimum((frame.chunk + 1) * each, rows), ceil_div(rows, each)


def running_function(name: str, kernel: RunningKernel, machine: Machine) -> tuple[Function, int]:
    frame, (mode, dtype, outer, length, inner) = Frame(name, 2), kernel
    strides = length * inner, inner, 1
    load, store = Instruction("load", dtype, (), Access(0, 0, strides)), Store(0, Access(1, 0, strides))
    copy = LoopKernel((outer, length, inner), (load,), (store,))
    wide = kernel.total_dtype
    lanes = min(2 * machine.vector_bytes // max(wide.itemsize, 4), 1 << (largest(inner) - 1).bit_length())
    identity = -0.0 if mode == "sum" else neutral(mode, dtype)  # The first total is the first element, even -0.0.
    start, stop, chunks = _rows_of_chunk(frame, outer, length * inner)
    with frame.function.loop(start, stop) as row:

        def line(column: Index, count: int, _: list[Value]) -> list[Value]:
            first = frame.function.constant(identity, Type(register_type(wide), lanes))
            with frame.paced_loop(0, length, lanes * copy.cost, [first]) as step:
                elements = Elements(frame, copy, [row.index, step.index, column], 2, lanes, count)
                term = cast(elements.evaluate()[0], dtype, wide)
                total = rounded(FUNCTIONS[REDUCERS[mode]](kind_of(dtype), *step.values, term), wide)
                elements.store([cast(total, wide, dtype)])
                step.values = [total]
            return []

        vector_loop(frame, 0, inner, inner, lanes, line)
    return frame.finished(), chunks


def sort_function(name: str, kernel: SortKernel) -> tuple[Function, int]:
    """A merge sort of indices, from the bottom up, to and fro between the two index buffers."""
    frame, (dtype, rows, length) = Frame(name, 3), kernel
    f, element, passes = frame.function, memory_type(dtype), (length - 1).bit_length()
    start, stop, chunks = _rows_of_chunk(frame, rows, length * greatest(passes, 1))
    with f.loop(start, stop) as row:
        keys = frame.buffers[0].at(element, row.index * length)
        odd, (result, spare) = f.index(passes % 2).equals(1), frame.buffers[1:]
        sides = [odd.select(*pair).at("i64", row.index * length) for pair in ((spare, result), (result, spare))]
        with frame.paced_loop(0, length, 1) as item:
            sides[0].store(item.index, item.index)
        with f.loop(0, passes, 1, sides) as merging:
            (source, target), width = merging.values, f.index(1) << merging.index
            with f.loop(0, (width * 2 + (length - 1)) // (width * 2)) as pair:
                low = pair.index * width * 2
                middle, high = f.minimum(low + width, length), f.minimum(low + width * 2, length)
                with frame.paced_loop(low, high, _MERGE_WORK, [low, middle]) as item:
                    left, right = item.values
                    a, b = (source.load(I64, f.minimum(side, high - 1)) for side in (left, right))
                    x, y = (keys.load(Type(element), index) for index in (a, b))
                    x, y = (loaded(x, dtype), loaded(y, dtype)) if is_narrow(dtype) else (x, y)
                    smaller = FUNCTIONS["less"](kind_of(dtype), y, x) | (x.differs(x) & y.equals(y))
                    takes_right = (right < high) & (smaller | ~(left < middle))
                    target.store(takes_right.select(b, a), item.index)
                    item.values = [takes_right.select(left, left + 1), takes_right.select(right + 1, right)]
            merging.values = [target, source]
    return frame.finished(), chunks
