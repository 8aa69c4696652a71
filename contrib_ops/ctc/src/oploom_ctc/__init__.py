"""Connectionist temporal classification: the loss, and greedy decoding."""

from collections.abc import Callable

import oploom as ol

from ._decode import greedy_decode
from ._loss import ctc_loss, losses, losses_grad

__all__ = ["ctc_loss", "greedy_decode"]

OPLOOM_API = 1


@ol.hookimpl
def oploom_register_ops(register: Callable[..., None]) -> None:
    register(losses, losses_grad, greedy_decode)
