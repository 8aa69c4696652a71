"""Code for a loop kernel: elementwise work, reductions, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from oploom_compiler.kernels import REDUCERS, Access, Instruction, LoopKernel, Store, neutral

from ._elements import Elements, vector_loop
from ._frame import Frame
from ._functions import FUNCTIONS, memory_type, register_type
from ._indexing import ceil_div, digits, dot
from ._ir import Function, Index, Type, Value
from ._machine import Machine
from ._tiling import Tiling

Values = list[Value]


def chunk_count(kernel: LoopKernel, tiling: Tiling) -> int:
    return math.prod(map(ceil_div, kernel.sizes, tiling.tiles))


def partial_count(kernel: LoopKernel, tiling: Tiling) -> int:
    """How many partial results each reduction gives. If several, its buffer must hold them all, one after another."""
    return math.prod(ceil_div(kernel.sizes[loop], tiling.tiles[loop]) for loop in tiling.ordered)


def output_size(kernel: LoopKernel, tiling: Tiling) -> int:
    return math.prod(kernel.sizes[loop] for loop in tiling.independent)


def combining_kernel(kernel: LoopKernel, tiling: Tiling, store: Store) -> LoopKernel:
    """From one reduction's partial results to its result."""
    size, dtype = output_size(kernel, tiling), kernel.instructions[store.value].dtype
    load = Instruction("load", dtype, (), Access(0, 0, (size, 1)))
    total = Store(0, Access(1, 0, (0, int(size > 1))), store.mode)
    return LoopKernel((partial_count(kernel, tiling), size), (load,), (total,))


def loop_function(name: str, kernel: LoopKernel, tiling: Tiling, machine: Machine) -> Function:
    frame = Frame(name, 1 + max(access.buffer for access in kernel.accesses))
    _Chunk(frame, kernel, tiling, machine.has_fma).emit()
    return frame.finished()


class _Chunk:
    def __init__(self, frame: Frame, kernel: LoopKernel, tiling: Tiling, fma: bool) -> None:
        self._frame, self._kernel, self._tiling, self._fma = frame, kernel, tiling, fma
        self._counters: list[Index] = [0] * len(kernel.sizes)
        self._count = 1
        counts = list(map(ceil_div, kernel.sizes, tiling.tiles))
        position = digits(frame.chunk, counts)
        self._starts = [index * tile for index, tile in zip(position, tiling.tiles, strict=True)]
        self._stops: list[Index] = [
            size if tile == size else frame.function.minimum(start + tile, size)
            for start, tile, size in zip(self._starts, tiling.tiles, kernel.sizes, strict=True)
        ]
        self._partial: Index = 0
        for loop in tiling.ordered:
            self._partial = self._partial * counts[loop] + position[loop]
        self._reductions = [(s, kernel.instructions[s.value].dtype) for s in kernel.stores if s.reduces]

    def emit(self) -> None:
        along, independent, ordered = self._tiling.along, self._tiling.independent, self._tiling.ordered
        outer = [loop for loop in independent if loop != along]
        if not self._reductions:
            self._nest([*outer, *(loop for loop in ordered if loop != along), along], self._iteration)
        elif self._tiling.totals_in_memory:
            self._nest(outer, self._reduce_in_memory)
        else:
            self._nest(independent, self._reduce_in_registers)

    def _nest(self, loops: Sequence[int], body: Callable[[Values], Values], values: Sequence[Value] = ()) -> Values:
        if not loops:
            return body(list(values))
        loop, start, stop = loops[0], self._starts[loops[0]], self._stops[loops[0]]

        def inside(index: Index, count: int, carried: Values) -> Values:
            self._counters[loop] = index
            self._count = count if loop == self._tiling.along else self._count
            return self._nest(loops[1:], body, carried)

        lanes = self._tiling.lanes if loop == self._tiling.along else 1
        return vector_loop(self._frame, start, stop, self._kernel.sizes[loop], lanes, inside, values)

    def _elements(self, count: int | None = None) -> Elements:
        tiling = self._tiling
        return Elements(self._frame, self._kernel, self._counters, tiling.along, tiling.lanes, count or self._count)

    def _iteration(self, totals: Values) -> Values:
        elements = self._elements()
        values = elements.evaluate()
        elements.store(values)
        reduced = [value for value, store in zip(values, self._kernel.stores, strict=True) if store.reduces]
        updated = []
        for (store, dtype), total, value in zip(self._reductions, totals, reduced, strict=True):
            if self._fma and store.mode == "sum" and (factors := elements.factors(store.value)):
                updated.append(FUNCTIONS["fma"](dtype.kind, *factors, total))
            else:
                value = elements.live_lanes(value, neutral(store.mode, dtype))
                updated.append(FUNCTIONS[REDUCERS[store.mode]](dtype.kind, total, value))
        return updated

    def _neutrals(self) -> Values:
        return [
            self._frame.function.constant(neutral(store.mode, dtype), Type(register_type(dtype), self._tiling.lanes))
            for store, dtype in self._reductions
        ]

    def _reduce_in_registers(self, _: Values) -> Values:
        return self._finish(self._nest(self._tiling.ordered, self._iteration, self._neutrals()))

    def _reduce_in_memory(self, _: Values) -> Values:
        along, lanes = self._tiling.along, self._tiling.lanes
        row_bytes = (self._tiling.tiles[along] + lanes) * 8

        def pointers() -> Values:
            column = self._counters[along] - self._starts[along]
            rows = (self._frame.scratch.at("i8", row * row_bytes) for row in range(len(self._reductions)))
            return [row.at(memory_type(dtype), column) for row, (_, dtype) in zip(rows, self._reductions, strict=True)]

        def read() -> Values:
            return [self._elements(lanes).read(p, t, 1) for p, (_, t) in zip(pointers(), self._reductions, strict=True)]

        def write(totals: Values) -> Values:
            for pointer, (_, dtype), total in zip(pointers(), self._reductions, totals, strict=True):
                self._elements(lanes).write(pointer, dtype, 1, total)
            return []

        self._nest([along], lambda _: write(self._neutrals()))
        self._nest([*self._tiling.ordered, along], lambda _: write(self._iteration(read())))
        return self._nest([along], lambda _: self._finish(read()))

    def _finish(self, totals: Values) -> Values:
        along, across_lanes = self._tiling.along, self._tiling.along in self._tiling.ordered
        first = self._partial * output_size(self._kernel, self._tiling)
        for (store, dtype), total in zip(self._reductions, totals, strict=True):
            while across_lanes and (half := total.type.lanes // 2):
                halves = total.shuffle(range(half)), total.shuffle(range(half, 2 * half))
                total = FUNCTIONS[REDUCERS[store.mode]](dtype.kind, *halves)
            position = dot(self._counters, store.access.strides, first + store.access.offset)
            pointer = self._frame.buffers[store.access.buffer].at(memory_type(dtype), position)
            self._elements(1 if across_lanes else None).write(pointer, dtype, store.access.strides[along], total)
        return []
