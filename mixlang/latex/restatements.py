"""Removes equations that restate others, such as the combined form beside the level equations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from hashlib import blake2b

from mixlang.common.errors import MixlangError
from mixlang.latex.commands import PROBABILITY_NAMES
from mixlang.latex.normal_scales import Equation
from mixlang.syntax import ast
from mixlang.syntax.printer import format_expression
from mixlang.syntax.tree import iter_variables

# Two different polynomials of degree d have one fingerprint with probability d / _MODULUS.
_MODULUS = 2**127 - 1
_MAX_DEPTH = 100


def remove_restatements(equations: Sequence[Equation]) -> list[Equation]:
    """Return `equations` with one definition for each left side. Raise if two are not equal."""
    events = {event for each in equations for event in _iter_event_definitions(each)}
    equations = [
        each
        for each in map(_move_probability_left, equations)
        if not (isinstance(each, ast.Definition) and (each in events or _is_tautology(each)))
    ]
    groups: dict[ast.Expr, list[ast.Definition]] = defaultdict(list)
    for each in equations:
        if isinstance(each, ast.Definition):
            groups[each.left].append(each)
    # The form that reads the most definitions leaves none of them unused.
    retained = {
        left: max(group, key=lambda each: sum(node in groups for node in iter_variables(each.right)))
        for left, group in groups.items()
    }
    evaluator = _FingerprintEvaluator({left: each.right for left, each in retained.items()})
    for left, (first, *others) in groups.items():
        for other in others:
            if evaluator.evaluate(first.right) != evaluator.evaluate(other.right):
                raise MixlangError(
                    f"`{format_expression(left)[:60]}` has two right sides that differ after substitution.",
                    other.span,
                    "keep one right side",
                )
        if others:
            ranges = tuple(dict.fromkeys(item for each in groups[left] for item in each.ranges))
            retained[left] = replace(retained[left], ranges=ranges)
    return [
        retained[each.left] if isinstance(each, ast.Definition) else each
        for each in equations
        if not isinstance(each, ast.Definition) or groups[each.left][0] is each
    ]


def _is_tautology(definition: ast.Definition) -> bool:
    """Return whether `definition` is like `logit(p) = log(p / (1 - p))`, once idioms are rewritten."""
    return isinstance(definition.left, ast.Call) and definition.left == definition.right


def _move_probability_left(equation: Equation) -> Equation:
    """Return the `equation` `p = Pr(y = 1)` as `Pr(y = 1) = p`, and any other unchanged."""
    match equation:
        case ast.Definition(ast.Name() as name, ast.Call(function, (ast.Binary("=="),)) as call):
            if function.id in PROBABILITY_NAMES:
                return replace(equation, left=call, right=name)
    return equation


def _iter_event_definitions(equation: Equation) -> Iterator[ast.Definition]:
    """Yield each spelling of `Pr(y = 1) = p` if `equation` is `y ~ Bernoulli(p)`."""
    match equation:
        case ast.Tilde((outcome,), ast.Call(ast.Name(("Bernoulli",)), (probability,), ())):
            event = ast.Binary("==", outcome, ast.Number(1))
            for name in PROBABILITY_NAMES:
                yield ast.Definition(ast.Call(ast.Name((name,)), (event,)), probability)


class _FingerprintEvaluator:
    """Evaluates expressions as polynomials at one pseudorandom point, with `definitions` substituted."""

    def __init__(self, definitions: Mapping[ast.Expr, ast.Expr]) -> None:
        self._definitions = definitions
        self._values: dict[ast.Expr, int] = {}

    def evaluate(self, expr: ast.Expr, depth: int = 0) -> int:
        """Return the fingerprint of `expr`, which is `depth` levels below a right side."""
        if depth > _MAX_DEPTH:
            return _hash_expression(expr)
        match expr:
            case ast.Number(value):
                fraction = Fraction(str(value))
                return fraction.numerator * pow(fraction.denominator, -1, _MODULUS) % _MODULUS
            case ast.Unary("-", operand):
                return -self.evaluate(operand, depth + 1) % _MODULUS
            case ast.Sum(terms, signs):
                values = (self.evaluate(term, depth + 1) for term in terms)
                pairs = zip(signs, values, strict=True)
                return sum(value if sign == "+" else -value for sign, value in pairs) % _MODULUS
            case ast.Binary("*", left, right):
                return self.evaluate(left, depth + 1) * self.evaluate(right, depth + 1) % _MODULUS
        if expr not in self._values:
            self._values[expr] = _hash_expression(expr)  # ends a cycle of definitions
            if isinstance(expr, ast.Name | ast.Index) and expr in self._definitions:
                self._values[expr] = self.evaluate(self._definitions[expr], depth + 1)
        return self._values[expr]


def _hash_expression(expr: ast.Expr) -> int:
    return int.from_bytes(blake2b(format_expression(expr).encode(), digest_size=15).digest())
