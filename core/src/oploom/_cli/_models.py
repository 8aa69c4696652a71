"""The commands that open a model."""

import inspect
import runpy
import sys
import traceback
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

from .._data import feed_for, read_arrays
from .._errors import OploomError, suggest
from .._executor import Executor
from .._files import load, written_atomically
from .._program import ProgramDesc
from .._spec import Array, Spec
from .._trace_program import trace

_DATA = click.Path(exists=True, dir_okay=False, path_type=Path)
_input_option = click.option(
    "--input",
    "declared",
    multiple=True,
    metavar="NAME=SPEC",
    help="Declare an input of a file.py:function model, as in x='float32[batch,64]'.",
)


@click.command()
@click.argument("model")
@click.argument("data", type=_DATA, required=False)
@_input_option
def show(model: str, data: Path | None, declared: tuple[str, ...]) -> None:
    """Print a model's program.

    MODEL is a model file or file.py:function. A function's inputs come from --input or from the arrays in DATA.
    """
    click.echo(_open_model(model, declared, read_arrays(data) if data else {}))


@click.command()
@click.argument("model")
@click.argument("data", type=_DATA)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the outputs to this .npz.")
@click.option("--device", help="The device to run on.  [default: OPLOOM_DEVICE, else cpu, else numpy]")
@_input_option
def run(model: str, data: Path, output: Path | None, device: str | None, declared: tuple[str, ...]) -> None:
    """Run a model on the arrays in DATA.

    MODEL is a model file or file.py:function. DATA is .npz or .safetensors, with arrays named as the model's inputs.
    """
    if output is not None and output.suffix.lower() != ".npz":
        raise OploomError(f"the outputs are written as .npz, so {output} should end in that")
    if output is not None and output.exists() and output.samefile(data):
        raise OploomError(f"writing to {output} would replace the data; choose another name")
    arrays = read_arrays(data)
    program = _open_model(model, declared, arrays).prune(updates=False)
    results = Executor(device).run(program, feed_for(program.inputs, arrays, data))
    if output is not None:
        _write_npz(output, results)
    for name, value in results.items():
        shown = "" if output else f"\n{np.array2string(value, threshold=60, precision=5)}"
        click.echo(f"{name}: {Spec.of(value)}{shown}")


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    # np.savez takes names as keywords, so it cannot store an output called `file`.
    with written_atomically(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _open_model(model: str, declared: tuple[str, ...], arrays: Mapping[str, Array]) -> ProgramDesc:
    file, _, name = model.rpartition(":")
    if model.lower().endswith(".py"):
        raise OploomError(f"say which function of {model} is the model, as in {model}:model")
    if not file.lower().endswith(".py"):
        if declared:
            raise OploomError(f"--input is for file.py:function; {model} declares its own inputs")
        return load(model)
    if not Path(file).is_file():
        raise OploomError(f"cannot open {file}: there is no such file")
    try:
        function = _function(file, name)
        return trace(function, **_input_specs(function, declared, arrays))
    except OploomError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        raise OploomError(f"{file}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from None


def _function(file: str, name: str) -> Callable[..., Any]:
    sys.path.insert(0, str(Path(file).resolve().parent))  # as `python file.py` would, for its own imports
    functions = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    if name not in functions:
        raise OploomError(f"{file} has no function {name!r}. {suggest(name, functions)}")
    return functions[name]  # type: ignore[no-any-return]


def _input_specs(
    function: Callable[..., Any], declared: tuple[str, ...], arrays: Mapping[str, Array]
) -> dict[str, Spec]:
    parameters = inspect.signature(function).parameters
    required = [name for name, p in parameters.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    if len(required) == 1 and list(arrays) == ["arr_0"]:
        arrays = {required[0]: arrays["arr_0"]}
    specs = {name: Spec.of(arrays[name]) for name in parameters if name in arrays}
    specs |= {name.strip(): Spec.of(spec) for name, _, spec in (text.partition("=") for text in declared)}
    if missing := [name for name in required if name not in specs]:
        raise OploomError(
            f"the shape of the input {missing[0]!r} is not known. Give a data file with an array of that name, "
            f"or pass --input {missing[0]}='float32[batch,64]'."
        )
    return specs
