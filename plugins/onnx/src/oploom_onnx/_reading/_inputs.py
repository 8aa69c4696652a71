"""The specs of a model's inputs."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable

import onnx

import oploom as ol

from ._tensors import as_dtype

_LONGEST_NAME = 40  # A size whose formula grows too long is taken to depend on the data.
_UNNAMED = re.compile(r"[\W\d_]*|none|null|unk|unknown|dynamic", re.IGNORECASE)


def input_specs(values: Iterable[onnx.ValueInfoProto]) -> dict[str, ol.Spec]:
    """Axes with one name have one size. A name such as `?` or `None` means nothing, so each such axis is its own."""
    names, taken, numbers = dict[object, str](), set[str](), Counter[str]()

    def symbol(key: object, text: str) -> str:
        if key not in names:
            stem = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")[:_LONGEST_NAME]
            stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"axis_{stem}"
            name = stem
            while name in taken:
                numbers[stem] += 1
                name = f"{stem}_{numbers[stem] + 1}"
            names[key] = name
            taken.add(name)
        return names[key]

    def size(value: onnx.ValueInfoProto, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        if _UNNAMED.fullmatch(text := str(dim.dim_param)):
            return symbol((value.name, axis), f"{value.name}_{axis}")
        return symbol(text, text)

    specs = {}
    for value in values:
        tensor = value.type.tensor_type
        if (kind := value.type.WhichOneof("value")) not in ("tensor_type", None):
            kind = str(kind).removesuffix("_type")
            raise ol.OploomError(f"the input {value.name!r} has the type {kind}, and a program takes only tensors")
        if not tensor.HasField("shape"):
            raise ol.OploomError(
                f"the input {value.name!r} has no declared rank. Give it one, as in "
                f"oploom_onnx.load(path, inputs={{{value.name!r}: 'float32[batch,64]'}})."
            )
        shape = [size(value, axis, dim) for axis, dim in enumerate(tensor.shape.dim)]
        specs[value.name] = ol.Spec(shape, as_dtype(tensor.elem_type))
    return specs
