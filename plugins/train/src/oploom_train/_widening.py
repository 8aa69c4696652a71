"""Computing a float16 model in float32. Its gradients would underflow, and no one scale on the loss suits them all."""

import contextlib
from collections.abc import Iterable

import numpy as np

import oploom as ol

from ._rewriting import added, owned_blocks, repeated, rewrite, upstream

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def widen(block: ol.BlockDesc, results: Iterable[str]) -> dict[str, str]:
    """Have the ops that lead to `results` work in float32. Returns the variable that now stands for each float16 one.

    Those stay, as roundings that nothing on the way reads.
    """
    if not any(var.spec.dtype == _HALF for var in block.vars.values()):
        return {}
    needed, wide = upstream(block, results), dict[str, str]()

    def widened(name: str) -> str:
        if name not in wide:
            wide[name] = _cast(block, name, _SINGLE)
        return wide[name]

    def replace(op: ol.OpDesc) -> list[str] | None:
        halves = [name for name in op.input_vars if block.spec(name).dtype == _HALF]
        is_narrowing = op.type == "math.astype" and op.attrs["dtype"] == _HALF
        if needed.isdisjoint(op.output_vars) or not (halves or is_narrowing):
            return None
        names = {name: widened(name) for name in halves}
        new = _in_single(block, op, names)
        for old, name in zip(op.output_vars, new, strict=True):
            block.vars[name].stop_gradient |= block.vars[old].stop_gradient and name not in names.values()
            if block.spec(old).dtype == _HALF:
                wide[old] = _cast(block, name, _SINGLE)
        return [_cast(block, name, block.spec(old).dtype) for old, name in zip(op.output_vars, new, strict=True)]

    rewrite(block, replace)
    return wide


def _in_single(block: ol.BlockDesc, op: ol.OpDesc, names: dict[str, str]) -> list[str]:
    attrs = {key: _SINGLE if isinstance(v, np.dtype) and v == _HALF else v for key, v in op.attrs.items()}
    with contextlib.suppress(ol.OploomError):
        bodies = {key: _widened_block(body) for key, body in owned_blocks(op).items()}
        return repeated(block, op, names, attrs=attrs | bodies)
    # An op of one's own may take float16 alone.
    return repeated(block, op, {name: _cast(block, source, _HALF) for name, source in names.items()})


def _widened_block(source: ol.BlockDesc) -> ol.BlockDesc:
    """The same function, with float32 for float16 in its arguments and results too."""
    block = ol.BlockDesc()
    specs = list(map(source.spec, source.args))
    args = [block.add_arg(ol.Spec(spec.shape, _SINGLE) if spec.dtype == _HALF else spec) for spec in specs]
    names = block.inline(source, [_cast(block, arg, spec.dtype) for arg, spec in zip(args, specs, strict=True)])
    results = [names[name] for name in source.results]
    block.results = [_cast(block, name, _SINGLE) if block.spec(name).dtype == _HALF else name for name in results]
    widen(block, block.results)
    return block.prune()


def _cast(block: ol.BlockDesc, name: str, dtype: np.dtype[np.generic]) -> str:
    return name if block.spec(name).dtype == dtype else added(block, "math.astype", {"dtype": dtype}, x=name)
