"""Evaluation of a PyTensor log density on traced arrays."""

from collections.abc import Mapping

from mixlang.codegen.from_pytensor import Translator, Variable
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.graph.operations import NUMPY_FUNCTIONS, UnsupportedOperationError
from mixlang.codegen.graph.tensors import Tensor
from mixlang.codegen.rowwise.tracing import Array, TracedArray, to_node


def trace_density(logp: Variable, values: Mapping[Variable, Array]) -> TracedArray:
    """Return `logp` at the `values` of its scalar inputs. It is -inf where a parameter check fails."""
    inputs = {variable: Tensor(Node("input", ()), ()) for variable in values}
    output = Translator(inputs).get_checked_density(logp)
    nodes = {inputs[variable].node: to_node(value) for variable, value in values.items()}
    for node in graph.sort_topologically([output]):
        if node.op in NUMPY_FUNCTIONS:
            nodes[node] = graph.apply_op(node.op, *(nodes[arg] for arg in node.args))
        elif node.op == "constant" and not node.shape:
            nodes[node] = node
        elif node not in nodes:
            raise UnsupportedOperationError(f"{node.op} in an elementwise graph")
    return TracedArray(nodes[output])
