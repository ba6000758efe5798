"""Evaluation of graphs with NumPy, for work that is not repeated enough to justify compilation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mixlang.codegen import fallback
from mixlang.codegen.from_pytensor import Translator, Variable
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import NUMPY_FUNCTIONS, UnsupportedOperationError
from mixlang.codegen.graph.simplify import simplify_graph
from mixlang.codegen.graph.tensors import Tensor
from mixlang.common.arrays import Floats


def build_elementwise_function(inputs: Sequence[Variable], output: Variable) -> Callable[..., Floats]:
    """Return a function that evaluates `output`, a log density of the scalar `inputs`, on broadcast arrays.

    An element is -inf where a parameter check fails.
    """
    input_nodes = [Node("input", ()) for _ in inputs]
    translator = Translator({x: Tensor(node, ()) for x, node in zip(inputs, input_nodes, strict=True)})
    try:
        results = simplify_graph([translator.get_checked_density(output)], vectorize=False)
        interpreter = build_interpreter(input_nodes, results)
    except UnsupportedOperationError as error:
        fallback.warn_fallback(error)
        return fallback.link_elementwise(inputs, output)
    return lambda *arrays: interpreter(*arrays)[0]


def build_interpreter(
    inputs: Sequence[Node], outputs: Sequence[Node], bound: Mapping[Node, Floats] | None = None
) -> Callable[..., list[Floats]]:
    """Return a function from an array for each of the scalar `inputs` to an array for each of `outputs`.

    `bound` has the values of any other inputs. What depends on these alone is computed once, and an output
    need not be broadcast to their shape.
    """
    nodes = [node for node in graph.sort_topologically(outputs) if node.op != "input"]
    numeric = {arg for node in nodes for arg in node.args[node.op == "select" :]}.union(outputs)
    known: dict[Node, Any] = dict(bound or {})
    aliases: dict[Node, Node] = {}
    steps = []
    for node in nodes:
        args = [aliases.get(arg, arg) for arg in node.args]
        if node.op == "constant":
            known[node] = node.value
        elif node.op not in NUMPY_FUNCTIONS:
            raise UnsupportedOperationError(f"{node.op} in an elementwise graph")
        elif all(arg in known for arg in args):
            with np.errstate(all="ignore"):
                known[node] = NUMPY_FUNCTIONS[node.op](*(known[arg] for arg in args))
        elif node.op == "select" and args[0] in known and np.all(known[args[0]]):
            aliases[node] = args[1]
        else:
            function = None if node in numeric else _BOOLEAN_FUNCTIONS.get(node.op)
            steps.append((node, function or _INTERPRETED_FUNCTIONS[node.op], args))
    results = [aliases.get(output, output) for output in outputs]
    last_users = {arg: node for node, _, args in steps for arg in args if arg not in results}
    dead_args = [[arg for arg in set(args) if last_users.get(arg) is node] for node, _, args in steps]

    def evaluate_arrays(*arrays: Floats | float) -> list[Floats]:
        values = known | dict(zip(inputs, arrays, strict=True))
        get_value = values.__getitem__
        with np.errstate(all="ignore"):
            for (node, function, args), dead in zip(steps, dead_args, strict=True):
                values[node] = function(*map(get_value, args))
                for arg in dead:
                    del values[arg]
        return [np.asarray(values[result], float) for result in results]

    return evaluate_arrays


def evaluate_tensors(outputs: Sequence[Variable], inputs: Mapping[Variable, Floats]) -> list[Floats]:
    """Return the values of `outputs`, given the values of `inputs`. Parameter checks are not applied."""
    translator = Translator(inputs)
    return [np.asarray(translator.get_value(output), float) for output in outputs]


def _select_values(condition: Any, if_true: Any, if_false: Any) -> Any:
    if getattr(condition, "size", 1) < getattr(if_true, "size", 1) and np.all(condition):
        shape = np.broadcast_shapes(*map(np.shape, (condition, if_true, if_false)))
        if shape == np.shape(if_true):
            return if_true  # parameter checks nearly always hold, and then need no pass over the array
    return np.where(condition, if_true, if_false)


_INTERPRETED_FUNCTIONS: Mapping[str, Callable[..., Any]] = {**NUMPY_FUNCTIONS, "select": _select_values}
# For a comparison that is only the condition of a `select`, and so need not be 0.0 or 1.0.
_BOOLEAN_FUNCTIONS: Mapping[str, Callable[..., Any]] = {"lt": np.less, "le": np.less_equal, "eq": np.equal}
