"""Arrays that nothing can write to. A read-only flag promises less: it can be undone, and earlier views ignore it."""

import numpy as np

from .._base import _limits
from ._dtypes import ROWS
from ._spec import Array, as_array


class _Seal:
    """The only owner of its memory. NumPy makes no array of it writable."""

    def __init__(self, array: Array, *, chosen: bool = False) -> None:
        self._array, self.chosen, given = array, chosen, array.__array_interface__
        self.__array_interface__ = given | {"data": (given["data"][0], True), "typestr": ROWS[array.dtype].name}
        self.superseded = False


def frozen(value: Array) -> Array:
    """A copy in C order that will never change, unless `value` is one."""
    if is_frozen(value):
        return value
    check_copy(value := as_array(value))
    if value.size and not any(value.strides) and not any(value.flat[0].tobytes()):
        copy = np.zeros(value.shape, value.dtype)  # Its pages take no memory, as an optimizer's first state should not.
    else:
        copy = np.array(value, order="C")
    if copy.dtype == bool:  # A file can hold any byte there, and generated code counts on 0 or 1.
        copy[...] = copy.view(np.uint8) != 0
    return np.asarray(_Seal(copy))


def check_copy(array: Array) -> None:
    """A broadcast or mapped array can be of any size, until it is copied into a program."""
    if array.nbytes > _limits.MEMORY_BYTES:
        raise _limits.out_of_memory(f"a copy of the array of shape {array.shape}", array.nbytes)


def is_frozen(array: Array) -> bool:
    return isinstance(array.base, _Seal)


def supersede(initial: Array) -> None:
    """Note that a run has updated state which started as this array. Every program that shares it can tell."""
    if isinstance(seal := initial.base, _Seal):
        seal.superseded = True


def chosen(array: Array) -> Array:
    """A frozen array that someone has assigned as initial state, and so means to keep, whatever is trained from it."""
    sealed = frozen(array)
    return sealed if is_chosen(sealed) else np.asarray(_Seal(sealed, chosen=True))


def is_chosen(initial: Array) -> bool:
    return isinstance(seal := initial.base, _Seal) and seal.chosen


def is_superseded(initial: Array) -> bool:
    return isinstance(seal := initial.base, _Seal) and seal.superseded
