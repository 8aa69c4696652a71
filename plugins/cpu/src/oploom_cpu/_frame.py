"""How a kernel is called: `kernel(slots, operands, chunk, scratch)`.

`slots` is the run's table of addresses. Each operand is a pair: a slot, and a byte offset from its address.
`scratch` is memory that belongs to the calling thread.
"""

from ._ir import I64, PTR, Function, Index, Value

ZERO, ARENA, FAILED, BAD_INDEX, BOUND, STOPPABLE, POOL, FIRST_FREE = range(8)
"""The fixed slots. A kernel that meets an index out of range sets `FAILED` and the next two.

A run is `STOPPABLE` until it first overwrites an argument. From then on it goes to its end, whatever Python raises.
"""

KERNEL_BYTES, SLAB_BYTES = 1 << 20, 2 << 20
SCRATCH_BYTES = KERNEL_BYTES + 2 * SLAB_BYTES
"""A thread's scratch memory: for the kernel that it runs, and then for the slots and the arena of its slab."""


class Frame:
    def __init__(self, name: str, buffers: int) -> None:
        self.function = Function(name, [PTR, PTR, I64, PTR])
        self.slots, self.operands, self.chunk, self.scratch = self.function.args
        self.buffers = [self.operand(position) for position in range(buffers)]

    def operand(self, position: Index) -> Value:
        slots, operands = self.slots, self.operands
        return slots.load(PTR, operands.load(I64, position * 2)).at("i8", operands.load(I64, position * 2 + 1))

    def finished(self) -> Function:
        self.function.line("ret void")
        return self.function
