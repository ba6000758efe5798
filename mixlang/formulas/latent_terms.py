"""Predictors that are not known exactly: `me(x, se)`, which has an error, and `mi(x)`, which has gaps."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_float
from mixlang.formulas.default_priors import format_slope_priors
from mixlang.formulas.model_matrix import CodedTerm, DesignColumn
from mixlang.formulas.name_allocator import NameAllocator, append_suffix, format_name
from mixlang.formulas.predictor_writer import PredictorFormula
from mixlang.formulas.priors import PriorMatcher, PriorSelector, add_prior_bounds
from mixlang.formulas.special_terms import get_usage
from mixlang.formulas.term_algebra import FormulaTerm, RightSide
from mixlang.formulas.variables import FormulaVariable, VariableRegistry
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label
from mixlang.syntax.printer import Precedence, format_expression, format_operand

_SIGNATURES = {"me": ("x", "sdx"), "mi": ("x",)}
_EXAMPLES = {"me": "me(x, se)", "mi": "mi(x)"}


def is_latent_call(expr: ast.Expr) -> bool:
    """Test whether `expr` is a call of `me` or `mi`."""
    return isinstance(expr, ast.Call) and expr.function.id in _SIGNATURES


def remove_latent_terms(right: RightSide) -> RightSide:
    """Return `right` without the population terms that contain `me()` or `mi()`."""
    terms = tuple(term for term in right.population.terms if not any(map(is_latent_call, term)))
    return replace(right, population=replace(right.population, terms=terms))


@dataclass(frozen=True)
class _MeasuredColumn:
    """A column with a known error, and the names of its true values and of their mean and sd."""

    name: str
    error: str
    vector: str
    mean: str
    sd: str


class LatentTermWriter:
    """Writes the terms with `me()` and `mi()`, and the measurement model of the former.

    `imputed` are the responses with `mi()`, and `noisy` those with `mi(se)`.
    """

    def __init__(
        self,
        variables: VariableRegistry,
        names: NameAllocator,
        priors: PriorMatcher,
        imputed: Collection[str],
        noisy: Collection[str],
    ) -> None:
        self._variables, self._names, self._priors = variables, names, priors
        self._imputed, self._noisy = imputed, noisy
        self._measured: dict[str, _MeasuredColumn] = {}
        self._subsets: dict[str, list[ast.Expr | None]] = {}  # of the responses that use each measured column
        self.subset: ast.Expr | None = None  # of the response that is being written, if there are several

    def write_terms(self, predictor: PredictorFormula, right: RightSide) -> Iterator[tuple[str, str, str]]:
        """Yield the text, the coefficient and the prior of each latent term of `right` in `predictor`."""
        terms = [term for term in right.population.terms if any(map(is_latent_call, term))]
        coded = [pair for term in terms for pair in self._code_term(term, right)]
        if not coded:
            return
        labels = [(column.label, column.r_label) for column, _ in coded]
        priors = self._priors.find_for_coefficients(PriorSelector("b", dpar=predictor.dpar), labels)
        effects = [CodedTerm(column.parts, (column,)) for column, _ in coded]
        defaults = format_slope_priors(
            effects, len(self._variables.table), predictor.response_scale, 0.0, is_centered=True
        )
        for (column, factors), prior, default in zip(coded, priors, defaults, strict=True):
            name = format_name(
                *self._names.allocate_parameter_name(*append_suffix(column.parts, predictor.suffix))
            )
            text = prior or ("flat()" if predictor.is_nonlinear else default)
            self._priors.record_prior(PriorSelector("b", dpar=predictor.dpar), text, column)
            yield " * ".join([name, *factors]), name, text

    def _code_term(self, term: FormulaTerm, right: RightSide) -> Iterator[tuple[DesignColumn, list[str]]]:
        """Yield each coded column of `term` at the recorded values, with the text of its factors."""
        choices: list[list[tuple[str, FormulaVariable, str]]] = []
        for expr in term:
            if isinstance(expr, ast.Call) and is_latent_call(expr):
                choices.append([self._read_latent_call(expr)])
                continue
            if get_usage(expr) == "multiplier":
                message = (
                    f"`{format_expression(expr)}` is not supported in an interaction with `me()` or `mi()`."
                )
                raise MixlangError(
                    message, expr.span, "expand the formula without it, and edit the equations"
                )
            variable = self._variables.get_variable(expr)
            has_margin = set(term) - {expr} in map(set, right.population.terms)
            columns = variable.generate_columns(indicators=bool(variable.labels) and not has_margin)
            derived = [self._materialize_column(variable, name, weights) for name, weights in columns]
            choices.append([(each.name, each, each.row_reference) for each in derived])
        for factors in product(*choices):
            parts = tuple(label for label, _, _ in factors)
            variables = tuple((variable, None) for _, variable, _ in factors)
            yield DesignColumn(parts, variables, ":".join(parts)), [text for _, _, text in factors]

    def _materialize_column(
        self, variable: FormulaVariable, name: str, weights: Floats | None
    ) -> FormulaVariable:
        if weights is not None:
            name = self._variables.define_coded_column(variable, name, weights)
        return FormulaVariable(name, variable.evaluate_rows(slice(None), weights))

    def _read_latent_call(self, call: ast.Call) -> tuple[str, FormulaVariable, str]:
        """Return brms's label of `call`, its recorded values, and the text of its true value."""
        function, signature = call.function.id, _SIGNATURES[call.function.id]
        arguments = {key.id: value for key, value in call.keywords}
        arguments |= zip([key for key in signature if key not in arguments], call.args, strict=False)
        if arguments.keys() != set(signature) or len(call.args) + len(call.keywords) != len(signature):
            message = f"These arguments of `{function}()` are not supported."
            raise MixlangError(message, call.span, f"write `{_EXAMPLES[function]}`")
        values = self._variables.evaluate_numeric(arguments["x"])
        variable = FormulaVariable(self._variables.ensure_column(arguments["x"]), values)
        label = function + "".join(format_brms_label(format_expression(arguments[key])) for key in signature)
        while label in self._variables.table.columns:  # it would multiply that column
            label += "_"
        if function == "me":
            vector = self._ensure_measured_column(variable.name, arguments["sdx"], call).vector
            return label, variable, f"{vector}[row[i]]"
        if variable.name not in self._imputed or variable.name in self._noisy:
            message = f"`{format_expression(call)}` needs a formula `{variable.name} | mi() ~ ...`."
            raise MixlangError(
                message, call.span, "add it; for a predictor with a known error, use `me(x, se)`"
            )
        return label, variable, variable.row_reference

    def _ensure_measured_column(self, name: str, error: ast.Expr, call: ast.Call) -> _MeasuredColumn:
        values = self._variables.evaluate_numeric(error)
        if (is_invalid := values <= 0).any():
            raise MixlangError(
                f"The error `{format_expression(error)}` is {format_float(values[np.argmax(is_invalid)])} in "
                f"row {self._variables.table.row_numbers[np.argmax(is_invalid)]}, but must be positive.",
                error.span,
                "correct the data; for an exact value give a tiny error",
            )
        error_name = self._variables.ensure_column(error)
        self._subsets.setdefault(name, []).append(self.subset)
        if name not in self._measured:
            label = format_brms_label(name)
            vector, mean, sd = (
                format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name(each)))
                for each in (f"{label}_true", f"meanme_me{label}", f"sdme_me{label}")
            )
            self._measured[name] = _MeasuredColumn(name, error_name, vector, mean, sd)
        if self._measured[name].error != error_name:
            raise MixlangError(f"`{name}` has two different errors.", call.span, "give every `me()` the same")
        return self._measured[name]

    def write_measurement_model(self) -> tuple[list[str], list[tuple[str, str]]]:
        """Return the statements about the true values of every `me()`, and their hyperpriors."""
        columns = list(self._measured.values())
        labels = [(f"me{format_brms_label(column.name)}",) * 2 for column in columns]
        priors = [
            (getattr(column, field), add_prior_bounds(distribution or "flat()", lower, ""))
            for cls, field, lower in (("meanme", "mean", ""), ("sdme", "sd", "0"))
            for column, distribution in zip(
                columns, self._priors.find_for_coefficients(PriorSelector(cls), labels), strict=True
            )
        ]
        if not columns[1:] and all(None in subsets for subsets in self._subsets.values()):
            return [line for column in columns for line in self._write_calibration(column)], priors
        lines = [
            f"{format_name(each.name)}[i] ~ N({each.vector}[row[i]], {format_name(each.error)}[i])"
            + self._format_clauses(each)
            for each in columns
        ]
        if not columns[1:]:
            return [*lines, f"{columns[0].vector}[.] ~ N({columns[0].mean}, {columns[0].sd})"], priors
        matrix = format_name(*self._names.allocate_parameter_name(self._names.allocate_column_name("corme")))
        priors.append((matrix, self._priors.find_prior(PriorSelector("corme")) or "LKJCorr(1)"))
        vectors, means = ", ".join(f"{c.vector}[.]" for c in columns), ", ".join(c.mean for c in columns)
        diagonal = f"diag({', '.join(column.sd for column in columns)})"
        return [*lines, f"[{vectors}] ~ MVNormal([{means}], {diagonal} * {matrix} * {diagonal})"], priors

    def _format_clauses(self, column: _MeasuredColumn) -> str:
        """Format the clauses of the measurement of `column`, which covers the rows of its responses."""
        subsets = self._subsets[column.name]
        if None in subsets:
            return " auxiliary"
        conditions = (format_operand(each, Precedence.COMPARISON) for each in dict.fromkeys(subsets) if each)
        return f" where {' or '.join(conditions)} auxiliary"

    def _write_calibration(self, column: _MeasuredColumn) -> list[str]:
        """Write the measurement, then the true value given it, so that new rows are predicted from theirs."""
        name, error, mean, sd = format_name(column.name), format_name(column.error), column.mean, column.sd
        reliability = format_name(
            self._names.allocate_column_name(f"{format_brms_label(column.name)}_reliability")
        )
        return [
            f"# The true {name} is N({mean}, {sd}), and is measured with the sd {error}.",
            f"{name}[i] ~ N({mean}, sqrt({sd}^2 + {error}[i]^2)) auxiliary",
            f"{reliability}[j] = {sd}^2 / ({sd}^2 + {error}[j]^2)",
            f"{column.vector}[j] ~ N({mean} + {reliability}[j] * ({name}[j] - {mean}), "
            f"sqrt({reliability}[j]) * {error}[j])",
        ]
