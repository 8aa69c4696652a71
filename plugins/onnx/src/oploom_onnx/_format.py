"""The format `.onnx`."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

import oploom as ol

from . import _files
from ._export._model import as_model
from ._files import External
from ._held import Held
from ._importer import import_model
from ._source import Source


def load(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    inputs: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
) -> ol.ProgramDesc:
    """As `oploom.load`, for a file or a model in memory, with three options.

    `inputs` replaces declared types, with specs such as `"float32[batch,3,32,100]"`. `constants` fixes inputs to
    values. `outputs` names the values to compute, and the nodes that they do not need are never converted.
    """
    outputs = [outputs] if isinstance(outputs, str) else outputs
    try:
        if isinstance(model, onnx.ModelProto):
            proto, held, external = copy.deepcopy(model), Held(), External()
        else:
            proto, held, external = _files.read(Path(model))
        program = import_model(proto, held, inputs or {}, constants or {}, outputs)
    except ol.OploomError as error:
        if not isinstance(model, onnx.ModelProto):
            error.args = (f"cannot load {model}: {error.args[0]}",)
        raise
    imported = program.clone()
    if constants or outputs is not None:  # It is then another model than the file's, and saving it exports it.
        imported.outputs = {}
    program.source = Source(proto, held, external, imported)
    return program


def save(program: ol.ProgramDesc, path: Path) -> None:
    if isinstance(source := program.source, Source) and source.describes(program):
        _files.write(*source.with_state(program), path, source.external)
    else:
        _files.write(as_model(program, held := Held()), held, path, External())


def write_back(program: ol.ProgramDesc, path: str | os.PathLike[str], state: Mapping[str, Any] | None = None) -> None:
    """Write the model that `program` was loaded from, with the program's weights, even if it has been cut or extended.

    The weights are those that `oploom.save` would take. Those that the program has dropped keep their old values,
    and those that it has gained are left out.
    """
    if not isinstance(source := getattr(program, "source", None), Source):
        raise ol.OploomError(
            "write_back takes a program that was loaded from an ONNX model. For one that calls such a program, "
            "use write_back(original, path, tuned.state); oploom.save exports any other."
        )
    if Path(path).suffix.lower() != ".onnx":
        raise ol.OploomError(f"cannot write {path}: write_back needs a name that ends in .onnx")
    original = source.imported.clone()
    original.source = source
    if state is None:
        ol.save(original, path, program.with_state().state)
    else:  # It may have weights that the program has dropped.
        ol.save(original.with_state(program.state), path, state)
