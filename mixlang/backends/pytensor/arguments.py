"""A distribution's lowered argument, with numerically stable logarithms through its inverse link."""

from dataclasses import dataclass
from functools import cached_property

import pytensor.tensor as pt

from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.common.log_space import log_inv_cloglog, log_ndtr, log_sigmoid
from mixlang.common.tensors import (
    Condition,
    Tensor,
    combine_conditions,
    is_equal,
    is_greater,
    is_greater_equal,
    select_where,
)
from mixlang.functions.registry import FUNCTIONS
from mixlang.ir.expressions import Apply, Const, Expr
from mixlang.ir.free_variable import substitute_variable

_SYMMETRIC_LINKS = {"logistic": log_sigmoid, "Phi": log_ndtr}


def _is_probability(expr: Expr) -> bool:
    """Return whether the structure of `expr` alone keeps it strictly between 0 and 1."""
    match expr:
        case Apply("-", (Const(1.0), complement)):
            return _is_probability(complement)
        case Apply("*", factors):
            return all(map(_is_probability, factors))
        case _:
            return isinstance(expr, Apply) and FUNCTIONS[expr.function].codomain == "probability"


def _is_positive(expr: Expr) -> bool:
    match expr:
        case Const(value):
            return value > 0
        case Apply(function, _) if FUNCTIONS[function].codomain == "positive":
            return True
        case Apply("*" | "/" | "+", operands):
            return all(map(_is_positive, operands))
        case Apply("sqrt" | "^", (base, *_)):
            return _is_positive(base)
        case _:
            return _is_probability(expr)


@dataclass(frozen=True)
class LoweredArgument:
    """An argument x of a distribution. Each property lowers one function of `expr` with `lowerer`."""

    expr: Expr
    lowerer: ExpressionLowerer

    def _wrap_subexpr(self, expr: Expr) -> LoweredArgument:
        return LoweredArgument(expr, self.lowerer)

    @property
    def value(self) -> Tensor:
        """Return x."""
        return self.lowerer(self.expr)

    @cached_property
    def log(self) -> Tensor:
        """Return log(x)."""
        match self.expr:
            case Apply("exp", (eta,)):
                return self.lowerer(eta)
            case Apply(link, (eta,)) if link in _SYMMETRIC_LINKS:
                return _SYMMETRIC_LINKS[link](self.lowerer(eta))
            case Apply("inv_cloglog", (eta,)):
                return log_inv_cloglog(self.lowerer(eta))
            case Apply("-", (Const(1.0), complement)):
                return self._wrap_subexpr(complement).log1m
            case Apply("*", (a, b)) if _is_positive(a) or _is_positive(b):
                return self._wrap_subexpr(a).log + self._wrap_subexpr(b).log
            case Apply("/", (a, b)) if _is_positive(a) or _is_positive(b):
                return self._wrap_subexpr(a).log - self._wrap_subexpr(b).log
            case Apply("sqrt", (base,)):
                return 0.5 * self._wrap_subexpr(base).log
            case Apply("^", (base, power)) if _is_positive(base):
                return self.lowerer(power) * self._wrap_subexpr(base).log
            case _:
                return pt.log(self.value)

    @cached_property
    def log1m(self) -> Tensor:
        """Return log(1 - x)."""
        match self.expr:
            case Apply(link, (eta,)) if link in _SYMMETRIC_LINKS:
                return _SYMMETRIC_LINKS[link](-self.lowerer(eta))
            case Apply("inv_cloglog", (eta,)):
                return -pt.exp(self.lowerer(eta))
            case Apply("-", (Const(1.0), complement)):
                return self._wrap_subexpr(complement).log
            case Apply("exp", _) | Apply("*", _) if _is_positive(self.expr):
                return pt.log1mexp(self.log)
            case _:
                return pt.log1p(-self.value)

    @cached_property
    def reciprocal(self) -> Tensor:
        """Return 1 / x. For a scalar, this replaces a division in each row by a multiplication."""
        match self.expr:
            case Apply("exp", (eta,)):
                return pt.exp(-self.lowerer(eta))
            case _:
                return pt.reciprocal(self.value)

    def substitute_variable(self, value: Tensor) -> Tensor:
        """Return x, which is a function, with `value` as its free variable."""
        return substitute_variable(
            self.expr, value, self.lowerer, lambda name, *args: FUNCTIONS[name].pytensor(pt, *args)
        )

    def log_bernoulli(self, y: Tensor) -> Tensor:
        """Return log(x) where `y` is 1, and log(1 - x) where it is 0."""
        match self.expr:
            case Apply(link, (eta,)) if link in _SYMMETRIC_LINKS:
                return _SYMMETRIC_LINKS[link]((2 * y - 1) * self.lowerer(eta))
            case _:
                return select_where(is_equal(y, 1), self.log, self.log1m)

    def times_log(self, count: Tensor) -> Tensor:
        """Return `count` * log(x), where 0 * log(0) is 0."""
        product = count * self.log
        return product if _is_positive(self.expr) else select_where(is_equal(count, 0), 0.0, product)

    def times_log1m(self, count: Tensor) -> Tensor:
        """Return `count` * log(1 - x), where 0 * log(0) is 0."""
        product = count * self.log1m
        return product if _is_probability(self.expr) else select_where(is_equal(count, 0), 0.0, product)

    @property
    def is_positive(self) -> Condition:
        """Return the condition x > 0, or True if the structure of `expr` implies it."""
        return _is_positive(self.expr) or is_greater(self.value, 0)

    @property
    def is_non_negative(self) -> Condition:
        """Return the condition x >= 0, or True if the structure of `expr` implies it."""
        return _is_positive(self.expr) or is_greater_equal(self.value, 0)

    @property
    def is_probability(self) -> Condition:
        """Return the condition 0 <= x <= 1, or True if the structure of `expr` implies it."""
        return _is_probability(self.expr) or combine_conditions(
            self.is_non_negative, is_greater_equal(1, self.value)
        )
