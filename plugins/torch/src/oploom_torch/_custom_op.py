"""Registering with torch.library: one op for the function, and one for all of its derivatives.

Both are pure, as backward recomputes the forward values. The op that users call draws a key, if the function needs
one, from PyTorch's generator.
"""

import itertools
import keyword
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

import oploom as ol

from ._derivatives import Derivatives, describe, differentiated
from ._schema import Schema
from ._tensors import draws, fake, run

Tensors = Sequence[torch.Tensor]
_taken: set[str] = set()

_TAGS = (torch.Tag.cudagraph_unsafe,)  # A run on a card waits for it, which cannot be captured.
_ANY_KEY = torch.zeros((), dtype=torch.int64, device="cpu")


def define(function: Callable[..., Any], name: str | None, outputs: int, device: str | None) -> Any:
    if isinstance(function, ol.Op) and not any(slot.many for slot in function.outputs):
        outputs = len(function.outputs)
    schema, derivatives = Schema(function, outputs), Derivatives(function, device)
    qualified = _unique(name, function)
    gradient = _gradient_op(f"{qualified}__gradient", derivatives)

    def flat_call(args: Sequence[Any], attrs: dict[str, Any]) -> tuple[str, Tensors]:
        """The first argument is the key, or None."""
        present = [arg is not None for arg in args[1:]] + [False] * (1 + len(schema.tensors) - len(args))
        return describe(present, schema.attrs(attrs)), [arg for arg in args if arg is not None]

    def packed(results: Tensors) -> Any:
        if len(results) != outputs:
            raise ol.OploomError(f"the function returned {len(results)} arrays; pass outputs={len(results)}")
        return results[0] if outputs == 1 else tuple(results)

    def forward(*args: Any, **attrs: Any) -> Any:
        _refuse_forward_mode()
        which, tensors = flat_call(args, attrs)
        return packed(run(derivatives, which, tensors))

    def forward_fake(*args: Any, **attrs: Any) -> Any:
        which, tensors = flat_call(args, attrs)
        return packed(fake(derivatives.traceable(which), tensors))

    def setup(ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: dict[str, Any] | None = None) -> None:
        ctx.present = [arg is not None for arg in inputs]
        _remember(ctx, *flat_call(inputs, keyword_only_inputs or {}))

    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        grads = iter(_pull_back(gradient, ctx, list(itertools.compress(ctx.needs_input_grad, ctx.present)), cotangents))
        return tuple(next(grads) if present else None for present in ctx.present[: len(ctx.needs_input_grad)])

    def called(*args: Any, **attrs: Any) -> Any:
        which, tensors = flat_call([_ANY_KEY, *args], attrs)
        _refuse_forward_mode()
        key = torch.randint(2**63 - 1, (), device="cpu") if draws(derivatives, which, tensors) else None
        return pure(key, *args, **attrs)

    pure = torch.library.custom_op(f"{qualified}__pure", forward, mutates_args=(), schema=schema.keyed_text, tags=_TAGS)
    pure.register_fake(forward_fake)
    pure.register_autograd(backward, setup_context=setup)
    torch.library.define(qualified, schema.text, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(qualified, "CompositeImplicitAutograd", called)
    return getattr(torch.ops.oploom, qualified.partition("::")[2]).default


def _gradient_op(qualified: str, derivatives: Derivatives) -> Any:
    """Its own gradient is itself, with a longer name."""
    op = torch.library.custom_op(
        qualified,
        lambda tensors, which: run(derivatives, which, tensors),
        mutates_args=(),
        schema="(Tensor[] tensors, str which) -> Tensor[]",
        tags=_TAGS,
    )
    op.register_fake(lambda tensors, which: fake(derivatives.traceable(which), tensors))
    op.register_autograd(
        lambda ctx, cotangents: (_pull_back(op, ctx, ctx.needs_input_grad[0], cotangents), None),
        setup_context=lambda ctx, inputs, output: _remember(ctx, inputs[1], inputs[0]),
    )
    return op


def _refuse_forward_mode() -> None:
    """torch.library drops tangents silently, and no public call sees those of an outer `jvp` or of a compiled call."""
    if torch.autograd.forward_ad._current_level >= 0:
        raise ol.OploomError("PyTorch's forward mode does not reach into custom ops; wrap `oploom.jvp(f)` instead")


def _remember(ctx: Any, which: str, tensors: Tensors) -> None:
    """Only the inputs are kept: a fused gradient recomputes faster than it could read stored values."""
    ctx.which = which
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _pull_back(
    gradient: Any, ctx: Any, wanted: Sequence[bool], cotangents: Sequence[torch.Tensor | None]
) -> list[torch.Tensor | None]:
    _refuse_forward_mode()
    given = [cotangent for cotangent in cotangents if cotangent is not None]
    if not given:
        return [None] * len(wanted)
    which = differentiated(ctx.which, tuple(wanted), tuple(cotangent is not None for cotangent in cotangents))
    grads = iter(gradient([*ctx.saved_tensors, *given], which))
    return [next(grads) if flag else None for flag in wanted]


def _unique(name: str | None, function: Callable[..., Any]) -> str:
    """torch.compile caches on disk by an op's name, so a name that the user did not vouch for is new each time."""
    if name is None:
        stem = re.sub(r"\W", "_", getattr(function, "__name__", ""), flags=re.ASCII).lstrip("_0123456789").rstrip("_")
        return f"oploom::{stem or 'op'}_{os.urandom(4).hex()}"
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or keyword.iskeyword(name) or name in _taken:
        raise ol.OploomError(f"the name must be an identifier that no other custom op has, got {name!r}")
    _taken.add(name)
    return f"oploom::{name}"
