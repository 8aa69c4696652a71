"""The two ways to a matrix product: cuBLAS for large ones, and one generated launch where launches are the cost."""

import math
from collections.abc import Container, Sequence

from oploom.dtypes import is_float
from oploom_compiler.kernels import Access, Instruction, LoopKernel, Matrix, ProductKernel, Store, dense_strides

from ._elements import copying
from ._loops import add_map, add_reduction
from ._tasks import Code, Factor, Gemm, Operand, Tasks
from ._tiles import SMALLEST_TILE, product_body, tiling

_CUBLAS_FROM = 1 << 27  # multiplications
_NARROWEST_PACKED = 64  # Each packed element must be used about this often to pay for its copy.
_MOST_PACKED_BYTES = 1 << 30
_LARGEST_INT = 2**31 - 1


def add_product(tasks: Tasks, kernel: ProductKernel, operands: Sequence[Operand], guarded: Container[Operand]) -> None:
    """cuBLAS cannot skip its work after a failure, so it never writes to a `guarded` buffer."""
    size = math.prod(kernel.epilogue.sizes)
    if _suits_cublas(kernel):
        target, left, right = kernel.epilogue.stores[0].access, kernel.left, kernel.right
        is_copy = kernel.epilogue == _plain(kernel, kernel.epilogue.sizes, target.buffer)
        direct = is_copy and operands[target.buffer] not in guarded
        result = operands[target.buffer] if direct else tasks.spare(size, kernel.dtype)
        (a, first), (b, second) = (_readable(tasks, kernel, matrix, operands) for matrix in (left, right))
        sizes = left.batch.size, left.rows.size, left.columns.size, right.columns.size
        tasks.append(Gemm(kernel.dtype, *sizes, a, b, [first, second, result]))
        if not direct:
            _add_epilogue(tasks, kernel, operands, result)
        return
    cut = tiling(kernel)
    shared_bytes = cut.shared_elements * max(kernel.dtype.itemsize, 4)
    if cut.parts == 1:
        tasks.append(Code(product_body(kernel, cut), operands, kernel.outputs, cut.tiles, shared_bytes))
        return
    parts, result = tasks.spare(cut.parts * size, kernel.dtype), tasks.spare(size, kernel.dtype)
    body = product_body(kernel._replace(epilogue=_plain(kernel, (cut.parts * size,), len(operands))), cut)
    tasks.append(Code(body, [*operands, parts], [len(operands)], cut.tiles * cut.parts, shared_bytes))
    summing = copying((cut.parts, size), kernel.dtype, Access(0, 0, (size, 1)), Access(1, 0, (0, 1)), "sum")
    add_reduction(tasks, summing, [parts, result])
    _add_epilogue(tasks, kernel, operands, result)


def _suits_cublas(kernel: ProductKernel) -> bool:
    (batch, rows, depth), columns = (part.size for part in kernel.left[2:]), kernel.right.columns.size
    work = batch * max(rows, SMALLEST_TILE) * depth * max(columns, SMALLEST_TILE)
    if not is_float(kernel) or work < _CUBLAS_FROM or max(batch, rows, depth, columns) > _LARGEST_INT:
        return False
    packed = sum(math.prod(part.size for part in m[2:]) for m in (kernel.left, kernel.right) if _in_place(m) is None)
    worthwhile = min(rows, columns) >= _NARROWEST_PACKED and packed * kernel.dtype.itemsize <= _MOST_PACKED_BYTES
    return worthwhile or not packed


def _in_place(matrix: Matrix) -> Factor | None:
    """cuBLAS needs one stride for each axis, with contiguous lines that do not overlap."""
    if any(len(part.axes) > 1 for part in matrix[2:]):
        return None
    batch, down, across = (part.axes[0][1] if part.axes else None for part in matrix[2:])
    for transposed, along, leading, length in (
        (False, across, down, matrix.columns.size),
        (True, down, across, matrix.rows.size),
    ):
        leading = length if leading is None else leading
        if along in (1, None) and length <= leading <= _LARGEST_INT and (batch or 0) >= 0:
            return Factor(matrix.offset, transposed, leading, batch or 0)
    return None


def _readable(
    tasks: Tasks, kernel: ProductKernel, matrix: Matrix, operands: Sequence[Operand]
) -> tuple[Factor, Operand]:
    """The matrix itself, or else a packed copy. For a convolution's windows that is im2col."""
    if (factor := _in_place(matrix)) is not None:
        return factor, operands[matrix.buffer]

    def run(part: Sequence[tuple[int, int]]) -> int:
        return part[-1][0] if part and abs(part[-1][1]) == 1 else 0

    transposed = run(matrix.rows.axes) > run(matrix.columns.axes)  # The longer contiguous run stays innermost.
    outer, inner = (matrix.columns, matrix.rows) if transposed else (matrix.rows, matrix.columns)
    sizes, strides = zip(*matrix.batch.axes, *outer.axes, *inner.axes, strict=True)
    packed = tasks.spare(math.prod(sizes), kernel.dtype)
    packing = copying(sizes, kernel.dtype, Access(0, matrix.offset, strides), Access(1, 0, dense_strides(sizes)))
    add_map(tasks, packing, [operands[matrix.buffer], packed])
    return Factor(0, transposed, inner.size, outer.size * inner.size), packed


def _plain(kernel: ProductKernel, sizes: tuple[int, ...], buffer: int) -> LoopKernel:
    """The epilogue that only stores the product."""
    return LoopKernel(
        sizes, (Instruction("product", kernel.dtype),), (Store(0, Access(buffer, 0, dense_strides(sizes))),)
    )


def _add_epilogue(tasks: Tasks, kernel: ProductKernel, operands: Sequence[Operand], result: Operand) -> None:
    epilogue = kernel.epilogue
    load = Instruction("load", kernel.dtype, (), Access(len(operands), 0, dense_strides(epilogue.sizes)))
    instructions = tuple(load if item.function == "product" else item for item in epilogue.instructions)
    add_map(tasks, epilogue._replace(instructions=instructions), [*operands, result])
