"""Partial derivatives of any order of a scalar graph, evaluated element by element in NumPy."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from mixlang.codegen.from_pytensor import Translator, Variable
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.autodiff import PARTIALS
from mixlang.codegen.graph.nodes import Node, apply_op
from mixlang.codegen.graph.operations import LOGICAL_OPS
from mixlang.codegen.graph.simplify import simplify_graph
from mixlang.codegen.graph.tensors import Tensor
from mixlang.codegen.interpreter import build_interpreter
from mixlang.common.arrays import Floats

_ZERO = graph.make_constant(0.0)


class ElementwisePartials:
    """Differentiates the log density `output` with respect to its scalar `inputs`, in forward mode."""

    def __init__(self, inputs: Sequence[Variable], output: Variable) -> None:
        self._sources = [Node("input", ()) for _ in inputs]
        tensors = {variable: Tensor(node, ()) for variable, node in zip(inputs, self._sources, strict=True)}
        self._output = Translator(tensors).get_checked_density(output)
        self._tangents: defaultdict[int, dict[Node, Node]] = defaultdict(dict)
        self._graphs: dict[tuple[tuple[int, ...], ...], list[Node]] = {}

    def build_function(
        self, orders: Sequence[Sequence[int]], bound: Sequence[Floats] = ()
    ) -> Callable[..., list[Floats]]:
        """Return a function from one array per input to one derivative per element of `orders`.

        An element lists input indices: `()` is the value and `(0, 0)` the second derivative for input 0.
        `bound` has the arrays of the last inputs, which the function then does not take.
        """
        if (key := tuple(map(tuple, orders))) not in self._graphs:
            derivatives = [reduce(self._differentiate, order, self._output) for order in orders]
            self._graphs[key] = simplify_graph(derivatives, vectorize=False)
        free_count = len(self._sources) - len(bound)
        values = dict(zip(self._sources[free_count:], bound, strict=True))
        return build_interpreter(self._sources[:free_count], self._graphs[key], values)

    def _differentiate(self, output: Node, input_index: int) -> Node:
        tangents = self._tangents[input_index]
        tangents[self._sources[input_index]] = graph.make_constant(1.0)
        for node in graph.sort_topologically([output]):
            if node not in tangents:
                tangents[node] = _push_forward(node, [tangents[arg] for arg in node.args])
        return tangents[output]


def _push_forward(node: Node, tangents: Sequence[Node]) -> Node:
    """Return the tangent of `node`, given the `tangents` of its arguments."""
    if node.op in LOGICAL_OPS or node.op == "floor" or all(tangent is _ZERO for tangent in tangents):
        return _ZERO
    if node.op == "select":
        return apply_op("select", node.args[0], *tangents[1:])
    pairs = zip(tangents, PARTIALS[node.op](node, *node.args), strict=True)
    return reduce(Node.__add__, [tangent * partial for tangent, partial in pairs if tangent is not _ZERO])
