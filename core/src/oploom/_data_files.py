"""Reading data files. Those that allow it are mapped into memory, so they may be larger than it is."""

import json
import math
import mmap
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ._errors import OploomError
from ._spec import Array

_SAFETENSORS_DTYPES = {"BOOL": "?"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "uif" for size in (1, 2, 4, 8) if (kind, size) != ("f", 1)
}
_NPY_FAULTS = (OSError, ValueError, EOFError, OverflowError, TokenError)


def read_data(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in a `.npz` or `.safetensors` file, or in a folder of `.npy` files, by name.

    Those of the last two are read-only maps of their files, which take memory only as they are read.
    """
    path = Path(path)
    if path.is_dir():
        return _read_folder(path)
    if not path.exists():
        raise OploomError(f"cannot open {path}: there is no such file or folder")
    if path.suffix.lower() == ".safetensors":
        return _read_safetensors(path)
    if path.suffix.lower() != ".npz":
        raise OploomError(
            f"cannot read {path}: data is .npz or .safetensors, or a folder of .npy files, "
            "with arrays named as the model's inputs"
        )
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: _unless_objects(archive.__getitem__, name) for name in archive}
    except (*_NPY_FAULTS, zipfile.BadZipFile, zlib.error) as error:
        raise OploomError(f"cannot read {path} as an archive of numeric arrays: {error}") from None


def _unless_objects(read: Callable[[str], Array], name: str) -> Array:
    """Python objects are never unpickled. Their stand-in is refused only if the model needs that array."""
    try:
        return read(name)
    except ValueError as error:
        if "allow_pickle" not in str(error) and "Python objects" not in str(error):
            raise
        return np.array(None)


def _read_folder(folder: Path) -> dict[str, Array]:
    arrays = {}
    for file in sorted(folder.glob("[!.]*.[nN][pP][yY]")):
        try:
            arrays[file.stem] = np.asarray(_unless_objects(lambda n: np.lib.format.open_memmap(n, "r"), str(file)))
        except _NPY_FAULTS as error:
            raise OploomError(f"cannot read {file}: it is truncated, damaged or not a .npy file ({error})") from None
    if not arrays:
        raise OploomError(f"the folder {folder} has no .npy files. Save each array as NAME.npy, named as its input.")
    return arrays


def _read_safetensors(path: Path) -> dict[str, Array]:
    import safetensors

    try:
        # The library checks the header against the file, but gives copies of the arrays, and not their places.
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header, mapped = json.loads(file.read(size)), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        header.pop("__metadata__", None)
        arrays = {}
        for name, entry in sorted(header.items()):
            if (dtype := _SAFETENSORS_DTYPES.get(entry["dtype"])) is None:
                raise OploomError(
                    f"cannot read {path}: {name!r} is {entry['dtype']}, which NumPy lacks; save it as F32"
                )
            start = 8 + size + entry["data_offsets"][0]
            arrays[name] = np.frombuffer(mapped, dtype, math.prod(entry["shape"]), start).reshape(entry["shape"])
    except (safetensors.SafetensorError, OSError, ValueError) as error:
        raise OploomError(f"cannot read {path}: it is truncated, damaged or not a safetensors file ({error})") from None
    return arrays
