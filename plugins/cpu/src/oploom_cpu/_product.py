"""Code for a matrix product: a register tile, over packed panels, with the epilogue applied while it is in cache."""

from __future__ import annotations

from collections.abc import Callable

from oploom_compiler.kernels import Layout, ProductKernel

from ._blocking import Blocking, stride_of
from ._elements import Elements, vector_loop
from ._frame import Frame, digits
from ._functions import memory_type
from ._ir import I64, Function, Index, Type, Value
from ._machine import Machine
from ._packing import pack_right, position

# Scratch memory, in bytes from its start.
_LEFT_POSITIONS, _RIGHT_POSITIONS, _PACKED_LEFT, _PACKED_RIGHT, _TOTALS = (kib << 10 for kib in (0, 4, 8, 64, 512))
_UNROLL = 4


def product_function(name: str, kernel: ProductKernel, blocking: Blocking, machine: Machine) -> Function:
    buffers = [kernel.left.buffer, kernel.right.buffer, *(access.buffer for access in kernel.epilogue.accesses)]
    frame = Frame(name, 1 + max(buffers))
    first = frame.chunk * blocking.tasks_per_chunk
    total = blocking.tasks[0] * blocking.tasks[1] * blocking.tasks[2]
    with frame.function.loop(first, frame.function.minimum(first + blocking.tasks_per_chunk, total)) as task:
        _Task(frame, kernel, blocking, machine, task.index).emit()
    return frame.finished()


class _Task:
    def __init__(self, frame: Frame, kernel: ProductKernel, blocking: Blocking, machine: Machine, task: Value) -> None:
        self._frame, self._function, self._kernel, self._blocking = frame, frame.function, kernel, blocking
        self._element = memory_type(kernel.dtype)
        self._vector = Type(self._element, blocking.lanes)
        self._fused = self._vector.is_float and (machine.has("fma") or not machine.is_x86)
        self._rows, self._depth = kernel.left.rows.size, kernel.left.columns.size
        self._batch, row_block, column_block = map(frame.function.index, digits(task, blocking.tasks))
        self._row_range = self._range(row_block * blocking.block_rows, blocking.block_rows, self._rows)
        self._column_range = self._range(
            column_block * blocking.block_columns, blocking.block_columns, kernel.right.columns.size
        )
        self._left, self._right = (
            frame.buffers[matrix.buffer].at(self._element, position(matrix.batch, self._batch) + matrix.offset)
            for matrix in (kernel.left, kernel.right)
        )

    def emit(self) -> None:
        function, blocking, kernel = self._function, self._blocking, self._kernel
        with function.loop(0, self._depth, blocking.block_depth) as block:
            start, stop = self._range(block.index, blocking.block_depth, self._depth)
            depth = function.index(blocking.block_depth) if self._depth % blocking.block_depth == 0 else stop - start
            left_at = self._positions(kernel.left.columns, start, depth, _LEFT_POSITIONS)
            right_at = self._positions(kernel.right.rows, start, depth, _RIGHT_POSITIONS)
            if blocking.pack_right:
                packed = self._scratch(_PACKED_RIGHT)
                pack_right(
                    kernel.right, self._right, packed, self._vector, blocking, self._column_range, depth, right_at
                )
            with function.loop(*self._row_range, blocking.tile_rows) as strip:
                # The last tile moves up to end with the matrix, and so repeats a few rows instead of overrunning.
                top = function.minimum(strip.index, self._rows - blocking.tile_rows)
                single_block = self._depth == blocking.block_depth
                kept = 0 if single_block else (strip.index - self._row_range[0]) * blocking.block_columns
                totals = self._scratch(_TOTALS).at(self._element, kept)
                left = self._left_strip(top, depth, left_at)
                with function.loop(*self._column_range, blocking.tile_columns) as panel:
                    tile = totals.at(self._element, panel.index - self._column_range[0])
                    right = self._right_panel(panel.index, right_at)
                    self._tile(left, right, depth, tile, None if single_block else start > 0)
                with function.when(stop.equals(self._depth)):
                    self._epilogue(totals, top, strip.index)

    def _range(self, start: Value, length: int, size: int) -> tuple[Value, Value]:
        return start, self._function.minimum(start + length, size)

    def _scratch(self, offset: int) -> Value:
        return self._frame.scratch.at("i8", offset)

    def _positions(self, layout: Layout, start: Value, count: Value, scratch: int) -> Callable[[Value], Index]:
        """Where each term of this block lies. A depth of several axes, as a convolution has, goes through a table."""
        if (stride := stride_of(layout)) is not None:
            return lambda k: (start + k) * stride
        table = self._scratch(scratch)
        with self._function.loop(0, count) as k:
            table.store(self._function.index(position(layout, start + k.index)), k.index)
        return lambda k: table.load(I64, k)

    def _left_strip(self, top: Value, depth: Value, at: Callable[[Value], Index]) -> Callable[[Value], list[Value]]:
        """A function from a term's number to the pointers to that term in each row of the tile."""
        count, layout, element = self._blocking.tile_rows, self._kernel.left.rows, self._element
        if (stride := stride_of(layout)) is None:
            rows = [self._left.at(element, position(layout, top + row)) for row in range(count)]
            return lambda k: [row.at(element, along) for along in [at(k)] for row in rows]
        first = self._left.at(element, top * stride)
        if not self._blocking.pack_left:
            return lambda k: [
                term.at(element, row * stride) for term in [first.at(element, at(k))] for row in range(count)
            ]
        packed = self._scratch(_PACKED_LEFT)
        with self._function.loop(0, depth) as k:
            packed.store(first.load(Type(element, count), at(k.index)), k.index * count)
        return lambda k: [packed.at(element, k * count + row) for row in range(count)]

    def _right_panel(self, column: Value, at: Callable[[Value], Index]) -> Callable[[Value], Value]:
        if not self._blocking.pack_right:
            return lambda k: self._right.at(self._element, column + at(k))
        panel = self._scratch(_PACKED_RIGHT).at(
            self._element, (column - self._column_range[0]) * self._blocking.block_depth
        )
        return lambda k: panel.at(self._element, k * self._blocking.tile_columns)

    def _tile(
        self,
        left: Callable[[Value], list[Value]],
        right: Callable[[Value], Value],
        depth: Value,
        tile: Value,
        continues: Value | None,
    ) -> None:
        function, blocking, vector = self._function, self._blocking, self._vector
        columns = range(0, blocking.tile_columns, vector.lanes)
        places = [row * blocking.block_columns + column for row in range(blocking.tile_rows) for column in columns]

        def step(k: Value, totals: list[Value]) -> list[Value]:
            row, updated = right(k), iter(totals)
            others = [row.load(vector, column) for column in columns]
            factors = (pointer.load(Type(self._element)).splat(vector.lanes) for pointer in left(k))
            if self._fused:
                return [a.intrinsic("fma", b, next(updated)) for a in factors for b in others]
            return [a * b + next(updated) for a in factors for b in others]

        totals, unrolled = [function.constant(0, vector)] * len(places), depth - depth % _UNROLL
        with function.loop(0, unrolled, _UNROLL, totals) as loop:
            for k in range(_UNROLL):
                loop.values = step(loop.index + k, loop.values)
        totals = loop.values
        if self._depth % _UNROLL or blocking.block_depth % _UNROLL:
            with function.loop(unrolled, depth, 1, totals) as loop:
                loop.values = step(loop.index, loop.values)
            totals = loop.values
        if continues is not None:
            with function.when(continues, totals) as totals:
                totals[:] = [total + tile.load(vector, place) for total, place in zip(totals, places, strict=True)]
        for total, place in zip(totals, places, strict=True):
            tile.store(total, place)

    def _epilogue(self, totals: Value, top: Value, first_new_row: Value) -> None:
        epilogue, lanes, (start, stop) = self._kernel.epilogue, self._blocking.lanes, self._column_range
        with self._function.loop(first_new_row, top + self._blocking.tile_rows) as row:
            outer = digits(self._batch * self._rows + row.index, epilogue.sizes[:-1])
            products = totals.at(self._element, (row.index - top) * self._blocking.block_columns - start)

            def body(column: Index, count: int, _: list[Value]) -> list[Value]:
                elements = Elements(self._frame, epilogue, [*outer, column], len(outer), lanes, count)
                elements.store(elements.evaluate(products.at(self._element, column)))
                return []

            vector_loop(self._frame, start, stop, epilogue.sizes[-1], lanes, body)
