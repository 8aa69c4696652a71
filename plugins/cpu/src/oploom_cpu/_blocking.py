"""How a matrix product is cut: into register tiles, into blocks that fit the cache, and into tasks."""

from typing import NamedTuple

from oploom_compiler.kernels import Layout, ProductKernel

from ._frame import ceil_div
from ._machine import Machine

_WORK_PER_CHUNK = 100_000  # multiply-adds
_TASKS_WANTED = 12
_MOST_CHUNKS = 256
_DEEPEST_BLOCK = 400
_PACKED_BYTES = 192 << 10
_TOTALS_BYTES = 256 << 10


class Blocking(NamedTuple):
    """A task computes `block_rows` by `block_columns` of one matrix, `block_depth` terms at a time."""

    lanes: int
    tile_rows: int
    tile_vectors: int
    block_rows: int
    block_columns: int
    block_depth: int
    tasks: tuple[int, int, int]
    tasks_per_chunk: int
    pack_left: bool
    pack_right: bool

    @property
    def tile_columns(self) -> int:
        return self.tile_vectors * self.lanes

    @property
    def chunks(self) -> int:
        return ceil_div(self.tasks[0] * self.tasks[1] * self.tasks[2], self.tasks_per_chunk)


def stride_of(layout: Layout) -> int | None:
    """The one stride of a layout that has no more."""
    return None if len(layout.axes) > 1 else layout.axes[0][1] if layout.axes else 0


def _even(total: int, most: int) -> int:
    """The size, up to `most`, that cuts `total` into the fewest and most equal parts."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def block(kernel: ProductKernel, machine: Machine) -> Blocking:
    left, right, itemsize = kernel.left, kernel.right, kernel.dtype.itemsize
    batch, rows, depth, columns = left.batch.size, left.rows.size, left.columns.size, right.columns.size
    lanes = machine.vector_bytes // max(itemsize, 4)
    # The tile's totals fill the registers, but for one row of the right operand and one broadcast of the left.
    vectors = _even(ceil_div(columns, lanes), max(machine.vector_registers // 8, 8 // rows))
    tile_rows = _even(rows, min((machine.vector_registers - vectors - 2) // vectors, 8))
    width, block_depth = vectors * lanes, _even(depth, _DEEPEST_BLOCK)

    all_tiles, all_panels = ceil_div(rows, tile_rows), ceil_div(columns, width)
    panels = _even(all_panels, min(_PACKED_BYTES // (block_depth * itemsize), 512) // width)
    tiles = _even(all_tiles, _TOTALS_BYTES // (panels * width * itemsize * tile_rows))
    worth = batch * rows * columns * depth // _WORK_PER_CHUNK
    while batch * ceil_div(all_tiles, tiles) * ceil_div(all_panels, panels) < min(worth, _TASKS_WANTED):
        # Each block of rows packs the right operand again, so rows are cut only while plenty are left.
        if tiles * tile_rows >= 192 or (panels == 1 and tiles >= 4):
            tiles = _even(all_tiles, ceil_div(tiles, 2))
        elif panels > 1:
            panels = _even(all_panels, panels // 2)
        else:
            break
    tasks = batch, ceil_div(all_tiles, tiles), ceil_div(all_panels, panels)
    per_chunk = ceil_div(tasks[0] * tasks[1] * tasks[2], max(min(worth, _MOST_CHUNKS), 1))

    # Strides of a large power of two all land in the same few cache sets.
    left_step, right_step = stride_of(left.columns), stride_of(right.rows)
    pack_left = stride_of(left.rows) == 1 and bool(left_step and left_step * itemsize % 512 == 0) and panels > 1
    usable = stride_of(right.columns) == 1 and right_step is not None and columns % width == 0
    pack_right = not usable or (tiles > 3 and depth * columns * itemsize > 32 << 10)
    sizes = tiles * tile_rows, panels * width, block_depth
    return Blocking(lanes, tile_rows, vectors, *sizes, tasks, per_chunk, pack_left, pack_right)
