"""Reading a .pdmodel with its .pdiparams, and writing the two back."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import oploom as ol
from oploom.internal import pieces

from . import _proto, _weights
from ._importer import imported

_PROGRAM, _WEIGHTS = ".pdmodel", ".pdiparams"


@dataclass(frozen=True, repr=False)
class Original:
    """What the two files held, and the outputs of the program that was made from them."""

    program: bytes
    weights: dict[str, _weights.Record]
    outputs: dict[str, str]


def load(path: Path) -> ol.ProgramDesc:
    program_path, weights_path = _pair(path)
    if not program_path.exists() and path.with_suffix(".json").is_file():
        load_json(path.with_suffix(".json"))
    with _reading(program_path):
        text = program_path.read_bytes()
        _refuse_json(text)
        message = _proto.parse("Program", text)
        if not message.blocks or not message.blocks[0].ops:
            raise ol.OploomError("it holds no program: it is empty, or not a file of Paddle's")
    records = {}
    if declared := _persistable(message):
        with _reading(weights_path), weights_path.open("rb") as file:
            records = _weights.records(file, declared)
    with _reading(program_path):
        program = imported(message, {name: record.array for name, record in records.items()})
    program.source = Original(text, records, dict(program.outputs))
    return program


def save(program: ol.ProgramDesc, path: Path) -> None:
    if not isinstance(original := program.source, Original) or program.outputs != original.outputs:
        raise ol.OploomError(
            f"cannot write {path.name}: only a model that was loaded from Paddle's files, with its outputs unchanged, "
            "can be written as them. Save this one in another format, or put its weights into the original with "
            "`save(load(original), path, program.state)`."
        )
    program_path, weights_path = _pair(path)
    program_path.write_bytes(original.program)
    if original.weights or path == weights_path:
        with weights_path.open("wb") as file:
            for name, (header, array) in original.weights.items():
                file.write(header)
                file.writelines(pieces(program.state.get(name, array)))


def load_json(path: Path) -> NoReturn:
    with _reading(path):
        _refuse_json(path.read_bytes())
        raise ol.OploomError("it is not a model of an installed format")


def save_json(program: ol.ProgramDesc, path: Path) -> NoReturn:
    raise ol.OploomError(f"cannot write {path.name}: Paddle 3's JSON format is not supported; use {_PROGRAM}")


def _refuse_json(text: bytes) -> None:
    if text.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{") and b'"base_code"' in text:
        raise ol.OploomError(
            f"it is one of Paddle 3's JSON programs, and only the earlier {_PROGRAM} format is read. "
            "Convert it with paddle2onnx, or export it again with Paddle 2.6 or with FLAGS_enable_pir_api=0 set."
        )


def _pair(path: Path) -> tuple[Path, Path]:
    """The other file's suffix is in the same case, unless there is only one in the other case."""

    def partner(suffix: str) -> Path:
        if path.suffix.lower() == suffix:
            return path
        same = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
        other = same.with_suffix(same.suffix.swapcase())
        return other if other.exists() and not same.exists() else same

    return partner(_PROGRAM), partner(_WEIGHTS)


def _persistable(message: Any) -> dict[str, Any]:
    variables = (var for block in message.blocks for var in block.vars)
    return {v.name: v.type.dense.tensor for v in variables if v.persistable and v.type.kind == _proto.DENSE_TENSOR}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ol.OploomError(
            f"cannot open {path}: there is no such file. A Paddle model is a {_PROGRAM} and a {_WEIGHTS} of one name."
        ) from None
    except OSError as error:
        raise ol.OploomError(f"cannot read {path}: {error.strerror}") from None
    except (ol.OploomError, ValueError, EOFError) as error:
        raise ol.OploomError(f"cannot load {path}: {error}") from None
