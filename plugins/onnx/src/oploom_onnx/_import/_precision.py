"""Computing a float16 or bfloat16 model in float32 between its ops, as ONNX Runtime does, so that nothing overflows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.dtypes import DType, is_narrow

from .._reading import Step

WIDE = "@float32"
"""After a float16 value's name, it names the variable that later ops read."""

_COPYING = ("Cast", "BitCast", "Identity", "Gather", "Shape", "Size")


class Precision:
    """A model is converted once as it is written, which gives the dtypes of its narrow values: the `halves`."""

    def __init__(self, halves: Mapping[str, DType] | None = None) -> None:
        self.halves, self.is_needed = halves, False
        self._unrounded: dict[str, ol.Var] = {}

    def operands(self, step: Step, inputs: Sequence[Any]) -> list[Any]:
        if step.domain or step.op_type not in _COPYING:
            return list(map(self.widened, step.inputs, inputs))
        source = inputs[0] if step.op_type == "Cast" and inputs else None
        if step.inputs and step.inputs[0] in self._unrounded and step.op_type == "Identity":
            source = self._unrounded[step.inputs[0]]
        if isinstance(source, ol.Var) and not is_narrow(source):  # Only another cast sees a cast's rounding.
            self._unrounded.update(dict.fromkeys(step.outputs, source))
        return list(inputs)

    def widened(self, name: str, value: Any) -> Any:
        if not isinstance(value, ol.Var) or not is_narrow(value):
            return value
        self.is_needed = True
        return value if self.halves is None else xp.astype(self._unrounded.get(name, value), np.float32)

    def widened_from(self, name: str, value: ol.Var) -> DType | None:
        return None if self.halves is None or is_narrow(value) else self.halves.get(name)
