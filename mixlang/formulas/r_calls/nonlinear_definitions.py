"""Finds the non-linear parts of a brms formula, and substitutes those that `nlf` defines."""

from collections.abc import Iterator
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RSum, iter_nodes
from mixlang.formulas.r_calls.values import ValueReader, match_arguments

_CONTAINERS = ("bf", "brmsformula", "mvbf", "mvbrmsformula", "nlf", "lf", "list")


class NonlinearDefinitions:
    """The `nlf` calls in the argument `formula` of `brm`, and whether any part of it is non-linear."""

    def __init__(self, values: ValueReader, formula: RNode) -> None:
        self._values = values
        self.expressions: dict[str, RNode] = {}  # by the parameter that each one defines
        self.is_nonlinear = False
        self.parameter_names: set[str] = set()  # the names on the left of every formula
        for call in self._iter_calls(formula):
            match call:
                case RCall("nlf", (first, *_)):
                    self._add_definition(values.reduce_node(first))
                case RCall("~", (left, _)):
                    self.parameter_names |= {part.id for part in iter_nodes(left) if isinstance(part, RName)}
                case RCall("set_nl"):
                    self._read_flag(match_arguments(call, ["nl"]).get("nl", RName("TRUE")))
                case RCall("bf" | "brmsformula", _, keywords):
                    self._read_flag(dict(keywords).get("nl", RName("NULL")))
        self.is_nonlinear |= "mu" in self.expressions
        self._unused_names = set(self.expressions)

    def _read_flag(self, flag: RNode) -> None:
        self.is_nonlinear |= flag != RName("NULL") and self._values.read_boolean(flag, "nl")

    def _iter_calls(self, node: RNode) -> Iterator[RCall]:
        match value := self._values.reduce_node(node):
            case RSum(terms):
                yield from (call for term in terms for call in self._iter_calls(term))
            case RCall(function, args, keywords):
                yield value
                if function in _CONTAINERS:
                    parts = (*args, *dict(keywords).values())
                    yield from (call for part in parts for call in self._iter_calls(part))

    def _add_definition(self, formula: RNode) -> None:
        match formula:
            case RCall("~", (RName(name), expression)):
                self.expressions[name] = expression
            case _:
                raise self._values.make_value_error(formula, "nlf", "a formula such as `a ~ b * x`")

    def substitute_definitions(self, formula: RCall) -> RCall:
        """Return the response's `formula` with each parameter of `nlf` replaced by its expression."""
        response, expression = formula.args
        if "mu" in self.expressions and expression != RNumber(1):
            message = "`nlf()` defines `mu`, so the response's formula must have no terms."
            raise MixlangError(message, expression.span, "write `y ~ 1`")
        self._unused_names.discard("mu")
        pending = {name: value for name, value in self.expressions.items() if name != "mu"}
        expression = self.expressions.get("mu", expression)
        for _ in range(len(pending) + 1):
            names = {part.id for part in iter_nodes(expression) if isinstance(part, RName)} & pending.keys()
            if not names:
                return replace(formula, args=(response, expression))
            self._unused_names -= names
            expression = self._values.substitute_names(expression, pending)
        raise MixlangError(f"`nlf()` defines `{min(names)}` by itself.", pending[min(names)].span)

    def validate_names(self, family_parameters: set[str]) -> None:
        """Raise an error if `nlf` defines any of `family_parameters`, or a name that the mean lacks."""
        for name in sorted(self._unused_names | (family_parameters & self.expressions.keys())):
            message = f"`nlf()` may define only `mu` and the parameters in its expression, got `{name}`."
            raise MixlangError(message, self.expressions[name].span, "write the equations")
