"""Models and data as a user names them to a command: for plugins that add commands."""

import functools
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._data_files import read_data
from ._errors import OploomError, suggest
from ._feeds import MODE, lost_in_cast
from ._files import load
from ._matching import match_inputs
from ._program import ProgramDesc
from ._spec import Array, Spec, as_array
from ._trace_program import trace

__all__ = ["MODE", "as_program", "cast_data", "match_inputs", "open_model", "read_data"]


def open_model(model: str) -> ProgramDesc | Callable[..., Any]:
    """The program in a model file, or the function that `file.py:function` names, which is not traced yet."""
    file, _, name = model.rpartition(":")
    if model.lower().endswith(".py"):
        raise OploomError(f"say which function of {model} is the model, as in {model}:model")
    if not file.lower().endswith(".py"):
        return load(model)
    if not Path(file).is_file():
        raise OploomError(f"cannot open {file}: there is no such file")
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would, for its own imports
    functions = {key: value for key, value in _reporting(file, runpy.run_path)(file).items() if callable(value)}
    if name not in functions:
        raise OploomError(f"{file} has no function {name!r}. {suggest(name, functions)}")
    return _reporting(file, functions[name])


def _reporting(file: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A fault in the user's file becomes a message with its line."""

    @functools.wraps(function, updated=())
    def reported(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except OploomError:
            raise
        except Exception as error:
            lines = [
                f":{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
            ]
            raise OploomError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error

    return reported


def as_program(
    model: ProgramDesc | Callable[..., Any], specs: Mapping[str, Any], declared: Sequence[str] = ()
) -> ProgramDesc:
    """Trace a function with the `specs` that it has parameters for. Each `NAME=SPEC` in `declared` overrides one."""
    if isinstance(model, ProgramDesc):
        if declared:
            raise OploomError("--input is for file.py:function; a model file declares its own inputs")
        return model
    if not callable(model):
        raise OploomError(f"a model is a function or a program, from `trace` or `load`; got {type(model).__name__}")
    parameters = inspect.signature(model).parameters
    required = [n for n, p in parameters.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD and n != MODE]
    if len(required) == 1 and list(specs) == ["arr_0"]:
        specs = {required[0]: specs["arr_0"]}
    inputs = {name: Spec((), bool) if name == MODE else specs[name] for name in parameters if name in {*specs, MODE}}
    inputs |= {name.strip(): Spec.of(spec) for name, _, spec in (text.partition("=") for text in declared)}
    for name in (name for name in required if name not in inputs):
        if specs:
            raise OploomError(f"the data lacks the model's input {name!r}; it has: {', '.join(specs)}")
        raise OploomError(
            f"the shape of {name!r} is not known. Give a data file, or --input {name}='float32[batch,64]'."
        )
    return trace(model, **inputs)


def cast_data(inputs: Mapping[str, Spec], arrays: Mapping[str, Any]) -> dict[str, Array]:
    """The arrays that a model takes, in its dtypes. Floats may be rounded; any other loss is an error.

    Extra arrays are ignored, a lone unnamed one fills a lone input, and the mode is evaluation unless it is given.
    """
    arrays = {**arrays, **{name: arrays[found] for name, found in match_inputs(inputs, arrays).items()}}
    if missing := [name for name in inputs if name not in arrays and name != MODE]:
        keyword = f"{missing[0]}=..." if missing[0].isidentifier() else f"**{{{missing[0]!r}: ...}}"
        raise OploomError(
            f"the data lacks the array {', '.join(map(repr, missing))}; it has: {', '.join(arrays) or 'none'}. "
            f"Name the arrays as the model's inputs, as in np.savez(path, {keyword})."
        )
    return {name: _cast(name, arrays.get(name, False), spec) for name, spec in inputs.items()}


def _cast(name: str, value: Any, spec: Spec) -> Array:
    try:
        array = as_array(value)
    except OploomError as error:
        raise OploomError(f"cannot use the array {name!r}: {error}") from None
    if np.can_cast(array.dtype, spec.dtype, "safe"):
        return array.astype(spec.dtype, copy=False)
    if (lost := lost_in_cast(array, spec.dtype)).any():
        raise OploomError(f"the array {name!r} holds {array[lost][0]}, which does not fit the model's {spec.dtype}")
    return array.astype(spec.dtype)
