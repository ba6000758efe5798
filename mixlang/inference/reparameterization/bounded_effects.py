"""Normal approximations, in unconstrained coordinates, to hierarchical priors with a bounded support.

They let such group effects be whitened like any others. Treated as coefficients, they would be whitened at
their joint mode, where all are equal and their sd is 0. The approximations choose a bijection, and so never
change the posterior.
"""

from mixlang.ir.distributions import DistributionCall, DistributionNode
from mixlang.ir.expressions import Apply, Const, Expr
from mixlang.ir.model import Parameter

type LocationScale = tuple[Expr, Expr]


def _apply_function(function: str, *arguments: Expr | float) -> Expr:
    return Apply(function, tuple(Const(x) if isinstance(x, float | int) else x for x in arguments))


def _build_log_ratio(numerator: Expr, denominator: Expr) -> Expr:
    return _apply_function("log", _apply_function("/", numerator, denominator))


def _build_inverse_sqrt(precision: Expr) -> Expr:
    return _apply_function("/", 1.0, _apply_function("sqrt", precision))


def approximate_unconstrained(node: DistributionNode) -> LocationScale | None:
    """Return the mode and the sd at the mode of the log or logit of a variable with the family `node`."""
    if not isinstance(node, DistributionCall) or node.spec.unconstrained_approximation is None:
        return None
    mode, sd = map(node.instantiate_formula, node.spec.unconstrained_approximation)
    return mode, sd


def approximate_truncated(location: Expr, scale: Expr, parameter: Parameter) -> LocationScale:
    """Return the same for a normal with `location` and `scale`, truncated at the bounds of `parameter`."""
    lower, upper = parameter.lower, parameter.upper
    offsets = [
        lower and _apply_function("-", location, lower),
        upper and _apply_function("-", upper, location),
    ]
    first, *others = (_get_modal_distance(offset, scale) for offset in offsets if offset is not None)
    if not others:
        return _apply_function("log", first), _build_inverse_sqrt(
            _add_square(1.0, _apply_function("/", first, scale))
        )
    sd = _apply_function("+", _apply_function("/", scale, first), _apply_function("/", scale, others[0]))
    return _build_log_ratio(first, others[0]), _build_inverse_sqrt(
        _add_square(0.25, _apply_function("/", 1.0, sd))
    )


def _add_square(constant: float, value: Expr) -> Expr:
    return _apply_function("+", constant, _apply_function("*", value, value))


def _get_modal_distance(offset: Expr, scale: Expr) -> Expr:
    """Return the modal distance from a bound, on the log scale, for a location `offset` inside it."""
    half = _apply_function("/", offset, _apply_function("*", 2.0, scale))
    return _apply_function(
        "*", scale, _apply_function("+", half, _apply_function("sqrt", _add_square(1.0, half)))
    )
