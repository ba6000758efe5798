"""What the readers of all packages share: the state of one call, and its common arguments."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.data.table import Table
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.priors import FormulaPrior, PriorMatcher, PriorSelector
from mixlang.formulas.r_calls.formula_text import FormulaPrinter, FormulaText
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RString
from mixlang.formulas.r_calls.values import NULL, ValueReader, match_arguments
from mixlang.formulas.variables import VariableRegistry
from mixlang.syntax.parser import parse_expression

# The default links of the family functions in R's `stats`.
R_DEFAULT_LINKS = {
    "gaussian": "identity",
    "binomial": "logit",
    "poisson": "log",
    "Gamma": "inverse",
    "inverse.gaussian": "1/mu^2",
}


class FlatSlopeMatcher(PriorMatcher):
    """Gives a flat prior to each coefficient of the class `b` that has no user prior, as brms does."""

    def find_for_coefficients(
        self, selector: PriorSelector, labels: Sequence[tuple[str, str]]
    ) -> list[str | None]:
        """Return the prior of each coefficient in `labels` of the class `selector`."""
        default = "flat()" if selector.cls == "b" else None
        return [text or default for text in super().find_for_coefficients(selector, labels)]


@dataclass
class CallContext:
    """One call's arguments, and the model and settings that its reader has derived from them so far."""

    call: RCall
    arguments: Mapping[str, RNode]
    values: ValueReader
    printer: FormulaPrinter
    table: Table  # the rows that pass the call's filters
    formulas: list[FormulaText] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # the keywords of `expand_formula`
    priors: list[FormulaPrior] = field(default_factory=list)
    share_concentration: float | None = None  # see `PriorMatcher`
    fit_defaults: dict[str, Any] = field(default_factory=dict)
    fit_ml_defaults: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # comments above the equations
    warnings: list[Diagnostic] = field(default_factory=list)

    def get_argument(self, name: str) -> RNode | None:
        """Return the reduced value of the argument `name`, or None if it is absent or NULL."""
        value = self.values.reduce_node(self.arguments[name]) if name in self.arguments else NULL
        return None if value == NULL else value

    def read_flag(self, name: str, *, default: bool) -> bool:
        """Return the truth value of the argument `name`, or `default` if it is absent."""
        return (
            default if (value := self.get_argument(name)) is None else self.values.read_boolean(value, name)
        )

    def reject_arguments(
        self, names: Collection[str], fix: str = "remove it, and edit the equations"
    ) -> None:
        """Raise an error if any of the arguments `names` has a value."""
        for name in names:
            if self.get_argument(name) is not None:
                message = f"The argument `{name}` of `{self.call.function}()` is not supported."
                raise MixlangError(message, self.arguments[name].span, fix)

    def select_complete_rows(self) -> Table:
        """Return the rows of `table` that have a value in each column that was printed so far."""
        is_complete = np.ones(len(self.table), bool)
        for name in self.printer.used_columns & self.table.columns.keys():
            is_complete &= ~self.table.columns[name].missing
        return self.table.take(np.flatnonzero(is_complete))

    def create_registry(self) -> VariableRegistry:
        """Return an evaluator of formula expressions on the complete rows."""
        return VariableRegistry(self.select_complete_rows(), self.table, NameAllocator(()), "treatment")

    def evaluate_numeric(self, text: str) -> Floats:
        """Evaluate the formula expression `text` on the complete rows."""
        return self.create_registry().evaluate_numeric(parse_expression(text, "formula"))

    def read_setting(self, node: RNode | None, argument: str) -> float | None:
        """Return the setting `node`, or warn and return None if it depends on code: the model does not."""
        if node is None or self.values.reduce_node(node) in (NULL, RName("NA")):
            return None
        try:
            value = self.values.read_number(node, argument)
        except MixlangError as error:
            message = f"The value of `{argument}` is unknown, so its default is used."
            self.warnings.append(Diagnostic(message, node.span, error.diagnostics[0].fix))
            return None
        if not 0 <= value < math.inf:
            raise MixlangError(f"`{argument}` must be finite and not negative, got {value:g}.", node.span)
        return value

    def read_sampler_settings(self) -> None:
        """Convert Stan's settings among the arguments to `fit_defaults`."""
        nodes = {
            name: self.arguments.get(name)
            for name in ("chains", "iter", "warmup", "thin", "seed", "adapt_delta", "max_treedepth")
        }
        match self.get_argument("control"):
            case RCall("list" | "c", (), keywords):
                nodes |= {key: value for key, value in keywords if key in ("adapt_delta", "max_treedepth")}
            case RNode() as control:
                self.read_setting(control, "control")
        settings = {
            key: value for key, node in nodes.items() if (value := self.read_setting(node, key)) is not None
        }
        iteration_count, thin = int(settings.get("iter", 2000)), int(settings.get("thin", 1))
        if thin < 1:
            raise MixlangError(f"`thin` must be at least 1, got {thin}.", self.call.span)
        warmup = int(settings.get("warmup", iteration_count // 2))
        if "iter" not in settings and nodes["iter"] is not None:
            iteration_count = warmup + 1000
        if warmup >= iteration_count:
            message = f"`warmup` must be less than `iter`, got {warmup} and {iteration_count}."
            raise MixlangError(message, self.call.span, "raise `iter`, which includes the warmup")
        self.fit_defaults |= {
            "chains": int(settings.get("chains", 4)),
            "warmup": warmup,
            "draws": math.ceil((iteration_count - warmup) / thin),
            "thin": thin,
        }
        for name, keyword, convert in (
            ("seed", "seed", int),
            ("adapt_delta", "target_accept", float),
            ("max_treedepth", "max_depth", int),
        ):
            if name in settings:
                self.fit_defaults[keyword] = convert(settings[name])
        if self.get_argument("algorithm") not in (None, RString("sampling")):
            message = "`algorithm` is ignored: `fit` samples the same posterior with NUTS."
            self.warnings.append(Diagnostic(message, self.arguments["algorithm"].span))


def read_family_call(values: ValueReader, node: RNode) -> tuple[str, str | None]:
    """Return the name and any link of the family `node`, which is a name, a string or a call with a link."""
    match value := values.reduce_node(node):
        case RName(name) | RString(name):
            return name, None
        case RCall(name):
            link = match_arguments(value, ["link"]).get("link")
            return name, read_link(values, link) if link else None
    raise values.make_value_error(value, "family", "a family such as `poisson()`")


def read_link(values: ValueReader, node: RNode) -> str:
    """Return the name of the link `node`, which R accepts with or without quotes."""
    value = values.reduce_node(node)
    return value.id if isinstance(value, RName) else values.read_string(value, "link")
