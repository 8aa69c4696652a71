"""Looking into the blocks that ops own."""

from collections.abc import Iterator

import oploom as ol


def every_op(block: ol.BlockDesc) -> Iterator[ol.OpDesc]:
    for op in block.ops:
        yield op
        for inner in op.attrs.values():
            if isinstance(inner, ol.BlockDesc):
                yield from every_op(inner)


def nesting(block: ol.BlockDesc, op_type: str) -> int:
    """How deeply the ops of one type nest. The work for some doubles at each level."""
    return max(
        (
            nesting(inner, op_type) + (op.type == op_type)
            for op in block.ops
            for inner in op.attrs.values()
            if isinstance(inner, ol.BlockDesc)
        ),
        default=0,
    )
