"""A program as a picture, drawn by Graphviz."""

from collections.abc import Mapping
from typing import Any

from .._base import OploomError, printable
from .._ir import BlockDesc, owned_blocks
from .._tracing import ProgramDesc

_LONGEST_LABEL = 200


def svg(program: ProgramDesc) -> bytes:
    try:
        import graphviz
    except ImportError:
        raise OploomError("drawing needs the package graphviz, and Graphviz's program `dot`") from None
    font = {"fontname": "Helvetica", "fontsize": "10"}
    graph = graphviz.Digraph(node_attr={"shape": "box", "style": "filled", **font}, edge_attr=font, graph_attr=font)
    ends = {**program.outputs, **{f"new {name}": value for name, value in program.updates.items()}}
    _draw(graph, program.block, "n", ends, lambda text: graphviz.escape(_label(text)))
    try:
        return bytes(graph.pipe("svg"))
    except (graphviz.ExecutableNotFound, graphviz.CalledProcessError) as error:
        raise OploomError(f"Graphviz's program `dot` could not draw the program: {error}") from None


def _label(text: str) -> str:
    """Graphviz reads entities in every label, and cannot lay out a very wide node."""
    if len(text := printable(text)) > _LONGEST_LABEL:
        text = f"{text[: _LONGEST_LABEL // 2]}…{text[-_LONGEST_LABEL // 2 :]}"
    return text.replace("&", "&amp;")


def _draw(graph: Any, block: BlockDesc, prefix: str, ends: Mapping[str, str], escape: Any) -> None:
    """Nodes are numbered, so a user's names appear only in labels, escaped."""
    source = {name: f"{prefix}_a{position}" for position, name in enumerate(block.args)}

    def edge(name: str, to: str) -> None:
        graph.edge(source[name], to, label=escape(f" {block.spec(name)}"))

    for name, node in source.items():
        graph.node(
            node, escape(name), shape="ellipse", fillcolor="#fff2cc" if block.vars[name].persistable else "#dae8fc"
        )
    for position, op in enumerate(block.ops):
        node, backward = f"{prefix}_{position}", any(block.vars[name].gradient_of for name in op.output_vars)
        graph.node(node, escape(op.type), fillcolor="#f8cecc" if backward else "#f5f5f5")
        for name in op.input_vars:
            edge(name, node)
        source.update(dict.fromkeys(op.output_vars, node))
        for index, owned in enumerate(owned_blocks(op)):
            with graph.subgraph(name=f"cluster_{node}_{index}", graph_attr={"label": escape(op.type)}) as inner:
                _draw(inner, owned, f"{node}_{index}", {f"result {i}": r for i, r in enumerate(owned.results)}, escape)
            if owned.results:
                graph.edge(f"{node}_{index}_r0", node, style="dashed")
    for position, (label, name) in enumerate(ends.items()):
        graph.node(f"{prefix}_r{position}", escape(label), shape="ellipse", fillcolor="#d5e8d4")
        edge(name, f"{prefix}_r{position}")
