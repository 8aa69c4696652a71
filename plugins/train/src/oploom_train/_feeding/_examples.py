"""A data set as a program takes it: split, put in order, and read a batch at a time."""

import copy
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Self

import numpy as np

import oploom as ol
from oploom.dtypes import is_inexact, kind_of
from oploom.inputs import cast_data, match_inputs
from oploom.internal import Rows

from ._order import permuted
from ._reading import parts

Data = Mapping[str, ol.Array]
_ORDERED_AT_ONCE = 1 << 14


def as_arrays(data: Mapping[str, Any]) -> dict[str, ol.Array]:
    if not isinstance(data, Mapping):
        raise ol.OploomError(f"data is a dict of arrays, named as the model's inputs; got {type(data).__name__}")
    return {str(name): _as_array(data, name) for name in data}


def _as_array(data: Mapping[str, Any], name: str) -> ol.Array:
    """What is no array gets a stand-in with the reason, which `cast_data` raises only if the model needs it."""
    try:
        value = data[name]  # An open .npz is read only now.
        if type(value) in (np.ndarray, np.memmap):
            return np.asarray(value)
        return ol.get_device("numpy").place(value)
    except (ol.OploomError, ValueError) as error:
        advice = "Data is rectangular arrays of numbers: pad sequences to one length, and give classes numbers."
        return np.array(ol.OploomError(f"{str(error).rstrip('.')}. {advice}"))


def check_present(specs: Mapping[str, ol.Spec], data: Data) -> None:
    """Raise unless the data has an array of numbers for each of these."""
    cast_data(specs, {name: array[:0] if array.ndim else array for name, array in data.items()})


def is_numeric(array: ol.Array) -> bool:
    return kind_of(array) in "biufc"


def check_numeric(name: str, array: ol.Array) -> None:
    if not is_numeric(array):
        cast_data({name: ol.Spec(())}, {name: array})  # It says what the array holds.


def fixed_batch_size(program: ol.ProgramDesc) -> int:
    """The one size of batch that a program takes, or 0 if it takes any."""
    return next((size for spec in program.inputs.values() for size in spec.shape[:1] if isinstance(size, int)), 0)


class Examples:
    """The examples for a program's inputs. `sources` names the array behind each input."""

    def __init__(self, data: Data, program: ol.ProgramDesc, sources: Mapping[str, str]) -> None:
        found = match_inputs(dict.fromkeys(sources.values()), data)
        check_present({source: program.inputs[name] for name, source in sources.items()}, data)
        self._inputs = {name: (found[source], program.inputs[name]) for name, source in sources.items()}
        self._rows = {source: Rows(data[source]) for source, _ in self._inputs.values()}
        self._total = self.count = _example_count({name: rows.array for name, rows in self._rows.items()})
        self._split_key, self._kept = "", range(self._total)
        self.mapped = any(rows.mapped for rows in self._rows.values())
        for source, spec in self._inputs.values():
            if not is_inexact(spec) and not np.can_cast(data[source].dtype, spec.dtype):
                for part in parts(data[source]):  # A bad label is best found before training.
                    cast_data({source: spec}, {source: part})
            _check_shape(source, _cast(source, data[source][:0], spec), spec)

    def split(self, fraction: float, seed: int) -> tuple[Self, Self | None]:
        """The examples to train on, and a random `fraction` held out."""
        held = max(round(self.count * fraction), 1) if 0 < fraction < 1 else 0
        if not 0 <= fraction < 1 or held == self.count:
            raise ol.OploomError(
                f"the validation share must be from 0 to below 1 and leave some of {self.count}, got {fraction}"
            )
        if not held:
            return self, None
        kept, held_out = copy.copy(self), copy.copy(self)
        for part, places in [(kept, range(held, self.count)), (held_out, range(held))]:
            part._split_key, part._kept, part.count = f"split {seed}", places, len(places)
        return kept, held_out

    def keep_whole_batches(self, size: int) -> None:
        if self.count < size:
            raise ol.OploomError(f"the model takes batches of exactly {size}, but there are only {self.count} examples")
        if spare := self.count % size:
            message = f"the model takes batches of exactly {size}, so the last {spare} examples are left out"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
        self.count -= spare

    def groups(self, size: int, key: str = "", lent: Callable[[int], int] = lambda _: 0) -> Iterator[ol.Array]:
        """The examples' numbers, `size` at a time and shuffled if there is a `key`.

        The last group may be short. It takes `lent` of its size more from the one before.
        """
        waiting, left = np.empty(0, np.int64), self.count
        for start in range(0, self._total, _ORDERED_AT_ONCE):
            numbers = np.arange(start, min(start + _ORDERED_AT_ONCE, self._total))
            numbers = permuted(numbers, self._total, key) if key else numbers
            if self._split_key:
                places = permuted(numbers, self._total, self._split_key)
                numbers = numbers[(self._kept.start <= places) & (places < self._kept.stop)]
            waiting = np.concatenate([waiting, numbers])
            while left and len(waiting) >= (taken := min(size - lent(left - size), left)):
                yield waiting[:taken]
                waiting, left = waiting[taken:], left - taken

    def read(self, numbers: ol.Array) -> dict[str, ol.Array]:
        """Those examples, as a feed."""
        arrays = {source: rows[numbers] for source, rows in self._rows.items()}
        return {name: _cast(source, arrays[source], spec) for name, (source, spec) in self._inputs.items()}

    def read_only(self, names: Collection[str], numbers: ol.Array) -> dict[str, ol.Array]:
        """A feed in which the inputs that are not named have only their shapes."""
        feed = {}
        for name, (source, spec) in self._inputs.items():
            if name in names:
                feed[name] = _cast(source, self._rows[source][numbers], spec)
            else:
                shape = _cast(source, self._rows[source].array[:0], spec).shape
                feed[name] = np.broadcast_to(np.zeros((), spec.dtype), (len(numbers), *shape[1:]))
        return feed

    def not_finite(self) -> str:
        """A sentence on the first NaN or infinity in the arrays, if there is one."""
        for name, array, spec in self.arrays():
            start = 0
            for part in parts(array) if is_inexact(spec) else ():
                if len(found := np.argwhere(~np.isfinite(part))):
                    return f"The array {name!r} holds NaN or infinity, first in example {start + found[0, 0]}."
                start += len(part)
        return ""

    def arrays(self) -> Iterator[tuple[str, ol.Array, ol.Spec]]:
        """For each input: its array's name, the whole array, and the spec that it is fed as."""
        return ((source, self._rows[source].array, spec) for source, spec in self._inputs.values())


def _cast(name: str, array: ol.Array, spec: ol.Spec) -> ol.Array:
    fits = array.dtype == spec.dtype and array.ndim == spec.ndim
    return array if fits else cast_data({name: spec}, {name: array})[name]


def _check_shape(name: str, array: ol.Array, spec: ol.Spec) -> None:
    """Validation data is first fed only after an epoch."""
    sizes = zip(array.shape[1:], spec.shape[1:], strict=False)
    if array.ndim != spec.ndim or any(isinstance(wanted, int) and size != wanted for size, wanted in sizes):
        raise ol.OploomError(
            f"each example in {name!r} has the shape {list(array.shape[1:])}, but the model takes {spec}"
        )


def _example_count(data: Data) -> int:
    counts = {name: len(array) if array.ndim else None for name, array in data.items()}
    if len(set(counts.values())) != 1 or not (count := next(iter(counts.values()))):
        found = ", ".join(
            f"{repr(name)[1:-1]} has {'no axes' if count is None else count}" for name, count in counts.items()
        )
        raise ol.OploomError(
            f"the arrays must have the same number of examples, one or more, on their first axis: {found}"
        )
    return count
