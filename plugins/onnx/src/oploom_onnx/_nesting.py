"""How deeply the ops of one type nest. The work for some doubles at each level."""

import oploom as ol


def nesting(block: ol.BlockDesc, op_type: str) -> int:
    return max(
        (
            nesting(inner, op_type) + (op.type == op_type)
            for op in block.ops
            for inner in op.attrs.values()
            if isinstance(inner, ol.BlockDesc)
        ),
        default=0,
    )
