"""Print docs/op-reference.md from the registry: `python docs/make_reference.py > docs/op-reference.md`."""

import inspect

from oploom import testing

PLUGINS = ["core", "math", "activations", "recurrent", "nn", "train", "snake", "ctc", "ssm"]
INTRODUCTION = """# Op reference

Generated from the registry by `docs/make_reference.py`. These are the ops as programs hold them: inputs, then
attributes, then outputs, with `*` for a list. Some are reached through a Python function with a friendlier signature,
such as `reshape(x, shape)`. `oploom ops NAME` adds the attributes' types, the gradient and the kernels. `oploom ops`
also lists those of the extras `onnx` and `mpi`."""


def row(op):
    schema = op.schema
    inputs = ["*" * slot.many + slot.name + "=None" * slot.optional for slot in schema.inputs]
    attrs = [name if attr.default is attr.empty else f"{name}={attr.default!r}" for name, attr in schema.attrs.items()]
    outputs = ", ".join("*" * slot.many + slot.name for slot in schema.outputs)
    parameters = "; ".join(", ".join(part) for part in (inputs, attrs) if part)
    description = " ".join(inspect.getdoc(op).split()).replace("|", "\\|")
    return f"| `{op.name}({parameters}) -> ({outputs})` | {description} |"


print(INTRODUCTION)
for plugin in PLUGINS:
    print(f"\n## {plugin}\n\n| Op | Description |\n|---|---|")
    print(*map(row, sorted(testing.ops_of(plugin), key=lambda op: op.name)), sep="\n")
