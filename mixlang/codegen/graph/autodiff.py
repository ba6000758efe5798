"""Reverse-mode differentiation.

Unlike PyTensor's, it takes milliseconds, and the branch that a `select` does not take contributes exactly
zero, even where the derivative of that branch is not finite.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce

import numpy as np

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph import tensors
from mixlang.codegen.graph.nodes import Node, Operand, apply_op
from mixlang.codegen.graph.operations import LOGICAL_OPS
from mixlang.codegen.graph.tensors import Tensor
from mixlang.common.arrays import Ints

_TWO_OVER_SQRT_PI = 2 / math.sqrt(math.pi)


def _compute_normal_pdf(x: Node) -> Node:
    return apply_op("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))


def _compute_gamma_pdf(a: Node, x: Node) -> Node:
    return apply_op("exp", (a - 1.0) * apply_op("log", x) - x - apply_op("gammaln", a))


def _compute_beta_pdf(a: Node, b: Node, x: Node) -> Node:
    log_kernel = (a - 1.0) * apply_op("log", x) + (b - 1.0) * apply_op("log1p", -x)
    return apply_op("exp", log_kernel - apply_op("betaln", a, b))


def _differentiate_numerically(node: Node, index: int) -> Node:
    """Return the central difference of `node` in argument `index`, for derivatives with no closed form."""
    step = node.args[index] * 1e-5
    upper, lower = (
        apply_op(node.op, *node.args[:index], node.args[index] + delta, *node.args[index + 1 :])
        for delta in (step, -step)
    )
    return (upper - lower) / (step * 2.0)


# Each rule returns the partial derivatives, given the result `y` and the arguments.
PARTIALS: Mapping[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (1.0, 1.0),
    "sub": lambda y, a, b: (1.0, -1.0),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (1.0 / b, -y * (1.0 / b)),
    "neg": lambda y, a: (-1.0,),
    "pow": lambda y, a, b: (
        b * apply_op("pow", a, b - 1.0),
        apply_op("select", apply_op("eq", a, 0.0), 0.0, y * apply_op("log", a)),
    ),
    "abs": lambda y, a: (apply_op("select", apply_op("lt", a, 0.0), -1.0, 1.0),),
    "sqrt": lambda y, a: (0.5 / y,),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (apply_op("exp", a),),
    "log": lambda y, a: (1.0 / a,),
    "log1p": lambda y, a: (1.0 / (a + 1.0),),
    "sin": lambda y, a: (apply_op("cos", a),),
    "cos": lambda y, a: (-apply_op("sin", a),),
    "atan": lambda y, a: (1.0 / (a * a + 1.0),),
    "tanh": lambda y, a: (1.0 - y * y,),
    "sigmoid": lambda y, a: (y * apply_op("sigmoid", -a),),
    "softplus": lambda y, a: (apply_op("sigmoid", a),),
    "gammaln": lambda y, a: (apply_op("psi", a),),
    "betaln": lambda y, a, b: tuple(apply_op("psi", x) - apply_op("psi", a + b) for x in (a, b)),
    "psi": lambda y, a: (_differentiate_numerically(y, 0),),
    "erf": lambda y, a: (apply_op("exp", -(a * a)) * _TWO_OVER_SQRT_PI,),
    "erfc": lambda y, a: (apply_op("exp", -(a * a)) * -_TWO_OVER_SQRT_PI,),
    "erfcx": lambda y, a: (a * y * 2.0 - _TWO_OVER_SQRT_PI,),
    "erfinv": lambda y, a: (apply_op("exp", y * y) / _TWO_OVER_SQRT_PI,),
    "erfcinv": lambda y, a: (apply_op("exp", y * y) / -_TWO_OVER_SQRT_PI,),
    "ndtr": lambda y, a: (_compute_normal_pdf(a),),
    "ndtri": lambda y, a: (1.0 / _compute_normal_pdf(y),),
    "log_ndtr": lambda y, a: (apply_op("exp", a * a * -0.5 - y) * (1 / math.sqrt(2 * math.pi)),),
    "owens_t": lambda y, h, a: (
        _compute_normal_pdf(h) * apply_op("erf", a * h * math.sqrt(0.5)) * -0.5,
        _compute_normal_pdf(h) * _compute_normal_pdf(a * h) / (a * a + 1.0),
    ),
    "gammainc": lambda y, a, x: (_differentiate_numerically(y, 0), _compute_gamma_pdf(a, x)),
    "gammaincc": lambda y, a, x: (_differentiate_numerically(y, 0), -_compute_gamma_pdf(a, x)),
    "betainc": lambda y, a, b, x: (
        _differentiate_numerically(y, 0),
        _differentiate_numerically(y, 1),
        _compute_beta_pdf(a, b, x),
    ),
}


@dataclass
class _Adjoint:
    """The contributions to one node's adjoint. Each is zero where its condition, if any, is false."""

    by_condition: dict[Node | None, Node] = field(default_factory=dict)
    scatter_parts: list[tuple[Node, Ints]] = field(default_factory=list)

    def add(self, value: Node, condition: Node | None = None) -> None:
        """Add `value` where `condition` holds."""
        previous = self.by_condition.get(condition)
        self.by_condition[condition] = value if previous is None else previous + value

    def resolve(self, node: Node) -> tuple[Node, Node | None]:
        """Return the adjoint of `node` and its condition, to be applied after any non-finite product."""
        if self.scatter_parts:
            self.add(graph.make_scatter(self.scatter_parts, node.shape))
        if len(self.by_condition) == 1:
            ((condition, value),) = self.by_condition.items()
            return value, condition
        terms = (_apply_mask(value, condition) for condition, value in self.by_condition.items())
        total = sum(terms, graph.make_constant(0.0))
        if None in self.by_condition:
            return total, None
        return total, reduce(partial(apply_op, "or"), filter(None, self.by_condition))


def _apply_mask(value: Node, condition: Node | None) -> Node:
    return value if condition is None else apply_op("select", condition, value, 0.0)


def compute_gradient(output: Node, source: Node) -> Node:
    """Return the gradient of the scalar `output` with respect to the input node `source`."""
    adjoints: defaultdict[Node, _Adjoint] = defaultdict(_Adjoint)
    adjoints[output].add(graph.make_constant(1.0))
    for node in reversed(graph.sort_topologically([output])):
        if node not in adjoints or node.op in LOGICAL_OPS or node.op in ("constant", "floor", "call"):
            continue
        adjoint, condition = adjoints.pop(node).resolve(node)
        if node is source:
            return _apply_mask(adjoint, condition)
        if node.op == "gather":
            _backpropagate_gather(node, adjoint, condition, adjoints[node.args[0]])
            continue
        for arg, arg_adjoint, arg_condition in _backpropagate_node(node, adjoint, condition):
            adjoints[arg].add(arg_adjoint, arg_condition)
    return graph.make_constant(0.0, source.shape)


def _backpropagate_gather(node: Node, adjoint: Node, condition: Node | None, target: _Adjoint) -> None:
    masked_adjoint = _apply_mask(adjoint, condition)
    if condition is not None and not node.args[0].shape:
        # A scalar that only untaken branches use may itself have no finite derivative.
        total = graph.sum_elements(masked_adjoint)
        target.add(total, apply_op("not", apply_op("eq", total, 0.0)))
    else:
        target.scatter_parts.append((masked_adjoint, node.offsets[0]))


def _backpropagate_node(
    node: Node, adjoint: Node, condition: Node | None
) -> Iterator[tuple[Node, Node, Node | None]]:
    """Yield each argument of `node` with its adjoint contribution and that contribution's condition."""
    if node.op == "select":
        predicate, *branches = node.args
        for branch, is_taken in zip(branches, (predicate, apply_op("not", predicate)), strict=True):
            yield branch, adjoint, is_taken if condition is None else apply_op("and", condition, is_taken)
    elif node.op == "scatter":
        for arg, offsets in zip(node.args, node.offsets, strict=True):
            yield arg, graph.make_gather(_apply_mask(adjoint, condition), offsets), None
    elif node.op in ("cholesky", "inverse"):
        yield *_backpropagate_matrix_function(node, _apply_mask(adjoint, condition)), None
    else:
        for arg, derivative in zip(node.args, PARTIALS[node.op](node, *node.args), strict=True):
            if arg.op != "constant":
                yield arg, adjoint * derivative, condition


def _backpropagate_matrix_function(node: Node, adjoint: Node) -> tuple[Node, Node]:
    """Return an argument and its adjoint; Murray (2016), "Differentiation of the Cholesky decomposition"."""
    if node.op == "inverse" and node.args[0].op == "cholesky":
        # One rule for both nodes, on triangles only, takes an eighth of the products of the separate rules.
        args = node, graph.materialize_node(graph.broadcast_scalar(adjoint, node.shape))
        return node.args[0].args[0], Node("inverse_cholesky_adjoint", node.shape, args)
    result, result_adjoint, (arg,) = Tensor(node, node.shape), Tensor(adjoint, node.shape), node.args
    lower_mask = np.tri(node.shape[-1])
    half_diagonal_mask = tensors.make_constant(lower_mask - 0.5 * np.eye(len(lower_mask)))
    if node.op == "inverse":
        return arg, ((result.mT @ result_adjoint @ result.mT) * tensors.make_constant(-lower_mask)).node
    inverse, inner = tensors.invert_triangular(result), (result.mT @ result_adjoint) * half_diagonal_mask
    product = inverse.mT @ inner @ inverse
    return arg, (tensors.map_elements(Node.__add__, product, product.mT) * half_diagonal_mask).node
