"""Writes the equations and priors of smooths, Gaussian processes, monotonic effects and basis columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.data.levels import drop_unused_levels
from mixlang.formulas.default_priors import ResponseScale
from mixlang.formulas.length_priors import format_length_prior
from mixlang.formulas.model_matrix import CodedTerm
from mixlang.formulas.name_allocator import NameAllocator, append_suffix, format_name
from mixlang.formulas.priors import PriorMatcher, PriorSelector
from mixlang.formulas.special_terms import (
    BasisColumn,
    SpecialCall,
    get_usage,
    parse_special_call,
    translate_literal,
)
from mixlang.formulas.term_algebra import RightSide
from mixlang.formulas.variables import FormulaVariable, VariableRegistry
from mixlang.ir.bases import OptionValue
from mixlang.model_data.bases.evaluation import locate_errors
from mixlang.model_data.bases.inputs import BasisInput, BasisRequest, BasisState
from mixlang.model_data.bases.processes import select_points
from mixlang.model_data.bases.registry import BASIS_KINDS
from mixlang.syntax import ast
from mixlang.syntax.identifiers import NameParts, format_brms_label, quote_string
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number

# A smooth's unpenalised slope offsets the trend of its penalised columns, so it can far exceed the net trend.
_SMOOTH_SLOPE_SCALE = 10.0


@dataclass(frozen=True)
class TermContext:
    """The predictor that a term belongs to. The class of `selector` is irrelevant."""

    selector: PriorSelector
    suffix: str
    response_scale: ResponseScale
    slope_prior: str | None = None  # the default, if it is not scaled to the response

    def prefix_label(self, prefix: str, label: str) -> NameParts:
        """Return brms's name for the parameter of the class `prefix` that belongs to the term `label`."""
        return tuple(f"{prefix}{self.suffix}_{label}".split(":"))


@dataclass(frozen=True, eq=False)
class _Curve:
    """One function of a term: the whole term, or that for one level of its `by`."""

    special: SpecialCall
    request: BasisRequest
    arguments: str  # of the call in the predictor
    label: str  # in brms, without `by`
    by_label: str = ""


@dataclass(frozen=True)
class _MonotonicTerm:
    parts: NameParts
    inputs: Sequence[str]  # the text of each monotonic predictor
    is_grouped: bool


class SpecialTermWriter:
    """Registers the variables of special terms, and collects the statements of their functions."""

    def __init__(
        self,
        variables: VariableRegistry,
        names: NameAllocator,
        priors: PriorMatcher,
        right_sides: Sequence[RightSide],
    ) -> None:
        self._variables, self._names, self._priors = variables, names, priors
        self._monotonic_inputs: dict[FormulaVariable, str] = {}
        self._monotonic_terms: dict[str, _MonotonicTerm] = {}  # by the text of the coefficient
        self._bases: dict[ast.Call, tuple[SpecialCall, str, Floats]] = {}
        self.statements: list[str] = []
        self._hyperpriors: list[tuple[str, str | None]] = []  # None stands for the default prior of an sd
        for expr in dict.fromkeys(expr for right in right_sides for expr in right.get_predictors()):
            with locate_errors(expr.span):
                if isinstance(expr, BasisColumn):
                    variables.register_variable(expr, self._create_basis_variable(expr))
                elif get_usage(expr) == "multiplier":
                    variables.register_variable(expr, self._create_monotonic_variable(expr))
        # Each coded column of an interaction with `mo()` has its own simplex, and so needs its own term.
        self.split_factors = {
            variable
            for right in right_sides
            for terms in (right.population, *(group.terms for group in right.groups))
            for term in terms.terms
            if "multiplier" in map(get_usage, term)
            for variable in map(variables.get_variable, term)
            if variable.labels
        }

    def pop_hyperpriors(self, scale: float) -> list[tuple[str, str]]:
        """Return each hyperparameter since the last call with its prior. An sd's has `scale` by default."""
        pending, self._hyperpriors = self._hyperpriors, []
        return [(name, text or f"t(3, 0, {format_number(scale)})") for name, text in pending]

    def _read_input(self, expr: ast.Expr) -> tuple[BasisInput, str]:
        """Return the values of `expr`, and its text in equations."""
        variables, label = self._variables, format_expression(expr)
        if not variables.is_factor(expr):
            text = format_expression(variables.translate_expression(expr))
            return BasisInput(label, variables.evaluate_numeric(expr)), text
        column, name = drop_unused_levels(variables.evaluate_categorical(expr)), variables.ensure_column(expr)
        if not isinstance(expr, ast.Name):
            variables.declare_factor(name)
        item = BasisInput(label, column.codes.astype(float), column.levels, column.ordered)
        return item, f"{format_name(name)}[i]"

    def _read_inputs(self, special: SpecialCall) -> tuple[BasisRequest, str]:
        inputs, texts = zip(*map(self._read_input, special.inputs), strict=True)
        return BasisRequest(inputs, special.options), ", ".join(texts)

    def _learn_basis(self, special: SpecialCall) -> tuple[SpecialCall, str, Floats]:
        """Return `special` with what it learns from dropped rows, as in R; its input's text; its columns."""
        (request, text), kind = self._read_inputs(special), BASIS_KINDS[special.term.kind]
        (item,) = request.inputs
        if item.levels is None and len(
            values := self._variables.evaluate_before_dropping(special.inputs[0])
        ) > len(item.values):
            assert kind.get_fixed_options
            state = kind.learn(replace(request, inputs=(replace(item, values=values),)))
            special = replace(special, options={**special.options, **kind.get_fixed_options(state)})
            request = replace(request, options=special.options)
        return special, text, kind.evaluate(kind.learn(request), request.inputs)

    def _create_basis_variable(self, expr: BasisColumn) -> FormulaVariable:
        call = ast.Call(expr.function, expr.args, expr.keywords, span=expr.span)
        if call not in self._bases:
            self._bases[call] = self._learn_basis(parse_special_call(call))
        special, text, matrix = self._bases[call]
        arguments = [text, *_format_options(special), f"column={expr.index + 1}"]
        name = self._variables.define_column(
            _format_label(call) + str(expr.index + 1) * (matrix.shape[1] > 1),
            f"{special.term.kind}({', '.join(arguments)})",
        )
        return FormulaVariable(name, matrix[:, expr.index])

    def _create_monotonic_variable(self, expr: ast.Expr) -> FormulaVariable:
        special = parse_special_call(expr)
        request, text = self._read_inputs(special)
        state = BASIS_KINDS[special.term.kind].learn(request)
        name = self._names.allocate_column_name(_format_label(expr))
        # Equal steps give the scale of the default prior.
        variable = FormulaVariable(name, request.inputs[0].values - state["minimum"])
        self._monotonic_inputs[variable] = text
        return variable

    def is_monotonic(self, variable: FormulaVariable) -> bool:
        """Return whether `variable` stands for a call of `mo()`, and so is no column."""
        return variable in self._monotonic_inputs

    def record_terms(self, effects: Sequence[CodedTerm], texts: Sequence[str], *, is_grouped: bool) -> None:
        """Record which of the summands `texts`, one for each of `effects`, are monotonic."""
        for effect, text in zip(effects, texts, strict=True):
            variables = (variable for variable, _ in effect.columns[0].factors)
            if inputs := [
                self._monotonic_inputs[item] for item in variables if item in self._monotonic_inputs
            ]:
                self._monotonic_terms[text] = _MonotonicTerm(effect.parts, inputs, is_grouped)

    def complete_summands(
        self, texts: Sequence[str], functions: Sequence[ast.Expr], context: TermContext
    ) -> list[str]:
        """Return the summands `texts` with their monotonic steps, followed by those for `functions`."""
        return [*self._multiply_by_steps(texts, context), *self._write_functions(functions, context)]

    def _multiply_by_steps(self, texts: Sequence[str], context: TermContext) -> list[str]:
        """Add the population and group coefficients of each monotonic term, and multiply by its steps."""
        summands = [text for text in texts if text not in self._monotonic_terms]
        coefficients: dict[frozenset[str], tuple[str, list[str]]] = {}
        for text in (text for text in texts if text in self._monotonic_terms):
            term = self._monotonic_terms.pop(text)
            key, label, inputs = frozenset(term.parts), ":".join(term.parts), term.inputs
            if not term.is_grouped:
                steps = (self._write_steps(f"{label}{k}", item, context) for k, item in enumerate(inputs, 1))
                coefficients[key] = " * ".join(steps), [text]
            elif key in coefficients:
                coefficients[key][1].append(text)
            else:
                message = f"The monotonic term `{label}` varies by a group, but is no population term."
                raise MixlangError(message, fix="add it to the population terms, as in `mo(x) + (mo(x) | g)`")
        return summands + [
            f"({' + '.join(texts)}) * {steps}" if texts[1:] else f"{texts[0]} * {steps}"
            for steps, texts in coefficients.values()
        ]

    def _write_steps(self, label: str, input_text: str, context: TermContext) -> str:
        name = format_name(*self._names.allocate_parameter_name(*context.prefix_label("simo", label)))
        text = self._find_prior(context, "simo", label) or "dirichlet(1)"
        match parse_expression(text):
            case ast.Call(function, (alpha,), ()) if function.id.lower() == "dirichlet":
                self.statements.append(
                    f"{name}(.) ~ Monotonic(alpha={format_expression(translate_literal(alpha))})"
                )
                return f"{name}({input_text})"
        raise MixlangError(
            f"The prior of the class `simo` must be a Dirichlet, got {text}.", fix="write `dirichlet(1)`"
        )

    def _find_prior(self, context: TermContext, cls: str, label: str) -> str | None:
        return self._priors.find_for_coefficients(replace(context.selector, cls=cls), [(label, label)])[0]

    def _declare_parameter(self, parts: NameParts, distribution: str | None) -> str:
        name = format_name(*self._names.allocate_parameter_name(*parts))
        self._hyperpriors.append((name, distribution))
        return name

    def _write_functions(self, calls: Sequence[ast.Expr], context: TermContext) -> list[str]:
        """Return the summands for `calls`, such as `s(x)`, and record their statements."""
        summands: list[str] = []
        for call in calls:
            with locate_errors(call.span):
                summands += (
                    self._write_curve(curve, context) for curve in self._list_curves(parse_special_call(call))
                )
        return summands

    def _list_curves(self, special: SpecialCall) -> Iterator[_Curve]:
        request, text = self._read_inputs(special)
        curve = _Curve(
            special, request, text, special.call.function.id + "".join(map(_format_label, special.inputs))
        )
        if special.by is None:
            yield curve
            return
        (by, by_text), by_label = self._read_input(special.by), _format_label(special.by)
        if by.levels is None:
            request = replace(request, by=by.values)
            yield replace(curve, request=request, arguments=f"{text}, by={by_text}", by_label=by_label)
            return
        # As in R, the first level of an ordered factor is the reference of a smooth, and has none.
        first_code = int(by.is_ordered and BASIS_KINDS[special.term.kind].role == "smooth")
        for code, level in list(enumerate(by.levels))[first_code:]:
            yield replace(
                curve,
                request=replace(request, by=1.0 * (by.values == code), is_by_level=True),
                arguments=f"{text}, by={by_text} == {quote_string(level)}",
                by_label=by_label + format_brms_label(level).replace(":", ""),
            )

    def _write_curve(self, curve: _Curve, context: TermContext) -> str:
        kind = BASIS_KINDS[curve.special.term.kind]
        state, is_smooth = kind.learn(curve.request), kind.role == "smooth"
        arguments = (self._declare_smooth if is_smooth else self._declare_process)(curve, state, context)
        parts = context.prefix_label("s" if is_smooth else "f", curve.label + curve.by_label)
        name = format_name(*self._names.allocate_parameter_name(*parts))
        keywords = [f"{key}={_format_vector(names)}" for key, names in arguments.items() if names]
        keywords += _format_options(curve.special)
        self.statements.append(f"{name}(.) ~ {curve.special.term.kind}({', '.join(keywords)})")
        return f"{name}({curve.arguments})"

    def _declare_smooth(self, curve: _Curve, state: BasisState, context: TermContext) -> dict[str, list[str]]:
        distribution = self._find_prior(context, "sds", format_expression(curve.special.call))
        sds = [
            self._declare_parameter(
                context.prefix_label("sds", f"{curve.label}{curve.by_label}_{k}"), distribution
            )
            for k in range(1, len(state["blocks"]) + 1)
        ]
        request, slopes = curve.request, []
        columns = BASIS_KINDS[curve.special.term.kind].evaluate(state, request.inputs)[
            :, sum(state["blocks"]) :
        ]
        for k, column in enumerate(columns.T, 1):
            label = ":".join(filter(None, [curve.label, curve.by_label])) + f"_{k}"
            values = column if request.by is None else (column * request.by)[request.by != 0]
            scale = _SMOOTH_SLOPE_SCALE * context.response_scale.unit / np.sqrt(np.mean(values**2))
            distribution = (
                self._find_prior(context, "b", label)
                or context.slope_prior
                or f"N(0, {format_number(float(f'{scale:.2g}'))})"
            )
            self._priors.record_prior(replace(context.selector, coef=label), distribution)
            slopes.append(
                self._declare_parameter(append_suffix(tuple(label.split(":")), context.suffix), distribution)
            )
        return {"sd": sds, "slope": slopes}

    def _declare_process(
        self, curve: _Curve, state: BasisState, context: TermContext
    ) -> dict[str, list[str]]:
        label, points = curve.label + curve.by_label, select_points(curve.request) / state["scale"]
        sd = self._declare_parameter(
            context.prefix_label("sdgp", label), self._find_prior(context, "sdgp", label)
        )
        points_by_label = {label: points}
        if not curve.request.get_flag("iso", default=True) and points.shape[1] > 1:
            inputs = enumerate(curve.special.inputs)
            points_by_label = {label + _format_label(expr): points[:, [k]] for k, expr in inputs}
        lengths = []
        for coef, coordinates in points_by_label.items():
            if not (
                distribution := self._find_prior(context, "lscale", coef) or format_length_prior(coordinates)
            ):
                message = f"`{coef}` has too few distinct values for a default prior of its length scale."
                raise MixlangError(message, fix='use a linear term, or give a prior of the class "lscale"')
            lengths.append(self._declare_parameter(context.prefix_label("lscale", coef), distribution))
        return {"sd": [sd], "length": lengths}


def _format_label(expr: ast.Expr) -> str:
    return format_brms_label(format_expression(expr))


def _format_vector(items: Sequence[str]) -> str:
    return f"[{', '.join(items)}]" if items[1:] else items[0]


def _format_value(value: OptionValue) -> str:
    if isinstance(value, tuple):
        return _format_vector([_format_value(item) for item in value])
    return quote_string(value) if isinstance(value, str) else format_number(value)


def _format_options(special: SpecialCall) -> list[str]:
    names = BASIS_KINDS[special.term.kind].options
    return [f"{name}={_format_value(special.options[name])}" for name in names if name in special.options]
