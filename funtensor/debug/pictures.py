"""The graph of a function as DOT, to look at, and as GraphML, for other tools."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from xml.etree import ElementTree

from funtensor.debug.graphs import Box, Graph, Node, named_program
from funtensor.storage.extras import extra

_COLOURS = {"input": "#e3f1df", "output": "#fdf0c9", "forward": "#e4eefa", "backward": "#fae5e1"}
_WIDTH = 44  # characters in a row of a label
_LISTED = 6  # inputs or outputs in one node


def _label(*rows: str) -> str:
    """Text for graphviz to quote, in which no backslash, entity or tag means anything."""
    return "\\n".join(row.replace("\\", "\\\\").replace("&", "&amp;") for row in rows if row) + " "


def _bundles(graph: Graph) -> dict[Node, list[Node]]:
    """For the first of some inputs or outputs that have the same neighbours, all of them."""
    neighbours: dict[Node, set[Node]] = defaultdict(set)
    for a, b in graph.edges:
        neighbours[a].add(b)
        neighbours[b].add(a)
    alike: dict[Any, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        joins = graph.by_line and node.kind in ("input", "output")
        alike[(node.kind, frozenset(neighbours[node])) if joins else node].append(node)
    return {nodes[0]: nodes for nodes in alike.values()}


def _rows(nodes: Sequence[Node]) -> list[str]:
    first = nodes[0]
    if first.kind not in ("input", "output"):
        return [*textwrap.wrap(first.title, _WIDTH), f"{first.type}   {first.place}".strip()]
    more = f"and {len(nodes) - _LISTED} more" * (len(nodes) > _LISTED)
    return [*[f"{node.title}: {node.type}" for node in nodes[:_LISTED]], more]


def draw(fun: Callable[..., Any], /, *args: Any, by: str | None = None, **kwargs: Any) -> Any:
    """The graph of `fun(*args, **kwargs)` as a `graphviz.Digraph`, which Jupyter shows inline.

    Named scopes, loops and branches are boxes, and the backward pass is red.

    Args:
        by: "operation" or "line": what a node stands for. Lines by default, unless it is small.
    """
    graphviz = extra("graphviz", "draw")
    graph = Graph(*named_program("debug.draw", fun, args, kwargs), by)
    bundles = _bundles(graph)
    names = {node: f"n{i}" for i, node in enumerate(bundles)}
    font = {"fontname": "Helvetica", "fontsize": "10"}
    picture = graphviz.Digraph(
        graph_attr=font | {"ranksep": "0.25", "nodesep": "0.2", "newrank": "true"},
        node_attr=font
        | {"shape": "box", "style": "rounded,filled", "height": "0.3", "color": "gray60"},
        edge_attr={"arrowsize": "0.6", "color": "gray30"},
    )

    def fill(parent: Any, nodes: Sequence[Node], depth: int) -> None:
        inner: dict[Box, list[Node]] = defaultdict(list)
        for node in nodes:
            if len(node.boxes) > depth:
                inner[node.boxes[depth]].append(node)
            else:
                label = _label(*_rows(bundles[node]))
                parent.node(names[node], label, fillcolor=_COLOURS[node.kind])
        for (title, _), members in inner.items():
            with parent.subgraph(name=f"cluster_{depth}_{names[members[0]]}") as box:
                box.attr(label=_label(title), labeljust="l", style="rounded", color="gray50")
                fill(box, members, depth + 1)

    fill(picture, list(bundles), 0)
    for (a, b), again in graph.edges.items():
        if a in names and b in names:
            style = {"style": "dashed", "constraint": "false"} if again else {}
            if a.kind in ("input", "forward") and b.kind == "backward":  # kept for the way back
                style = {"color": "gray80"}
            picture.edge(names[a], names[b], **style)
    return picture


def graphml(fun: Callable[..., Any], /, *args: Any, by: str = "operation", **kwargs: Any) -> str:
    """The graph that `draw` shows, as GraphML.

    Each node has a `kind`, `label`, `type`, `source`, `scope` and `operations`.
    """
    graph = Graph(*named_program("debug.graphml", fun, args, kwargs), by)
    root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    keys = "kind", "label", "type", "source", "scope", "operations"
    for key in keys:
        settings = {"id": key, "for": "node", "attr.name": key, "attr.type": "string"}
        ElementTree.SubElement(root, "key", settings)
    body = ElementTree.SubElement(root, "graph", edgedefault="directed")
    names = {node: f"n{i}" for i, node in enumerate(graph.nodes)}
    for node, name in names.items():
        element = ElementTree.SubElement(body, "node", id=name)
        scope = "/".join(title for title, _ in node.boxes)
        values = node.kind, node.title, node.type, node.place, scope, " ".join(node.operations)
        for key, value in zip(keys, values):
            ElementTree.SubElement(element, "data", key=key).text = value
    for a, b in graph.edges:
        ElementTree.SubElement(body, "edge", source=names[a], target=names[b])
    ElementTree.indent(root)
    return ElementTree.tostring(root).decode("ascii")
