"""Finding out what the last ops of a model compute, by running them on made-up values."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

import oploom as ol

from ._rewriting import downstream, makers, owned_blocks
from ._widening import widen

# The middle and the spread of the values in each trial.
_TRIALS = ((0, 4), (0, 1), (6, 2), (-6, 2), (0, 12), (30, 5), (-30, 5))
_SOME_SIZES = (3, 64)
_PRODUCTS = ("math.matmul", "math.contract", "math.einsum", "nn.linear", "nn.conv", "nn.conv_transpose", "nn.embedding")


class Probe:
    """Runs what follows a model's last layers of weights, with random values for those layers' outputs.

    What holds in every trial is due to the ops, whatever the weights may become. `known` has real values for the
    arguments that training leaves alone, such as masks and constants. The others are random too. The block may grow
    meanwhile, but not be rewritten.
    """

    def __init__(self, block: ol.BlockDesc, known: Mapping[str, ol.Array]) -> None:
        self.block, self._known = block, known
        self._places, self._indexed = dict[str, int](), 0
        trainable = {name for name in block.args if block.vars[name].persistable and name not in known}
        fed = downstream(block, (name for name in block.args if not block.vars[name].persistable))
        self._weights = downstream(block, trainable) - fed
        self._sizes = {
            str(size): actual
            for name, value in known.items()
            for size, actual in zip(block.spec(name).shape, value.shape, strict=False)
            if str(size).isidentifier()
        }

    def head(self, results: Sequence[str], cut: str | None = None) -> ol.BlockDesc:
        """The ops that lead to `results` from the last layers, or from `cut`, whose outputs are its arguments."""
        ops = self.block.ops
        self._places |= {name: n for n in range(self._indexed, len(ops)) for name in ops[n].output_vars}
        self._indexed, waiting, found = len(ops), list(results), set()
        while waiting:
            place = self._places.get(waiting.pop())
            if (
                place is not None
                and place not in found
                and cut not in ops[place].output_vars
                and not self._is_layer(ops[place])
            ):
                found.add(place)
                waiting += ops[place].input_vars
        head = ol.BlockDesc()
        head.ops, head.results = [ops[place] for place in sorted(found)], list(results)
        needed = head.reads()
        made = makers(head)
        head.args = sorted(needed - made.keys())
        head.vars = {name: ol.VarDesc(name, self.block.spec(name)) for name in [*head.args, *made]}
        return head

    def is_function_of(self, name: str, source: str) -> bool:
        """Whether nothing but `source` and fixed tables goes into it."""
        args = self.head([name], source).args
        return all(arg == source or (arg in self._known and self.block.vars[arg].persistable) for arg in args)

    def trials(self, results: Sequence[str], cut: str | None = None) -> Iterator[list[ol.Array]]:
        """Their values, in float64, in each trial. There are none if the ops cannot run."""
        if (program := self._sized(self.head(results, cut))) is None:
            return
        wide = widen(program.block, results)
        fetch = [wide.get(name, name) for name in results]
        executor, rng = ol.Executor("numpy"), np.random.default_rng(0)
        for middle, spread in _TRIALS:
            feed = {
                name: self._known[name] if name in self._known else _made_up(spec, rng, middle, spread)
                for name, spec in program.inputs.items()
            }
            try:
                found = executor.run(program, feed, fetch)
            except ol.OploomError:
                return
            yield [found[name].astype(np.float64) for name in fetch]

    def tolerance(self, name: str) -> float:
        """How far rounding can move a value of at most 1 there."""
        return 5e-3 if any(var.spec.dtype == np.float16 for var in self.head([name]).vars.values()) else 2e-5

    def _is_layer(self, op: ol.OpDesc) -> bool:
        multiplies = op.type in _PRODUCTS or op.type.startswith("recurrent.") or bool(owned_blocks(op))
        return not ol.op(op.type).pure or (multiplies and not self._weights.isdisjoint(op.input_vars))

    def _sized(self, head: ol.BlockDesc) -> ol.ProgramDesc | None:
        names = {size for name in [*self.block.args, *head.args] for size in self.block.spec(name).symbols}
        for size in _SOME_SIZES:
            with contextlib.suppress(ol.OploomError):
                program = ol.ProgramDesc()
                program.block = head.specialize(dict.fromkeys(names, size) | self._sizes)
                if all(math.prod(spec.shape) for spec in program.inputs.values()):
                    return program
        return None


def _made_up(spec: ol.Spec, rng: "np.random.Generator", middle: float, spread: float) -> ol.Array:
    shape = tuple(map(int, spec.shape))
    if spec.dtype.kind != "f":
        return np.full(shape, bool(shape), spec.dtype)  # Masks keep everything, and a scalar such as the mode is off.
    return np.asarray(middle + spread * rng.standard_normal(shape, np.float32), spec.dtype)
