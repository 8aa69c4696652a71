"""How a matrix product is cut: into register tiles, into blocks that fit the cache, and into tasks.

Each choice is the cheapest by a rough count of cycles. It depends on shapes alone, never on the thread count.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from oploom_compiler.kernels import Layout, Matrix, ProductKernel

from ._frame import ceil_div
from ._functions import DType
from ._machine import Machine

_CYCLES_PER_CHUNK = 6_000
_CYCLES_PER_LAUNCH = 3_000
_CYCLES_PER_TASK = 200
_MOST_CHUNKS = 256
_MOST_PARTS = 32
_DEEPEST_BLOCK = 400
_WIDEST_BLOCK = 512
_PACKED_BYTES = 192 << 10
_TOTALS_BYTES = 128 << 10
_MOST_UNFOLDED_BYTES = 64 << 20
_LEVEL_ONE_BYTES = 32 << 10
UNROLL = 4
_LINE_BYTES = 64

Reading = Literal["direct", "task", "packed"]
"""An operand is read where it is, or packed block by block in each task, or packed whole beforehand."""


class Blocking(NamedTuple):
    """A task computes `block_rows` by `block_columns` of one matrix, `block_depth` terms at a time.

    If there are several `parts`, it takes only `part_depth` of the terms, and another kernel adds up the parts.
    """

    lanes: int
    tile_rows: int
    tile_vectors: int
    block_rows: int
    block_columns: int
    block_depth: int
    part_depth: int
    tasks: tuple[int, int, int, int]
    """Parts, matrices, blocks of rows and blocks of columns."""
    tasks_per_chunk: int
    left: Reading
    right: Reading

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.lanes

    @property
    def parts(self) -> int:
        return self.tasks[0]

    @property
    def chunks(self) -> int:
        return ceil_div(math.prod(self.tasks), self.tasks_per_chunk)


class BlockedProduct(NamedTuple):
    kernel: ProductKernel
    blocking: Blocking

    @property
    def outputs(self) -> set[int]:
        return self.kernel.outputs


class Panels(NamedTuple):
    """An operand's packed form: `[matrix][block of depth][panel][depth][width]`."""

    lanes: int
    width: int
    depth: int


class Packing(NamedTuple):
    """Packs the whole of a matrix, from buffer 0 to buffer 1."""

    dtype: DType
    matrix: Matrix
    panels: Panels

    @staticmethod
    def of_right(kernel: ProductKernel, blocking: Blocking) -> Packing:
        panels = Panels(blocking.lanes, blocking.tile_columns, blocking.block_depth)
        return Packing(kernel.dtype, kernel.right._replace(buffer=0), panels)

    @staticmethod
    def of_left(kernel: ProductKernel, blocking: Blocking) -> Packing:
        panels = Panels(blocking.tile_rows, blocking.tile_rows, blocking.block_depth)
        return Packing(kernel.dtype, _transposed(kernel.left._replace(buffer=0)), panels)

    @property
    def counts(self) -> tuple[int, int, int]:
        """Of matrices, blocks of depth, and panels."""
        matrix, (_, width, depth) = self.matrix, self.panels
        return matrix.batch.size, ceil_div(matrix.rows.size, depth), ceil_div(matrix.columns.size, width)

    @property
    def nbytes(self) -> int:
        return math.prod(self.counts) * self.panels.depth * self.panels.width * self.dtype.itemsize

    @property
    def outputs(self) -> set[int]:
        return {1}

    def __str__(self) -> str:
        return f"pack [{','.join(str(layout.size) for layout in self.matrix[2:])}] in panels of {self.panels.width}"


def stride_of(layout: Layout) -> int | None:
    """The one stride of a layout that has no more."""
    return None if len(layout.axes) > 1 else layout.axes[0][1] if layout.axes else 0


def stride_within(layout: Layout, run: int) -> int | None:
    """The one stride inside each aligned run of that length, if there is one."""
    return stride_of(layout) if len(layout.axes) < 2 else None if layout.axes[-1][0] % run else layout.axes[-1][1]


def block(kernel: ProductKernel, machine: Machine, steady: bool = False, serial: bool = False) -> Blocking:
    """A `steady` right operand can be packed at no cost. A `serial` product runs on one thread."""
    left, right = (matrix._replace(buffer=0, offset=0) for matrix in (kernel.left, kernel.right))
    return _cheapest(left, right, kernel.dtype.itemsize, machine, steady, serial)


@functools.lru_cache(maxsize=1024)
def _cheapest(left: Matrix, right: Matrix, itemsize: int, machine: Machine, steady: bool, serial: bool) -> Blocking:
    batch, rows, depth, columns = left.batch.size, left.rows.size, left.columns.size, right.columns.size
    lanes = machine.vector_bytes // max(itemsize, 4)
    arithmetic, tile_rows, vectors = min(_tiles(left, columns, lanes, machine))
    width, step = (
        vectors * lanes,
        ceil_div(_even(depth, min(_DEEPEST_BLOCK, 16_384 // (vectors * lanes))), UNROLL) * UNROLL,
    )
    block_depth, depth_blocks = min(step, depth), ceil_div(depth, step)
    all_tiles, all_panels = ceil_div(rows, tile_rows), ceil_div(columns, width)
    most_panels = min(_PACKED_BYTES // (block_depth * itemsize), _WIDEST_BLOCK) // width

    best: tuple[float, Blocking] | None = None
    for panels in _halvings(_even(all_panels, most_panels)):
        most_tiles = all_tiles if depth_blocks == 1 else _TOTALS_BYTES // (panels * width * itemsize * tile_rows)
        column_blocks = ceil_div(all_panels, panels)
        left_cost, left_mode = min(_left_costs(left, itemsize, tile_rows, panels, column_blocks, serial))
        if left_mode == "task":
            most_tiles = min(most_tiles, _PACKED_BYTES // (block_depth * itemsize * tile_rows))
        for tiles in _halvings(_even(all_tiles, most_tiles)):
            row_blocks = ceil_div(all_tiles, tiles)
            cost, mode = min(_right_costs(right, itemsize, lanes, row_blocks, all_tiles, steady, serial))
            cost += batch * arithmetic + left_cost
            for blocks in [depth_blocks] if serial else _halvings(depth_blocks):
                tasks = ceil_div(depth_blocks, blocks), batch, row_blocks, column_blocks
                if tasks[0] > _MOST_PARTS:
                    break
                total = cost + _CYCLES_PER_TASK * math.prod(tasks)
                total += (tasks[0] > 1) * (0.4 * tasks[0] * batch * rows * columns + _CYCLES_PER_LAUNCH)
                wanted = 1 if serial else min(max(int(cost) // _CYCLES_PER_CHUNK, 1), _MOST_CHUNKS)
                per_chunk = ceil_div(math.prod(tasks), wanted)
                chunks = ceil_div(math.prod(tasks), per_chunk)
                total *= 1 + (0.4 + 0.5 * (chunks % 2)) / chunks  # Cores wait for the last chunk.
                if best is None or total < best[0]:
                    sizes = tiles * tile_rows, panels * width, block_depth, min(blocks * step, depth)
                    best = total, Blocking(lanes, tile_rows, vectors, *sizes, tasks, per_chunk, left_mode, mode)
    assert best is not None
    return best[1]


def _tiles(left: Matrix, columns: int, lanes: int, machine: Machine) -> Iterator[tuple[float, int, int]]:
    """The cycles for one matrix, and the rows and vectors, of each tile whose totals fit the registers."""
    rows, depth = left.rows.size, left.columns.size
    for vectors in range(1, min(ceil_div(columns, lanes), 8) + 1):
        for count in range(1, min((machine.vector_registers - vectors - 1) // vectors, rows, 12) + 1):
            regular = stride_within(left.rows, count) is not None
            if regular or count <= 8:  # Otherwise each row takes a general register.
                step = max(count * vectors, count + vectors + 1, 8) / 2 + 0.05 * count + 0.2 * vectors
                panels = ceil_div(columns, vectors * lanes)
                strip = panels * (depth * step + count * vectors + 20) + (0 if regular else 8 * count)
                yield ceil_div(rows, count) * strip, count, vectors


def _left_costs(
    left: Matrix, itemsize: int, tile_rows: int, panels: int, blocks: int, serial: bool
) -> Iterator[tuple[float, Reading]]:
    """For `blocks` blocks of columns, each of so many `panels`."""
    count, step = left.batch.size * left.rows.size * left.columns.size, abs(left.columns.strides[-1]) * itemsize
    if stride_within(left.rows, tile_rows) != 1 or step < _LINE_BYTES:
        # Windows whose elements are all a large power of two apart evict each other.
        clashes = step and step % 2048 == 0 and left.columns.size > 8
        yield count * blocks * (0.12 + 0.5 * panels * bool(clashes)), "direct"
        if clashes and not serial and count * itemsize <= _MOST_UNFOLDED_BYTES:
            yield count * (2.5 + 0.1 * blocks) + _CYCLES_PER_LAUNCH, "packed"
        return
    # Each term is on a cache line of its own, and strides of a large power of two land in the same few sets.
    crowded = min(math.gcd(step, 4096) * min(left.columns.size, _DEEPEST_BLOCK) / _LEVEL_ONE_BYTES, 4)
    yield count * blocks * (0.2 + 0.1 * panels * crowded * (crowded > 0.5)), "direct"
    yield count * blocks * 0.5, "task"
    if not _overlaps(left) and not serial:
        yield count * (0.6 + 0.1 * blocks) + _CYCLES_PER_LAUNCH, "packed"


def _right_costs(
    right: Matrix, itemsize: int, lanes: int, row_blocks: int, tiles: int, steady: bool, serial: bool
) -> Iterator[tuple[float, Reading]]:
    size = right.rows.size * right.columns.size
    count, small = right.batch.size * size, size * itemsize <= _LEVEL_ONE_BYTES
    contiguous = stride_within(right.columns, lanes) == 1
    packing = 0.25 if contiguous else 0.5 if stride_within(right.rows, lanes) == 1 else 1.5
    yield count * row_blocks * packing, "task"
    if stride_of(right.columns) == 1 and stride_of(right.rows) is not None:
        yield count * (0.001 if small else 0.05 + 0.05 * tiles), "direct"
    if not _overlaps(right) and right.columns.size * 2 >= lanes and (steady or not serial):
        fetching = 0.002 if small else 0.02 if size * itemsize <= _PACKED_BYTES else 0.08
        yield count * row_blocks * fetching + (0 if steady else count * (packing + 0.35) + _CYCLES_PER_LAUNCH), "packed"


def _transposed(matrix: Matrix) -> Matrix:
    return matrix._replace(rows=matrix.columns, columns=matrix.rows)


def _overlaps(matrix: Matrix) -> bool:
    """Whether a packed copy would be much larger than the memory that it is made from, as that of windows is."""
    axes = [*matrix.batch.axes, *matrix.rows.axes, *matrix.columns.axes]
    return math.prod(size for size, _ in axes) > 2 + 2 * sum((size - 1) * abs(stride) for size, stride in axes)


def _even(total: int, most: int) -> int:
    """The size, up to `most`, that cuts `total` into the fewest and most equal parts."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def _halvings(size: int) -> Iterator[int]:
    yield size
    while size > 1:
        yield (size := ceil_div(size, 2))
