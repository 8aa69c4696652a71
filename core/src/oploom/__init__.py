"""Differentiable array programs whose operators all come from plugins."""

from . import dims, tree
from ._backward import append_backward
from ._block import BlockDesc
from ._core_ops import stop_gradient
from ._define import composite, kernel, structural
from ._descs import OpDesc, VarDesc
from ._device import Device, get_device
from ._errors import OploomError
from ._executor import Executor
from ._files import load, save
from ._grad import grad, value_and_grad
from ._grad_makers import DefaultGradOpDescMaker, EmptyGradOpMaker, GradOpDescMakerBase, SingleGradOpDescMaker
from ._hooks import hookimpl
from ._jit import jit
from ._op import Op
from ._operator import NOP, OperatorBase
from ._products import hvp, jvp, vjp
from ._profile import Profile
from ._program import ProgramDesc
from ._randomness import draw_identity, draws_from
from ._registry import op
from ._schema import Index, ShapeOnly
from ._scope import Scope
from ._seed import get_seed, seed
from ._selection import select_plugins
from ._spec import Array, Spec
from ._trace_program import current_program, parameter, trace, update
from ._tracing import inline, trace_block
from ._var import Operand, Var

__version__ = "0.1.0"

__all__ = [
    "NOP",
    "Array",
    "BlockDesc",
    "DefaultGradOpDescMaker",
    "Device",
    "EmptyGradOpMaker",
    "Executor",
    "GradOpDescMakerBase",
    "Index",
    "Op",
    "OpDesc",
    "Operand",
    "OperatorBase",
    "OploomError",
    "Profile",
    "ProgramDesc",
    "Scope",
    "ShapeOnly",
    "SingleGradOpDescMaker",
    "Spec",
    "Var",
    "VarDesc",
    "append_backward",
    "composite",
    "current_program",
    "dims",
    "draw_identity",
    "draws_from",
    "get_device",
    "get_seed",
    "grad",
    "hookimpl",
    "hvp",
    "inline",
    "jit",
    "jvp",
    "kernel",
    "load",
    "op",
    "parameter",
    "save",
    "seed",
    "select_plugins",
    "stop_gradient",
    "structural",
    "trace",
    "trace_block",
    "tree",
    "update",
    "value_and_grad",
    "vjp",
]
