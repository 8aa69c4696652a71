"""Reading and writing model files, with the tensors that they keep in other files."""

import itertools
import os
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto
from onnx.external_data_helper import load_external_data_for_tensor, set_external_data, uses_external_data

import oploom as ol

_LARGEST_FILE = 2**31 - 2**26  # protobuf's limit, less room for the graph
_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64


@dataclass(frozen=True)
class External:
    """The positions among `tensors` of those that were in other files, those files' names, and the model's own."""

    positions: Set[int] = frozenset()
    files: Set[str] = frozenset()
    model: str = ""

    def file_for(self, path: Path) -> str:
        """A model that was renamed still refers to the data file of its old name, which must be left alone."""
        names = (f"{path.name}{f'.{number}' * (number > 1)}.data" for number in itertools.count(1))
        return next(name for name in names if path.name == self.model or name not in self.files)


def tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    """Every tensor, in an order that depends only on the model's structure."""

    def in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[TensorProto]:
        for attribute in attributes:
            yield from [attribute.t] * attribute.HasField("t") + list(attribute.tensors)
            for graph in [attribute.g] * attribute.HasField("g") + list(attribute.graphs):
                yield from in_graph(graph)

    def in_graph(graph: onnx.GraphProto) -> Iterator[TensorProto]:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        yield from in_attributes(attribute for node in graph.node for attribute in node.attribute)

    yield from in_graph(model.graph)
    for function in model.functions:
        yield from in_attributes(itertools.chain(function.attribute_proto, *(node.attribute for node in function.node)))


def read(path: Path) -> tuple[onnx.ModelProto, External]:
    """The model with all its data, and what of that was in other files."""
    try:
        model = onnx.load_model(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise ol.OploomError(str(error.strerror or error)) from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise ol.OploomError("it is truncated, damaged or not an ONNX model")
    external = {position: tensor for position, tensor in enumerate(tensors(model)) if uses_external_data(tensor)}
    files = {_load_data(tensor, path) for tensor in external.values()}
    return model, External(set(external), files, path.name)


def _load_data(tensor: TensorProto, model: Path) -> str:
    """Returns the name of the file that held it."""
    entries = [entry for entry in tensor.external_data if entry.key == "location"]
    location = str(entries[-1].value) if entries else ""
    try:
        file = (model.parent / location).resolve()
        # A download cache makes both the model and its data links into one store, so the model's real folder counts.
        folders = [folder for folder in (model.parent.resolve(), model.resolve().parent) if file.is_relative_to(folder)]
        if not folders or Path(location).is_absolute() or os.path.normpath(location).split(os.sep)[0] == os.pardir:  # noqa: PTH206
            raise ol.OploomError(
                f"the data of {tensor.name!r} is at {location!r}, outside the model's folder, which is not allowed"
            )
        if not file.is_file():
            raise ol.OploomError(f"the data of {tensor.name!r} is in {location!r}; put that file beside the model")
        entries[-1].value = file.name
        load_external_data_for_tensor(tensor, str(file.parent))
    except (onnx.checker.ValidationError, ValueError, OSError, RuntimeError) as error:
        raise ol.OploomError(f"cannot read the data of {tensor.name!r} from {location!r}: {error}") from None
    return Path(location).name


def write(model: onnx.ModelProto, path: Path, before: External) -> None:
    """Tensors that were external, and every large one if the model is too big, move out of `model` to a data file."""
    listed, external = list(tensors(model)), before.positions
    sizes = [len(tensor.raw_data) for tensor in listed]
    if sum(size for position, size in enumerate(sizes) if position not in external) > _LARGEST_FILE:
        external = {*external, *(position for position, size in enumerate(sizes) if size >= _SMALLEST_EXTERNAL)}
    if external:
        with path.with_name(location := before.file_for(path)).open("wb") as file:
            for position in sorted(external):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                set_external_data(listed[position], location, file.tell(), sizes[position])
                file.write(listed[position].raw_data)
                listed[position].ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
