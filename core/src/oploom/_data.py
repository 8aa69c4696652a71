"""Data files: arrays by name, cast to what a model declares."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ._errors import OploomError
from ._files import read_safetensors
from ._spec import Array, Spec, as_array


def read_arrays(path: Path) -> dict[str, Array]:
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        return read_safetensors(path, "a safetensors file")[0]
    if suffix != ".npz":
        raise OploomError(f"cannot read {path}: data is .npz or .safetensors, with arrays named as the model's inputs")
    try:
        with np.lib.npyio.NpzFile(path) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise OploomError(f"cannot read {path} as an archive of numeric arrays: {error}") from None


def feed_for(inputs: Mapping[str, Spec], arrays: Mapping[str, Array], source: Path) -> dict[str, Array]:
    """The arrays that a model takes, in its dtypes. Others are ignored; a lone array fills a lone input."""
    if len(inputs) == 1 and list(arrays) == ["arr_0"]:
        arrays = dict(zip(inputs, arrays.values(), strict=True))
    if missing := [name for name in inputs if name not in arrays]:
        raise OploomError(
            f"{source} lacks the array {', '.join(map(repr, missing))}; it has: {', '.join(arrays) or 'none'}. "
            f"Name the arrays as the model's inputs, as in np.savez(path, {missing[0]}=...)."
        )
    return {name: _cast(name, arrays[name], spec, source) for name, spec in inputs.items()}


def _cast(name: str, value: Array, spec: Spec, source: Path) -> Array:
    try:
        array = as_array(value)
    except OploomError as error:
        raise OploomError(f"cannot use {name!r} in {source}: {error}") from None
    with np.errstate(all="ignore"):
        cast = array.astype(spec.dtype, copy=False)
    lost = np.isinf(cast) & np.isfinite(array) if spec.dtype.kind == "f" else cast != array
    if lost.any():
        raise OploomError(f"{name!r} in {source} holds {array[lost][0]}, which does not fit the model's {spec.dtype}")
    return cast
