"""What an export notes for oploom alone, in text that other readers of ONNX pass over."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

_STATE, _GRADIENT = "oploom.state", "oploom.gradient "


class Gradient(NamedTuple):
    """The note on an Identity node. No gradient passes it, or with `padding`, none where the one source equals that.

    With a `refusal`, it is an error to differentiate the node's output with respect to any of the `sources`.
    """

    refusal: str | None = None
    sources: tuple[str, ...] = ()
    padding: int | None = None

    def __str__(self) -> str:
        return _GRADIENT + json.dumps(self._asdict())


def noted_gradient(node: onnx.NodeProto) -> Gradient | None:
    if node.op_type != "Identity" or len(node.input) != 1 or not str(node.doc_string).startswith(_GRADIENT):
        return None
    match _parsed(node.doc_string.removeprefix(_GRADIENT)):
        case {"refusal": str() | None as refusal, "sources": list(sources), "padding": int() | None as padding}:
            return Gradient(refusal, tuple(map(str, sources)), padding)
    return Gradient(f"the note on the gradient of the node {node.name!r} is damaged; export the model again")


def note_state(model: onnx.ModelProto, verdicts: Mapping[str, tuple[bool, str]]) -> None:
    """Record for each tensor whether it is trained, and why."""
    if verdicts:
        model.metadata_props.add(key=_STATE, value=json.dumps(verdicts))


def noted_state(model: onnx.ModelProto) -> dict[str, tuple[bool, str]]:
    verdicts = {}
    for name, verdict in _parsed(next((e.value for e in model.metadata_props if e.key == _STATE), "")).items():
        match verdict:
            case [bool(trained), str(reason)]:
                verdicts[name] = trained, reason
    return verdicts


def _parsed(text: str) -> dict[str, Any]:
    """A note that some tool has mangled must not keep the model from loading."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
