"""Call oploom ops from PyTorch."""

from collections.abc import Callable
from typing import Any

__all__ = ["custom_op"]


def custom_op(
    function: Callable[..., Any], *, name: str | None = None, outputs: int = 1, device: str | None = None
) -> Any:
    """An oploom op, or any function of variables, as a PyTorch custom op.

    CPU tensors run on `device`, and CUDA tensors on the device `cuda` of their own card. Neither is copied.

    Positional parameters are tensors, and may default to None. Keyword-only ones are numbers, bools, text or tuples
    of ints. A plain function that returns several tensors says how many in `outputs`. The op differentiates as often
    as the function does, and works under `torch.compile(fullgraph=True)`.

    With a `name` it is `oploom::name`, which torch.compile caches on disk: change it when the outputs' shapes or
    dtypes change. Without one it gets a new name each time.
    """
    from ._custom_op import define  # Listing plugins should not load PyTorch.

    return define(function, name, outputs, device)
