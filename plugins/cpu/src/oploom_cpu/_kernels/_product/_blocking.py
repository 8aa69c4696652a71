"""How a matrix product is cut: into register tiles, into blocks that fit the cache, and into tasks.

Each choice is the cheapest by a rough count of cycles. It depends on shapes alone, never on the thread count.
A size that is known only at run time counts with its typical value, and the numbers of blocks then follow the real one.
"""

import functools
import math
from collections.abc import Iterator

from oploom_compiler.kernels import Matrix, ProductKernel, Span
from oploom_compiler.sizes import (
    Size,
    ceil_div,
    content,
    greatest,
    has_sizes,
    hint,
    largest,
    least,
    smallest,
    surely,
)

from ..._llvm import Machine
from ._blocked import LINE_BYTES, UNROLL, Blocking, Reading, stride_of, stride_within

_CYCLES_PER_CHUNK = 6_000
_CYCLES_PER_LAUNCH = 3_000
_CYCLES_PER_TASK = 200
_MOST_CHUNKS = 256
_MOST_PARTS = 32
_DEEPEST_BLOCK = 400
_WIDEST_BLOCK = 512
_PANEL_ELEMENTS = 16_384
_MOST_ROWS_IN_ONE_SET = 6
_PACKED_BYTES = 192 << 10
_TOTALS_BYTES = 128 << 10
_MOST_UNFOLDED_BYTES = 64 << 20
_LEVEL_ONE_BYTES = 32 << 10
_FEWEST_TASKS = 8
_MANY_ROWS, _NO_LIMIT = 840, 1 << 48


def block(kernel: ProductKernel, machine: Machine, steady: bool = False, serial: bool = False) -> Blocking:
    """A `steady` right operand can be packed at no cost. A `serial` product runs on one thread."""
    left, right = (matrix._replace(buffer=0, offset=0) for matrix in (kernel.left, kernel.right))
    widens = kernel.formula is not None
    return _cheapest(left, right, kernel.dtype.itemsize, machine, steady and not widens, serial, widens)


@functools.lru_cache(maxsize=1024)
def _cheapest(
    left: Matrix, right: Matrix, itemsize: int, machine: Machine, steady: bool, serial: bool, widens: bool
) -> Blocking:
    batch, rows, depth, columns = (hint(span.size) for span in (left.batch, left.rows, left.columns, right.columns))
    lanes = machine.vector_bytes // max(itemsize, 4)
    options = list(_tiles(left, right.columns.size, lanes, machine))
    if steady:  # Its panels are then the same for any number of rows, and it is packed once for all of them.
        many = left._replace(rows=Span(((_MANY_ROWS, 1),)))
        _, _, vectors = min(_tiles(many, right.columns.size, lanes, machine))
        options = [option for option in options if option[2] == vectors]
    arithmetic, tile_rows, vectors = min(options)
    width, deepest = vectors * lanes, largest(left.columns.size)
    unit = max(lanes, UNROLL) if widens else UNROLL
    step = ceil_div(_even(deepest, min(_DEEPEST_BLOCK, _PANEL_ELEMENTS // width)), unit) * unit
    block_depth = step if isinstance(left.columns.size, Size) else min(step, depth)
    depth_blocks, single_block = ceil_div(depth, step), surely(left.columns.size, step)
    all_tiles, all_panels = ceil_div(rows, tile_rows), ceil_div(columns, width)
    most_panels = min(_PACKED_BYTES // (block_depth * itemsize), _WIDEST_BLOCK) // width

    best: tuple[float, Blocking, int, int] | None = None
    for panels in _halvings(_even(ceil_div(largest(right.columns.size), width), most_panels)):
        most_tiles = _NO_LIMIT if single_block else _TOTALS_BYTES // (panels * width * itemsize * tile_rows)
        column_blocks = ceil_div(all_panels, panels)
        left_cost, left_mode = min(
            _left_costs(left, itemsize, tile_rows, min(panels, all_panels), column_blocks, serial)
        )
        if left_mode == "task":
            most_tiles = min(most_tiles, _PACKED_BYTES // (block_depth * itemsize * tile_rows))
        for tiles in _halvings(_even(all_tiles, most_tiles)):
            row_blocks = ceil_div(all_tiles, tiles)
            cost, mode = min(_right_costs(right, itemsize, lanes, row_blocks, all_tiles, steady, serial, widens))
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
                    blocking = Blocking(lanes, tile_rows, vectors, *sizes, tasks, per_chunk, left_mode, mode)
                    best = total, blocking, max(most_tiles, 1), 0 if serial else int(cost)
    assert best is not None
    return _for_any_size(left, right, *best[1:]) if has_sizes((left, right)) else best[1]


def _for_any_size(left: Matrix, right: Matrix, typical: Blocking, most_tiles: int, cycles: int) -> Blocking:
    """The cuts as formulas. Blocks are about as large as at the typical size, unless too few would be left."""
    rows, depth, columns = left.rows.size, left.columns.size, right.columns.size
    (parts, _, row_blocks, _), block_rows, part_depth = typical.tasks, typical.block_rows, typical.part_depth
    if isinstance(rows, Size):
        all_tiles, most_tiles = ceil_div(rows, typical.tile_rows), min(most_tiles, 2 * block_rows // typical.tile_rows)
        fewest = min(row_blocks, ceil_div(_FEWEST_TASKS * row_blocks, math.prod(typical.tasks)))
        block_rows = ceil_div(all_tiles, greatest(fewest, ceil_div(all_tiles, most_tiles))) * typical.tile_rows
    if isinstance(depth, Size) and parts > 1:
        part_depth = ceil_div(ceil_div(depth, typical.block_depth), parts) * typical.block_depth
        parts = ceil_div(depth, part_depth)
    elif isinstance(depth, Size):
        part_depth = typical.block_depth if surely(depth, typical.block_depth) else depth
    tasks = parts, left.batch.size, ceil_div(rows, block_rows), ceil_div(columns, typical.block_columns)
    work = left.batch.size * rows * depth * columns
    chunks = least(work // ceil_div(hint(work) * _CYCLES_PER_CHUNK, cycles), _MOST_CHUNKS) if cycles else 1
    per_chunk = ceil_div(math.prod(tasks), greatest(chunks, 1))
    return typical._replace(block_rows=block_rows, part_depth=part_depth, tasks=tasks, tasks_per_chunk=per_chunk)


def _tiles(left: Matrix, columns: int, lanes: int, machine: Machine) -> Iterator[tuple[float, int, int]]:
    """The cycles for one matrix, and the rows and vectors, of each tile whose totals fit the registers."""
    rows, depth = left.rows.size, hint(left.columns.size)
    # Rows that are a large power of two apart share a set of the cache, which the right operand needs too.
    most = _MOST_ROWS_IN_ONE_SET if any(stride and stride % 1024 == 0 for stride in left.rows.strides[-1:]) else 12
    for vectors in range(1, min(ceil_div(largest(columns), lanes), 8) + 1):
        for count in range(1, min((machine.vector_registers - vectors - 1) // vectors, hint(rows), most) + 1):
            stride = stride_within(left.rows, count)
            regular = stride is not None and count <= smallest(rows)
            if (regular and not isinstance(stride, Size)) or count <= 8:  # Otherwise each row takes a general register.
                step = max(count * vectors, count + vectors + 1, 8) / 2 + 0.05 * count + 0.2 * vectors
                panels = _pieces(columns, vectors * lanes)
                strip = panels * (depth * step + count * vectors + 20) + (0 if regular else 8 * count)
                yield _pieces(rows, count) * strip, count, vectors


def _pieces(size: int, each: int) -> float:
    """How many it takes to cover a size. If the last is cut short by an amount that varies, it is by half."""
    return (hint(size) + (each - 1) / 2) / each if isinstance(size % each, Size) else hint(ceil_div(size, each))


def _left_costs(
    left: Matrix, itemsize: int, tile_rows: int, panels: int, blocks: int, serial: bool
) -> Iterator[tuple[float, Reading]]:
    """For `blocks` blocks of columns, each of so many `panels`."""
    count, stride = hint(left.batch.size * left.rows.size * left.columns.size), left.columns.strides[-1] * itemsize
    step, depth = content(stride), hint(left.columns.size)
    if stride_within(left.rows, tile_rows) != 1 or abs(hint(stride)) < LINE_BYTES:
        # Windows whose elements are all a large power of two apart evict each other.
        clashes = step and step % 2048 == 0 and depth > 8
        yield count * blocks * (0.12 + 0.5 * panels * bool(clashes)), "direct"
        if clashes and not serial and count * itemsize <= _MOST_UNFOLDED_BYTES:
            yield count * (2.5 + 0.1 * blocks) + _CYCLES_PER_LAUNCH, "packed"
        return
    # Each term is on a cache line of its own, and strides of a large power of two land in the same few sets.
    crowded = min(math.gcd(step, 4096) * min(depth, _DEEPEST_BLOCK) / _LEVEL_ONE_BYTES, 4)
    yield count * blocks * (0.2 + 0.1 * panels * crowded * (crowded > 0.5)), "direct"
    yield count * blocks * 0.5, "task"
    if not _overlaps(left) and not serial:
        yield count * (0.6 + 0.1 * blocks) + _CYCLES_PER_LAUNCH, "packed"


def _right_costs(
    right: Matrix, itemsize: int, lanes: int, row_blocks: int, tiles: int, steady: bool, serial: bool, widens: bool
) -> Iterator[tuple[float, Reading]]:
    size = hint(right.rows.size * right.columns.size)
    count, small = hint(right.batch.size) * size, size * itemsize <= _LEVEL_ONE_BYTES
    contiguous = stride_within(right.columns, lanes) == 1
    packing = 0.25 if contiguous else 0.5 if stride_within(right.rows, lanes) == 1 else 1.5
    if widens:
        yield count * row_blocks * (packing + 0.3), "task"
        return
    can_pack = not _overlaps(right) and hint(right.columns.size) * 2 >= lanes
    can_pack &= steady or (not serial and count * itemsize <= _MOST_UNFOLDED_BYTES)
    if not (can_pack and steady and count * itemsize > _PACKED_BYTES):  # Every plan then reads one copy of a weight.
        yield count * row_blocks * packing, "task"
        if stride_of(right.columns) == 1 and stride_of(right.rows) is not None:
            yield count * (0.001 if small else 0.05 + 0.05 * tiles), "direct"
    if can_pack:
        fetching = 0.002 if small else 0.02 if size * itemsize <= _PACKED_BYTES else 0.08
        yield count * row_blocks * fetching + (0 if steady else count * (packing + 0.35) + _CYCLES_PER_LAUNCH), "packed"


def _overlaps(matrix: Matrix) -> bool:
    """Whether a packed copy would be much larger than the memory that it is made from, as that of windows is."""
    axes = [(hint(size), hint(stride)) for span in matrix[2:] for size, stride in span.axes]
    return math.prod(size for size, _ in axes) > 2 + 2 * sum((size - 1) * abs(stride) for size, stride in axes)


def _even(total: int, most: int) -> int:
    """The size, up to `most`, that cuts `total` into the fewest and most equal parts."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def _halvings(size: int) -> Iterator[int]:
    yield size
    while size > 1:
        yield (size := ceil_div(size, 2))
