"""From a parsed ProgramDesc and its weights to an oploom program."""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import oploom as ol
import oploom_math as xp
from oploom.dtypes import DType, is_narrow
from oploom.internal import rename
from oploom_math.folding import Folder
from oploom_nn.importing import choose_parameters

from . import _arithmetic, _layers, _layout, _proto, _recurrent, _resize, _squeezing  # noqa: F401 - they fill the table
from ._node import CONVERTERS, Node, Values

# Paddle's own names for a layer's buffers and for the other tensors that it captures.
_BUFFER_NAMES = ("eager_tmp_", "generated_tensor_", "_generated_var_", "dygraph_tmp_")
_WIDE = "@float32"
_BAD_OP = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RecursionError)


def imported(message: Any, weights: Mapping[str, ol.Array]) -> ol.ProgramDesc:
    _check_supported(message)
    _check_blocks(message)
    program = _converted(message, weights, None)
    if halves := {name: var.spec.dtype for name, var in program.block.vars.items() if is_narrow(var.spec)}:
        program = _converted(message, weights, halves)
    needed = program.block.prune(program.outputs.values()).vars
    rounded = (name for name in halves if name + _WIDE in needed)
    program.block = program.block.prune([*program.outputs.values(), *rounded])
    program.block.results = []
    buffers = (name for name in weights if name.startswith(_BUFFER_NAMES))
    choose_parameters(program, dict.fromkeys(buffers, (False, "Paddle gives such a name to a buffer")))
    return program


def _converted(message: Any, weights: Mapping[str, ol.Array], halves: Mapping[str, DType] | None) -> ol.ProgramDesc:
    """Given the dtypes of its narrow values, it computes in float32 between ops, so that nothing overflows there."""
    program, main = ol.ProgramDesc(), message.blocks[0]
    declared = {var.name: var.type.dense.tensor for var in main.vars if var.type.kind == _proto.DENSE_TENSOR}
    values: Values = {}
    for index, name in enumerate(_ends(main, "feed")):
        if name not in declared:
            raise ol.OploomError(f"the input {name!r} is not declared as a dense tensor")
        shape = [_symbol(index, axis) if size < 0 else size for axis, size in enumerate(declared[name].dims)]
        values[name] = program.add_input(name, ol.Spec(shape, _proto.dtype_of(declared[name].dtype)))
    values |= {name: program.add_state(name, array) for name, array in weights.items()}
    folder = Folder()
    for name, array in program.state.items():
        folder.assume(values[name], array)
    with program.edit():
        values = _run_block(message, folder, halves is not None, -1, 0, values)
        wide = {name: var for name, var in values.items() if name in (halves or ()) and not is_narrow(var)}
        values |= {name + _WIDE: var for name, var in wide.items()}
        values |= {name: xp.astype(var, halves[name]) for name, var in wide.items() if halves}
    if not (fetched := _ends(main, "fetch")):
        raise ol.OploomError("it has no fetch op, so it is not an inference model; export it with paddle.jit.save")
    if missing := [name for name in fetched if name not in values]:
        raise ol.OploomError(f"no op computes the output {missing[0]!r} in inference")
    names = _give_names(program.block, values)
    program.outputs = {name: names[name] for name in fetched}
    return program


def _symbol(input: int, axis: int) -> str:
    """The file does not say which dynamic sizes are equal, so each has its own name."""
    return (f"size{axis}" if axis else "batch") + (f"_{input}" if input else "")


def _check_supported(message: Any) -> None:
    counts = Counter(op.type for block in message.blocks for op in block.ops)
    if unknown := sorted(counts.keys() - CONVERTERS.keys() - {"feed", "fetch"}):
        listed = ", ".join(f"{kind!r}" + f" ({counts[kind]} times)" * (counts[kind] > 1) for kind in unknown)
        raise ol.OploomError(
            f"these Paddle ops are not supported: {listed}. Convert the model with paddle2onnx instead."
        )


def _check_blocks(message: Any) -> None:
    """Blocks that each ran the next one twice would stand for any number of ops."""
    attrs = (attr for block in message.blocks for op in block.ops for attr in op.attrs if attr.name == "sub_block")
    owned = list(map(_proto.attr_value, attrs))
    if not all(isinstance(index, int) for index in owned):
        raise ol.OploomError("an op's sub_block is not the number of a block, so it is damaged")
    for index, count in Counter(owned).items():
        if count > 1:
            raise ol.OploomError(f"{count} ops own the block {index}, so it is damaged")


def _ends(block: Any, kind: str) -> list[str]:
    """The names that are fed or fetched, in the order of their columns."""
    ops = [op for op in block.ops if op.type == kind]
    ops.sort(key=lambda op: [attr.int for attr in op.attrs if attr.name == "col"])
    return [name for op in ops for slot in (op.outputs if kind == "feed" else op.inputs) for name in slot.vars]


def _run_block(message: Any, folder: Folder, wide: bool, parent: int, index: int, outer: Values) -> Values:
    """Add a block's ops to the current trace. Paddle may assign a name again, so this returns each one's last value."""
    if not parent < index < len(message.blocks):
        raise ol.OploomError(f"there is no block {index} inside block {parent}")
    block, values = message.blocks[index], dict(outer)
    vectors = {var.name for var in block.vars if list(var.type.dense.tensor.dims) == [1]}
    for position, op in enumerate(block.ops):
        if op.type in ("feed", "fetch"):
            continue
        later = itertools.islice(block.ops, position + 1, None)
        node = Node(op, values, folder, functools.partial(_run_block, message, folder, wide, index), later, wide)
        try:
            results = CONVERTERS[op.type](node)
            for slot, held in ({"Out": results} if isinstance(results, ol.Var) else results).items():
                if names := node.names(slot, output=True):
                    for name, var in zip(names, [held] if isinstance(held, ol.Var) else held, strict=True):
                        # Before Paddle 2.5 there was no rank 0, and a scalar had the shape [1].
                        values[name] = xp.reshape(var, (1,)) if name in vectors and not var.ndim else var
        except (ol.OploomError, *_BAD_OP) as error:
            cause = error if isinstance(error, ol.OploomError) else f"it is malformed ({type(error).__name__}: {error})"
            made = next((f", which computes {name!r}" for slot in op.outputs for name in slot.vars), "")
            raise ol.OploomError(f"op {position}, {op.type}{made}: {cause}") from None
    return values


def _give_names(block: ol.BlockDesc, values: Values) -> dict[str, str]:
    """Give the variables Paddle's names where those are free. Returns the variable behind each such name."""
    new: dict[str, str] = {}
    for name, var in values.items():
        if not name or name in block.vars:
            continue
        if var.name in new or var.name in block.args:
            block.append(ol.OpDesc("core.identity", {"x": var.name}, {"out": name}))
            new[name] = name
        else:
            new[var.name] = name
    rename(block, new)
    return {name: name if name in new else new.get(var.name, var.name) for name, var in values.items()}
