"""Noting where a gradient is not that of the nodes which compute the values, so that an importer need not guess."""

from collections.abc import Hashable, Iterable, Sequence

import oploom as ol
from oploom.dtypes import is_float
from oploom.internal import alone, every_op, expansion

from .._notes import Gradient
from ._graph import Graph
from ._table import converter_for

# What these write as `grad=` is the true derivative, so their nodes have it too.
_EXACT_FAMILIES = ("core", "math", "activations", "nn", "recurrent", "onnx")
_REFUSING = ("core.no_gradient", "core.unknown_gradient")
_NOTED = ("core.stop_gradient", *_REFUSING)
_STOP = Gradient()


def with_notes(
    graph: Graph, op: ol.OpDesc, block: ol.BlockDesc, inputs: Sequence[str], outputs: list[str]
) -> list[str]:
    """The op's outputs, behind a node with a note where they need one."""
    given = list(zip(map(block.spec, op.input_vars), inputs, strict=True))
    sources = tuple(name for spec, name in given if is_float(spec) and name not in graph.shared.constants)
    if not sources:
        return outputs
    note: Gradient | None
    if op.type == "nn.embedding" and (index := op.attrs["padding_index"]) is not None:
        row = index + given[1][0].shape[0] * (index < 0)
        unknown = Gradient("the padding row of an embedding with a dynamic number of rows was not saved", sources)
        note = Gradient(sources=(inputs[0],), padding=row) if isinstance(row, int) else unknown
    elif op.type in _NOTED:
        note = Gradient(op.attrs.get("reason"), sources * (op.type in _REFUSING))
    elif _is_foreign(op):
        slots = {slot: [str(block.spec(name)) for name in held] for slot, held in op.inputs.items()}
        if (key := op.replace(inputs=slots, outputs={})) not in graph.shared.gradients:
            graph.shared.gradients[key] = _note(op, block)
        note = graph.shared.gradients[key]
        note = note._replace(sources=sources) if note and note.refusal else note
    else:
        note = None
    notes = (_STOP if block.vars[name].stop_gradient else note for name in op.output_vars)
    return [
        graph.add_note(output, note) if note and is_float(block.spec(name)) else output
        for name, output, note in zip(op.output_vars, outputs, notes, strict=True)
    ]


def _is_foreign(op: ol.OpDesc) -> bool:
    return op.type.partition(".")[0] not in _EXACT_FAMILIES or op.type == "core.with_gradient"


def _note(op: ol.OpDesc, block: ol.BlockDesc) -> Gradient | None:
    """For an op from a script or from another package. It needs none if its gradient is derived from its expansion."""
    refusal = Gradient(
        f"the gradient of {op.type} was not saved with this model, as ONNX has only its values. "
        "Train the program that it was exported from, or keep that as a .oploom file."
    )
    formulas = dict[Hashable, int]()
    try:
        body = expansion(block, op) if ol.op(op.type).expansion else None
        values, derived = (None, None) if body is None else _formulas(body.clone(), formulas)
        own = _formulas(alone(block, op), formulas, values)[1]
    except ol.OploomError:
        return refusal
    if not any(own):
        return _STOP
    if own != derived or body is None:
        return refusal
    return refusal if converter_for(op.type) and _needs_notes(body) else None


def _needs_notes(block: ol.BlockDesc) -> bool:
    return any(op.type in _NOTED or _is_foreign(op) for op in every_op(block))


def _formulas(
    block: ol.BlockDesc, table: dict[Hashable, int], results: Sequence[int] | None = None
) -> tuple[list[int], list[int]]:
    """Numbers for a block's results and for its arguments' gradients, which are equal only for equal formulas.

    A gradient of zero is 0. `results` has the numbers to take for the results, in place of their own.
    """

    def floats(names: Iterable[str]) -> list[str]:
        return [name for name in names if is_float(block.spec(name))]

    def number(*key: Hashable) -> int:
        return table.setdefault(key, len(table) + 1)

    sources, targets, gradients = floats(block.args), floats(block.results), {}
    if targets:
        seeds = [ol.Var(block, block.add_arg(block.spec(name))) for name in targets]
        gradients = ol.append_backward([ol.Var(block, name) for name in targets], sources, seeds=seeds)
    numbers = {name: number(position) for position, name in enumerate(block.args)}
    numbers |= dict(zip(block.results, results or (), strict=False))
    for op in block.ops:
        slots = {slot: [str(numbers[name]) for name in held] for slot, held in op.inputs.items()}
        attrs = {key: str(value) if isinstance(value, ol.BlockDesc) else value for key, value in op.attrs.items()}
        for position, name in enumerate(op.output_vars):
            copied = op.type == "core.identity" and numbers[op.input_vars[0]]
            numbers.setdefault(name, copied or number(op.replace(inputs=slots, outputs={}, attrs=attrs), position))
    found = [numbers[gradients[name].name] if name in gradients else 0 for name in sources]
    return [numbers[name] for name in block.results], found
