"""What a kernel is lowered to: tasks that run one after another, each a generated function or a call to cuBLAS."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from oploom.dtypes import DType
from oploom_compiler.kernels import LoopKernel

from ._scalars import memory_type

THREADS = 256
"""In every block of every kernel, so that any two tasks can share a launch."""

RESIDENT_THREADS = 1 << 18
"""About what fills a large card. It is not read from the card, so the order of a sum depends on shapes alone."""

ALIGNMENT = 256
_LARGEST_32_BIT_POSITION = 1 << 30  # with room for the threads that overhang the end


class Spare(NamedTuple):
    """Bytes that hold a value between two tasks of one kernel."""

    offset: int
    nbytes: int


Operand: TypeAlias = int | Spare
"""One of the kernel's buffers, by position, or spare bytes."""


class Code(NamedTuple):
    """The body of a function of `block`, `thread`, `shared` and pointers `p0`, `p1`..., for `blocks` blocks.

    `piece` is its kernel if that only sets part of one buffer, so that others may set the rest at the same time.
    """

    body: str
    operands: Sequence[Operand]
    written: Collection[int]
    blocks: int
    shared_bytes: int = 0
    piece: LoopKernel | None = None

    @property
    def fallible(self) -> bool:
        return "checked<" in self.body


class Factor(NamedTuple):
    """A batch of matrices that cuBLAS can read. Unless it is `transposed`, each row is contiguous."""

    offset: int
    transposed: bool
    leading: int
    batch_stride: int


class Gemm(NamedTuple):
    """`operands` are the left factor, the right one and the contiguous result."""

    dtype: DType
    batch: int
    rows: int
    depth: int
    columns: int
    left: Factor
    right: Factor
    operands: Sequence[Operand]


class Tasks(list[Code | Gemm]):
    spare_bytes = 0

    def spare(self, count: int, dtype: DType) -> Spare:
        spare = Spare(self.spare_bytes, count * dtype.itemsize)
        self.spare_bytes += aligned(spare.nbytes)
        return spare


def preamble(dtypes: Mapping[int, DType], reach: int) -> str:
    """Declares each buffer `b0`, `b1`..., and the signed and unsigned types `I` and `U` of positions up to `reach`."""
    bits = 32 if reach <= _LARGEST_32_BIT_POSITION else 64
    buffers = (f"{memory_type(dtype)}* const b{n} = ({memory_type(dtype)}*)p{n};" for n, dtype in dtypes.items())
    return "\n".join([f"typedef i{bits} I; typedef u{bits} U;", *buffers])


def own_index(count: int) -> str:
    """Declares `i`, for a function with one thread for each of `count` items."""
    return f"const U i = (U)block * {THREADS} + thread;\nif (i >= {count}) return;"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()
