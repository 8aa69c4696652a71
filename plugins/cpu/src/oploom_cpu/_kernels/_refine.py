"""From the compiler's kernels to this device's: each with its tiling, and with the launches that go before or after."""

from collections.abc import Collection

from oploom_compiler.kernels import Access, Instruction, LoopKernel, Matrix, ProductKernel, Span, Store, dense_strides
from oploom_compiler.sizes import Size
from oploom_compiler.steps import Buffer, Launch

from .._llvm import Machine
from ._loop import TiledLoop, combining_kernel, output_size, partial_count, tile
from ._product import BlockedProduct, Blocking, Packing, block


def refine(machine: Machine, launch: Launch, steady: Collection[Buffer], serial: bool) -> list[Launch]:
    if isinstance(launch.kernel, LoopKernel):
        return _loop(machine, launch.kernel, launch.buffers, launch, serial)
    if isinstance(launch.kernel, ProductKernel):
        blocking = block(launch.kernel, machine, launch.buffers[launch.kernel.right.buffer] in steady, serial)
        return _product(machine, launch.kernel, launch, blocking)
    return [launch]


def _loop(machine: Machine, kernel: LoopKernel, buffers: list[Buffer], launch: Launch, serial: bool) -> list[Launch]:
    """A reduction that is cut into parts writes them to a buffer of its own, and they are then combined."""
    tiling, buffers, after = tile(kernel, machine, serial), list(buffers), []
    if (parts := partial_count(kernel, tiling)) != 1:
        for store in (store for store in kernel.stores if store.reduces):
            partial = Buffer(parts * output_size(kernel, tiling) * kernel.instructions[store.value].dtype.itemsize)
            result, buffers[store.access.buffer] = buffers[store.access.buffer], partial
            after += _loop(machine, combining_kernel(kernel, tiling, store), [partial, result], launch, serial)
    return [Launch(TiledLoop(kernel, tiling), buffers, launch.source, launch.origins), *after]


def _product(machine: Machine, kernel: ProductKernel, launch: Launch, blocking: Blocking) -> list[Launch]:
    buffers, before = list(launch.buffers), []
    packings = Packing.of_left(kernel, blocking), Packing.of_right(kernel, blocking)
    operands = [kernel.left, kernel.right]
    for side, (reading, packing) in enumerate(zip((blocking.left, blocking.right), packings, strict=True)):
        if reading == "packed":
            buffers.append(Buffer(packing.nbytes))
            before.append(Launch(packing, [buffers[operands[side].buffer], buffers[-1]], "", launch.origins))
            operands[side] = Matrix(
                len(buffers) - 1, 0, *(Span(((axis.size, 1),) * (axis.size != 1)) for axis in operands[side][2:])
            )
    kernel = kernel._replace(left=operands[0], right=operands[1])
    if blocking.parts == 1:
        return [*before, _blocked(BlockedProduct(kernel, blocking), buffers, launch)]

    rows, columns = kernel.left.batch.size * kernel.left.rows.size, kernel.right.columns.size
    partial = Buffer(blocking.parts * rows * columns * kernel.dtype.itemsize)
    store = Store(0, Access(len(buffers), 0, (columns, 1)))
    plain = LoopKernel((blocking.parts * rows, columns), (Instruction("product", kernel.dtype),), (store,))
    parts = _blocked(BlockedProduct(kernel._replace(epilogue=plain), blocking), [*buffers, partial], launch)
    count, adding = blocking.parts, []
    if isinstance(count, Size):  # A loop adds them up first, since they cannot be written out.
        load = Instruction("load", kernel.dtype, (), Access(0, 0, (rows * columns, 1)))
        total = LoopKernel((count, rows * columns), (load,), (Store(0, Access(1, 0, (0, 1)), "sum"),))
        ends = [partial, partial := Buffer(rows * columns * kernel.dtype.itemsize)]
        count, adding = 1, _loop(machine, total, ends, launch, False)
    summing = _summing_parts(kernel.epilogue, len(launch.buffers), count, rows * columns)
    return [*before, parts, *adding, *_loop(machine, summing, [*launch.buffers, partial], launch, False)]


def _blocked(product: BlockedProduct, buffers: list[Buffer], launch: Launch) -> Launch:
    """A buffer that it no longer reads is replaced by one that it does, so that the first need not be kept."""
    kernel = product.kernel
    used = {kernel.left.buffer, kernel.right.buffer, *(access.buffer for access in kernel.accesses)}
    buffers = [buffers[position if position in used else kernel.left.buffer] for position in range(len(buffers))]
    return Launch(product, buffers, "", launch.origins)


def _summing_parts(epilogue: LoopKernel, buffer: int, parts: int, size: int) -> LoopKernel:
    """The epilogue, with the sum of the parts in `buffer` where it had the product."""
    strides, (product, *rest) = dense_strides(epilogue.sizes), epilogue.instructions
    assert product.function == "product"
    head = [Instruction("load", product.dtype, (), Access(buffer, 0, strides))]
    for part in range(1, parts):
        load = Instruction("load", product.dtype, (), Access(buffer, part * size, strides))
        head += [load, Instruction("add", product.dtype, (len(head) - 1, len(head)))]
    shift = len(head) - 1
    rest = [item._replace(args=tuple(arg + shift for arg in item.args)) for item in rest]
    stores = tuple(store._replace(value=store.value + shift) for store in epilogue.stores)
    return LoopKernel(epilogue.sizes, (*head, *rest), stores)
