"""Prints R formulas and expressions in the syntax of `mixlang.formula`."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_source_span
from mixlang.formulas.r_calls.built_formulas import is_group_term
from mixlang.formulas.r_calls.lagged_terms import read_lagged_name
from mixlang.formulas.r_calls.spellings import rewrite_call
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RString, RSum, iter_nodes
from mixlang.formulas.r_calls.values import ValueReader, is_constant, match_arguments
from mixlang.formulas.term_algebra import TermList, parse_right_side
from mixlang.model_data.evaluator import REDUCTIONS
from mixlang.syntax.identifiers import quote_identifier, quote_string
from mixlang.syntax.parser import MAX_CHARACTERS, MAX_NESTING_DEPTH, parse_formula
from mixlang.syntax.printer import format_expression, format_number

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_SHARED_OPERATORS = ("*", "/", "^", *_COMPARISONS)
_SMOOTH_FUNCTIONS = ("s", "t2", "gp", "mo", "me", "mi")
_LME4_PACKAGES = ("lme4", "rstanarm")  # whose formulas lme4 parses
_LOGICAL_OPERATORS = {"&": "and", "&&": "and", "|": "or", "||": "or"}
_GLMMTMB_STRUCTURES = {"us": "|", "diag": "||"}


@dataclass(frozen=True)
class FormulaText:
    """The parts of a formula, as text."""

    response: str
    terms: str
    additions: tuple[str, ...] = ()

    def __str__(self) -> str:
        additions = f" | {' + '.join(self.additions)}" if self.additions else ""
        return f"{self.response}{additions} ~ {self.terms}"

    def add_term(self, term: str) -> FormulaText:
        """Return this formula with `term` added to its right side."""
        return replace(self, terms=f"{self.terms} + {term}")


class FormulaPrinter:
    """Prints the formulas of one call of `package`, on a table with these `columns`."""

    def __init__(self, values: ValueReader, columns: Collection[str], package: str) -> None:
        self._values, self._columns, self._package = values, columns, package
        self._substituted_length, self._rewrite_depth = 0, 0
        self._intercept_counts = Counter[str]()  # in the current formula, by grouping factor
        self._is_stan = package == "stan"  # Stan calls its own functions, and never the script's
        self.covariance_names: dict[str, str] = {}  # brms's `cov_ranef`, by grouping factor
        self.warnings: list[Diagnostic] = []
        self.parameter_names: set[str] = set()  # which the script's variables do not replace
        self.used_columns: set[str] = set()
        self.required_columns: set[str] = set()  # whose missing values make a term missing in R
        # The character offset at which R looks up variables and functions. None is where each is written.
        self.lookup_position: int | None = None
        self.has_dplyr_lag = False
        self.lagged_columns: set[str] = set()
        self.has_dot = False
        self.table_name: str | None = None  # of the data, whose columns the script's variables may read
        self.table_names: set[str] = set()  # each `d` of a `d$x`

    def read_formula(
        self, node: RNode, argument: str, default_response: str | None = None, *, is_stan: bool = False
    ) -> FormulaText:
        """Return the formula that `node` denotes. A one-sided formula gets the `default_response`.

        With `is_stan`, the right side is a non-linear expression.
        """
        value = self._values.reduce_node(node)
        self._intercept_counts.clear()
        format_right_side = self._format_stan_terms if is_stan else self.format_terms
        match self._values.parse_string(value) if isinstance(value, RString) else value:
            case RCall("~", (RCall("|", (response, additions)), terms)):
                return FormulaText(
                    self.format_value(response), format_right_side(terms), (self.format_value(additions),)
                )
            case RCall("~", (response, terms)):
                text = self.format_value(response)
                is_sum = isinstance(response, RSum) and self._package != "brms"
                return FormulaText(f"I({text})" if is_sum else text, format_right_side(terms))
            case RCall("~", (terms,)) if default_response is not None:
                return FormulaText(default_response, self.format_terms(terms))
        raise self._values.make_value_error(value, argument, "a formula such as `y ~ x`")

    def _format_stan_terms(self, node: RNode) -> str:
        self._is_stan = True
        text = self.format_terms(node)
        self._is_stan = False
        return text

    def format_terms(self, node: RNode) -> str:
        """Format `node` as the right side of a formula."""
        match node:
            case RSum(terms, signs):
                return _join_terms(list(map(self.format_terms, terms)), signs)
            case RCall("(", (RCall("|" | "||") as group,)):
                return self.format_terms(group)
            case RCall("|", (RCall("|", (terms, group_id)), grouping)):
                id_text = quote_identifier(format_source_span(group_id.span).strip("`\"'"))
                id_text = quote_identifier(group_id.id) if isinstance(group_id, RName) else id_text
                id_text = format_number(group_id.value) if isinstance(group_id, RNumber) else id_text
                return f"({self.format_terms(terms)} | {id_text} | {self._format_grouping(grouping)})"
            case RCall("|" | "||" as bar, (terms, grouping)):
                return self._format_group_term(self.format_terms(terms), bar, grouping)
            case RCall(_, (RCall("|"), *_)) if self._package == "glmmTMB":
                return self._format_structure(node)
            case RCall("(", (RCall(operator) as test,)) if operator in (*_COMPARISONS, "&", "!"):
                return f"I({self.format_value(test)})"
            case RCall("(", (operand,)):
                return f"({self.format_terms(operand)})"
            case RCall("*") if self._package in _LME4_PACKAGES and any(
                map(is_group_term, _iter_factors(node))
            ):
                return self._format_product_with_group(node)
            case RCall("-" | "+" as sign, (operand,)):
                return sign + self.format_terms(operand)
            case RCall("*" | "/" | ":" | "^" | "%in%" as operator, (left, right)):
                separator = operator if operator in ":^" else f" {operator} "
                return self.format_terms(left) + separator + self.format_terms(right)
            case RName("."):
                self._record_columns(*self._columns)
                self.has_dot = True
                return "."
            case RName("intercept") if self._package == "brms" and "intercept" not in {
                *self._columns,
                *self.parameter_names,
            }:
                return "Intercept"  # its spelling in early versions of brms
        text = self.format_value(node)
        return f"I{text}" if isinstance(node, RCall) and text.startswith("(") else text

    def _format_structure(self, call: RCall) -> str:
        """Format a group term of glmmTMB that the function of `call` gives a covariance structure."""
        match call:
            case RCall("rr", (RCall("|", (terms, grouping)), *_)):
                rank = self._values.read_number(match_arguments(call, ["x", "d"]).get("d", RNumber(2)), "d")
                grouping_text = f"gr({self.format_terms(grouping)}, rank={format_number(rank)})"
                return f"({self.format_terms(terms)} | {grouping_text})"
            case RCall(name, (RCall() as group,), ()) if name in _GLMMTMB_STRUCTURES:
                return self.format_terms(replace(group, function=_GLMMTMB_STRUCTURES[name]))
        message = f"The covariance structure `{call.function}()` is not supported."
        raise MixlangError(message, call.span, "use `us()`, `diag()` or `rr()`, or write the equations")

    def _format_product_with_group(self, product: RNode) -> str:
        """Format a `product` such as `x * (1 | g)`, from which lme4 takes the group term out."""
        factors = list(_iter_factors(product))
        parts = [" * ".join(self.format_terms(factor) for factor in factors if not is_group_term(factor))]
        parts += (self.format_terms(factor) for factor in factors if is_group_term(factor))
        text = " + ".join(filter(None, parts))
        message = f"A group term interacts with nothing: as in R, this is `{text}`."
        self.warnings.append(Diagnostic(message, product.span, "join the group term with `+`"))
        return f"({text})"

    def _format_grouping(self, node: RNode) -> str:
        text = self.format_terms(node)
        return f"gr({text}, cov={self.covariance_names[text]})" if text in self.covariance_names else text

    def _format_group_term(self, terms: str, bar: str, grouping: RNode) -> str:
        if self._package == "brms":
            return f"({terms} {bar} {self._format_grouping(grouping)})"
        term_list = _parse_term_list(terms)
        text = self.format_terms(grouping)
        first_text = self._select_intercept_grouping(text, grouping) if term_list.has_intercept else text
        if bar == "|" or self._package not in _LME4_PACKAGES:
            return f"({terms} {bar} {first_text})"
        # lme4 separates the terms, so the levels of one factor stay correlated.
        parts = [f"(1 | {first_text})"] * term_list.has_intercept
        parts += (f"(0 + {':'.join(map(format_expression, term))} | {text})" for term in term_list.terms)
        # Each column of a basis such as `ns(x, 2)` is a term with the text of the whole basis.
        return " + ".join(dict.fromkeys(parts) or [f"({terms} | {text})"])

    def _select_intercept_grouping(self, text: str, grouping: RNode) -> str:
        """Return the `text` of `grouping`, or a copy of that column if it already has an intercept."""
        count = self._intercept_counts[text]
        self._intercept_counts[text] += 1
        if not count or not isinstance(grouping, RName):
            return text
        copy = "I(" * count + text + ")" * count
        message = (
            f"As in R, `{grouping.id}` has a further intercept, whose variance the data may not separate "
            f"from the first one's. This term is grouped by the copy `{copy}`."
        )
        self.warnings.append(Diagnostic(message, grouping.span, "for slopes alone, start it with `0 +`"))
        return copy

    def _format_rewritten_call(self, call: RCall) -> str | None:
        """Format `call` if it is to a function of the script or has another spelling, or return None."""
        position = self.lookup_position
        if position is None:
            position = call.span.start if call.span else 0
        body = None if call.function == "lag" else self._values.inline_function(call, position)
        if call.function in ("%%", "%/%") and body is None:
            self._validate_divisor(call)
        if (node := body or rewrite_call(call, self._values)) is None:
            if call.function in _SMOOTH_FUNCTIONS and self._package in _LME4_PACKAGES:
                message = f"`{call.function}()` is no function of {self._package}."
                raise MixlangError(message, call.span, "paste its definition, or compute it as a column")
            return None
        if body is None:
            return self._format_replacement(call, node, self.lookup_position, is_opaque=False)
        return self._format_replacement(call, node, position, is_opaque=True)

    def _validate_divisor(self, call: RCall) -> None:
        """Raise an error unless the divisor of `call` is an integer: `floor(x / 0.1)` is not R's quotient."""
        divisor = call.args[-1]
        names = [part for part in iter_nodes(divisor) if isinstance(part, RName)]
        constants = {
            name.id: self._values.read_variable(name, self.lookup_position)
            for name in names
            if name.id not in self._columns
        }
        value = self._values.reduce_node(self._values.substitute_names(divisor, constants))
        if not (
            all(name.id in constants for name in names)
            and isinstance(value, RNumber)
            and value.value.is_integer()
        ):
            message = (
                f"The divisor of `{call.function}` must be an integer constant, "
                f"got `{format_source_span(divisor.span)}`."
            )
            raise MixlangError(message, call.span, "compute it as a column of the data")

    def _format_replacement(
        self, original: RNode, node: RNode, position: int | None, *, is_opaque: bool
    ) -> str:
        """Format `node` in place of `original`, with `position` as the `lookup_position`.

        With `is_opaque`, its operators stay inside `I()`.
        """
        self._rewrite_depth += 1
        if self._rewrite_depth > MAX_NESTING_DEPTH // 8:
            message = (
                f"Substituted functions and variables nest at most {MAX_NESTING_DEPTH // 8} levels deep."
            )
            raise MixlangError(message, original.span, "compute it as a column of the data")
        outer_position, self.lookup_position = self.lookup_position, position
        text = self.format_value(node)
        self.lookup_position = outer_position
        self._rewrite_depth -= 1
        self._count_characters(text, original)
        is_operation = isinstance(node, RSum) or (isinstance(node, RCall) and not node.function[0].isalpha())
        return f"I({text})" if is_opaque and is_operation else text

    def _count_characters(self, text: str, node: RNode) -> None:
        self._substituted_length += len(text)
        if self._substituted_length > MAX_CHARACTERS:
            message = f"The formula is longer than the limit of {MAX_CHARACTERS:,} characters."
            raise MixlangError(message, node.span)

    def format_value(self, node: RNode) -> str:
        """Format `node` as an expression of columns. Other variables are replaced by their values."""
        if isinstance(node, RCall) and not self._is_stan and (text := self._format_rewritten_call(node)):
            return text
        match node:
            case RNumber(value):
                return format_number(value)
            case RString(value):
                return quote_string(value)
            case RName(name) if name:
                return self._format_name(node)
            case RSum(terms, signs):
                return _join_terms(list(map(self.format_value, terms)), signs)
            case RCall("$", (RName(".env"), RName(name) | RString(name))):
                return self._format_required_constant(RName(name, span=node.span))
            case RCall("!", (RCall("!", (operand,)),)) if self._package == "base":  # dplyr's `!!k`
                return self._format_required_constant(operand)
            case RCall("$", (RName(table), RName(name) | RString(name))):
                self.table_names.add(table)
                self._record_columns(name)
                return quote_identifier(name)
            case RCall("(", (operand,)):
                return f"({self.format_value(operand)})"
            case RCall("-" | "+" | "!" as operator, (operand,)):
                return {"!": "not "}.get(operator, operator) + self.format_value(operand)
            case RCall(":") if (vector := self._values.reduce_node(node)) != node:
                return self.format_value(vector)
            case RCall(operator, (left, right)) if operator in _SHARED_OPERATORS:
                return f"{self.format_value(left)} {operator} {self.format_value(right)}"
        return self._format_function_call(node)

    def _format_function_call(self, node: RNode) -> str:
        """Format `node` as a call of a function or a logical operator, or raise an error."""
        match node:
            case RCall(operator, (left, right)) if operator in ("%in%", *_LOGICAL_OPERATORS):
                separator = f" {_LOGICAL_OPERATORS.get(operator, operator)} "
                return separator.join(self._format_alternatives(left, right))
            case RCall("ifelse", (test, left, right), ()):
                parts = [self.format_value(test), *self._format_alternatives(left, right)]
                return f"ifelse({', '.join(parts)})"
            case RCall(function, (operand,), ()) if function in REDUCTIONS:
                return f"{function}({self._format_operand(operand)[0]})"
            case RCall("lag") if self._package != "base":
                name = read_lagged_name(node, self._values, self._columns, is_dplyr=self.has_dplyr_lag)
                self.lagged_columns.add(name)
                self.used_columns.add(name)
                return quote_identifier(name)
            case RCall(function, args, keywords) if function == quote_identifier(function):
                parts = [*map(self.format_value, args)]
                parts += (f"{quote_identifier(key)}={self.format_value(value)}" for key, value in keywords)
                return f"{function}({', '.join(parts)})"
        message = f"`{format_source_span(node.span, 'An empty argument')}` is not supported in a formula."
        raise MixlangError(message, node.span, "compute it as a column of the data")

    def _record_columns(self, *names: str) -> None:
        self.used_columns.update(names)
        self.required_columns.update(names)

    def _format_operand(self, node: RNode) -> tuple[str, set[str]]:
        """Return the text of `node` and the columns it requires, without adding to `required_columns`."""
        outer_columns, self.required_columns = self.required_columns, set()
        text = self.format_value(node)
        columns, self.required_columns = self.required_columns, outer_columns
        return text, columns

    def _format_alternatives(self, left: RNode, right: RNode) -> tuple[str, str]:
        """Format the operands of a call that may have a value in R when `left` or `right` is missing."""
        (left_text, left_columns), (right_text, right_columns) = map(self._format_operand, (left, right))
        self.required_columns |= left_columns & right_columns
        return left_text, right_text

    def _format_name(self, name: RName) -> str:
        if name.id in self._columns:
            self._record_columns(name.id)
            return quote_identifier(name.id)
        is_reserved = name.id in {"pi", "Inf", *self.parameter_names}
        value = name if is_reserved else self._values.read_variable(name, self.lookup_position)
        if self.table_name and self._values.is_derived_column(value, self.table_name, self._columns):
            return self._format_replacement(name, value, None, is_opaque=True)
        return self._format_constant(name, value) if is_constant(value) else quote_identifier(name.id)

    def _format_required_constant(self, node: RNode) -> str:
        """Format the value of `node`, whose names are the script's variables even if they are columns."""
        if not is_constant(value := self._values.reduce_node(node)):
            raise self._values.make_value_error(value, format_source_span(node.span), "a number or a string")
        return self._format_constant(node, value)

    def _format_constant(self, original: RNode, value: RNode) -> str:
        text = self.format_value(value)
        self._count_characters(text, original)
        return f"({text})" if text.startswith("-") else text


def _parse_term_list(terms: str) -> TermList:
    return parse_right_side(parse_formula(f"y ~ {terms}").terms, (), reserves_intercept=False).population


def _iter_factors(node: RNode) -> Iterator[RNode]:
    if isinstance(node, RCall) and node.function == "*":
        yield from (factor for operand in node.args for factor in _iter_factors(operand))
    else:
        yield node


def _join_terms(terms: list[str], signs: tuple[str, ...]) -> str:
    return terms[0] + "".join(f" {sign} {term}" for sign, term in zip(signs[1:], terms[1:], strict=True))
