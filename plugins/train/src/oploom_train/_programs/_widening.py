"""Computing a float16 model in float32. Its gradients would underflow, and no one scale on the loss suits them all."""

import contextlib
from collections.abc import Iterable

import numpy as np

import oploom as ol
from oploom.dtypes import computed_in, is_narrow
from oploom.internal import inlined, rewrite, upstream, with_blocks

from ._editing import added, repeated


def widen(block: ol.BlockDesc, results: Iterable[str]) -> dict[str, str]:
    """Have the ops that lead to `results` work in float32. Returns the variable that now stands for each float16 one.

    Those stay, as roundings that nothing on the way reads.
    """
    if not any(is_narrow(var.spec) for var in block.vars.values()):
        return {}
    needed, wide = upstream(block, results), dict[str, str]()

    def widened(name: str) -> str:
        if name not in wide:
            wide[name] = _wide(block, name)
        return wide[name]

    def rule(block: ol.BlockDesc, op: ol.OpDesc) -> list[str] | None:
        halves = [name for name in op.input_vars if is_narrow(block.spec(name))]
        is_narrowing = op.type == "math.astype" and is_narrow(op.attrs["dtype"])
        if needed.isdisjoint(op.output_vars) or not (halves or is_narrowing):
            return None
        names = {name: widened(name) for name in halves}
        new = _in_single(block, op, names)
        for old, name in zip(op.output_vars, new, strict=True):
            block.vars[name].stop_gradient |= block.vars[old].stop_gradient and name not in names.values()
            if is_narrow(block.spec(old)):
                wide[old] = _wide(block, name)
        return [_cast(block, name, block.spec(old).dtype) for old, name in zip(op.output_vars, new, strict=True)]

    rewrite(block, rule)
    return wide


def _in_single(block: ol.BlockDesc, op: ol.OpDesc, names: dict[str, str]) -> list[str]:
    attrs = {key: computed_in(value) if isinstance(value, np.dtype) else value for key, value in op.attrs.items()}
    with contextlib.suppress(ol.OploomError):
        return repeated(block, with_blocks(op.replace(attrs=attrs), _widened_block), names)
    # An op of one's own may take float16 alone.
    return repeated(block, op, {name: _cast(block, source, block.spec(name).dtype) for name, source in names.items()})


def _widened_block(source: ol.BlockDesc) -> ol.BlockDesc:
    """The same function, with float32 for float16 in its arguments and results too."""
    block = ol.BlockDesc()
    specs = list(map(source.spec, source.args))
    args = [_cast(block, block.add_arg(ol.Spec(spec.shape, computed_in(spec))), spec.dtype) for spec in specs]
    block.results = [_wide(block, name) for name in inlined(block, source, args)]
    widen(block, block.results)
    return block.prune()


def _wide(block: ol.BlockDesc, name: str) -> str:
    return _cast(block, name, computed_in(block.spec(name)))


def _cast(block: ol.BlockDesc, name: str, dtype: np.dtype[np.generic]) -> str:
    return name if block.spec(name).dtype == dtype else added(block, "math.astype", {"dtype": dtype}, x=name)
