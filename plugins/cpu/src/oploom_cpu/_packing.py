"""Copying a block of a product's right operand into panels: `[panel][depth][tile_columns]`, contiguous."""

from collections.abc import Callable

from oploom_compiler.kernels import Layout, Matrix

from ._blocking import Blocking, stride_of
from ._frame import ceil_div, digits, dot
from ._ir import Index, Type, Value


def position(layout: Layout, index: Value) -> Index:
    return dot(digits(index, [size for size, _ in layout.axes]), [stride for _, stride in layout.axes])


def pack_right(
    matrix: Matrix,
    source: Value,
    packed: Value,
    vector: Type,
    blocking: Blocking,
    columns: tuple[Value, Value],
    depth: Value,
    row_position: Callable[[Value], Index],
) -> None:
    """Pack `depth` rows. Columns past the matrix's edge, whose results are dropped, get zeros or repeat the last."""
    function, element, lanes = source.function, vector.element, vector.lanes
    (start, stop), width, size = columns, blocking.tile_columns, matrix.columns.size

    def target(column: Value, k: Index) -> Value:
        offset = column - start
        return packed.at(element, offset // width * (blocking.block_depth * width) + offset % width + k * width)

    def column_pointer(column: Value) -> Value:
        return source.at(element, position(matrix.columns, function.minimum(column, size - 1)))

    if stride_of(matrix.columns) == 1:
        whole = size - size % width
        with function.loop(0, depth) as k:
            row = source.at(element, row_position(k.index))
            with function.loop(start, function.minimum(stop, whole), width) as column:
                target(column.index, k.index).store(row.load(Type(element, width), column.index))
            if whole < size:
                with function.when(stop.equals(size)):
                    rest = row.load(Type(element, size - whole), whole)
                    padded = rest.shuffle([min(lane, size - whole) for lane in range(width)], rest.like(0))
                    target(function.index(whole), k.index).store(padded)
        return

    with function.loop(
        start, function.minimum(start + blocking.block_columns, ceil_div(size, width) * width), lanes
    ) as column:
        pointers = [column_pointer(column.index + lane) for lane in range(lanes)]
        panel, done = target(column.index, 0), function.index(0)
        if stride_of(matrix.rows) == 1:
            done = depth - depth % lanes
            with function.loop(0, done, lanes) as k:
                square = _transposed([pointer.load(vector, row_position(k.index)) for pointer in pointers])
                for lane, row in enumerate(square):
                    panel.store(row, (k.index + lane) * width)
        with function.loop(done, depth) as k:
            along = row_position(k.index)
            panel.store(function.vector([pointer.load(Type(element), along) for pointer in pointers]), k.index * width)


def _transposed(rows: list[Value]) -> list[Value]:
    """Swaps the off-diagonal quarters of ever smaller squares."""
    count = len(rows)
    half = count // 2
    while half:
        for upper in (row for row in range(count) if not row & half):
            a, b = rows[upper], rows[upper + half]
            rows[upper] = a.shuffle([count + lane - half if lane & half else lane for lane in range(count)], b)
            rows[upper + half] = a.shuffle([count + lane if lane & half else lane + half for lane in range(count)], b)
        half //= 2
    return rows
