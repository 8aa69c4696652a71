"""The gradients that a backward pass has found so far."""

from collections.abc import Mapping
from typing import Any

from .._ir import GRAD, BlockDesc, OpDesc, VarDesc


class _Overlay(dict[str, VarDesc]):
    """New variables on top of a block's own, which are not copied: a long program may take many small gradients."""

    def __init__(self, below: Mapping[str, VarDesc]) -> None:
        self._below = below

    def __missing__(self, name: str) -> VarDesc:
        return self._below[name]

    def __contains__(self, name: object) -> bool:
        return name in self._below or super().__contains__(name)


class Gradients:
    """They are in a scratch block, so a failure leaves the real one as it was."""

    def __init__(self, forward: BlockDesc, active: set[str]) -> None:
        self.block = BlockDesc()
        self.block.vars, self.block._counts = _Overlay(forward.vars), forward._counts
        self.active, self._differentiated = active, forward._differentiated
        self.contributions: dict[str, list[str]] = {}
        self.final_names: dict[str, str] = {}
        self.stopped: set[str] = set()
        self._gradients: dict[str, str] = {}
        self._gradient_of: dict[str, str] = {}

    def contribution_name(self, name: str) -> str:
        return self.block.fresh_name(f"{name}{GRAD}@PART")

    def gradient_or_zeros(self, name: str) -> str:
        """The sum of a variable's contributions. Every use of the variable has been visited by now."""
        if name not in self._gradients:
            total = self.block.fresh_name(name + GRAD)
            self._gradient_of[total] = name
            parts = self.contributions.get(name, [])
            if len(parts) == 1:
                self.final_names[parts[0]], total = total, parts[0]
            elif parts:
                self.block.append(OpDesc("core.accumulate", {"xs": parts}, {"out": total}))
            else:
                self.block.append(OpDesc("core.zeros_like", {"x": name}, {"out": total}))
            self._gradients[name] = total
        return self._gradients[name]

    def annotate(self, name: str) -> dict[str, Any]:
        return {"gradient_of": self._gradient_of.get(name), "stop_gradient": name in self.stopped}
