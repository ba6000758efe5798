"""Finds the expensive operations that only one side of a `select` needs, if a whole row takes that side."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import SPECIAL_FUNCTIONS

_EXPENSIVE_OPS = frozenset({*SPECIAL_FUNCTIONS, "exp", "log", "log1p", "pow", "sin", "cos", "atan", "while"})

type Branch = tuple[Node, int]
"""A `select`, and the index of one of its two value arguments."""


def find_branches(nodes: Sequence[Node], roots: Collection[Node]) -> Mapping[Branch, Sequence[Node]]:
    """Return the `nodes` of one loop that each branch alone reads, in order. `roots` are always computed.

    A node in nested branches belongs to the innermost.
    """
    paths = _find_paths(nodes, roots, [x for x in nodes if x.op == "select" and x.args[0].op == "gather"])
    selects = {select for x in nodes if x.op in _EXPENSIVE_OPS for select, _ in paths[x]}
    paths = _find_paths(nodes, roots, selects)
    branches: defaultdict[Branch, list[Node]] = defaultdict(list)
    for node in nodes:
        if paths[node]:
            branches[paths[node][-1]].append(node)
    return dict(branches)


def _find_paths(
    nodes: Sequence[Node], roots: Collection[Node], selects: Collection[Node]
) -> dict[Node, tuple[Branch, ...]]:
    """Return the branches of `selects` that enclose every use of each of `nodes`, the outermost first."""
    paths: dict[Node, tuple[Branch, ...]] = dict.fromkeys(roots, ())
    select_set = set(selects)
    for node in reversed(nodes):
        outer_path = paths.setdefault(node, ())
        for index, arg in enumerate(node.args):
            path = (*outer_path, (node, index)) if index and node in select_set else outer_path
            pairs = zip(paths.get(arg, path), path, strict=False)
            paths[arg] = tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return paths
