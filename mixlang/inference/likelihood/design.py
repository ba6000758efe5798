"""A checked model as the estimator reads it: a row distribution, its inputs, and the grouping factors.

The inputs of the distribution are the linear predictors and then the unconstrained scalars. Its expressions
refer to them by `MixedDesign.input_names`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import reduce
from typing import Literal

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.distributions.signature import ArgumentSpec, DistributionSpec
from mixlang.functions.registry import LINK_NAMES
from mixlang.inference.likelihood.factors import GroupFactor, build_factors
from mixlang.inference.likelihood.terms import (
    PredictorColumns,
    compute_qr_triangle,
    expand_predictor,
    format_reference,
    reject_model,
)
from mixlang.ir.distributions import DistributionCall, DistributionNode, HurdleNode, ZeroInflatedNode
from mixlang.ir.expressions import Apply, AxisData, Const, Expr, Linear, Ref, find_refs
from mixlang.ir.model import CheckedModel, Likelihood, Prior

MAIN_PREDICTOR = Ref("predictor 0")
_RANK_TOLERANCE = 1e-9
# The optional fields that the estimator implements, or that do not change the likelihood.
_SUPPORTED_OPTIONAL_FIELDS = ("categories", "log_jacobian", "weight", "ordered", "shift")
_SUPPORT_BY_CONSTRAINT: Mapping[str, ParameterSupport] = {"real": "real", "probability": "probability"}

type ParameterSupport = Literal["real", "positive", "probability", "threshold"]


@dataclass(frozen=True, eq=False)
class LinkedPredictor:
    """`offset + matrix @ whitened`, where the coefficients are `transform @ whitened`."""

    coefficients: tuple[Ref, ...]
    offset: Floats
    matrix: Floats  # (rows, coefficients), with orthogonal columns of mean square 1
    transform: Floats
    column_means: Floats  # subtracted from the columns of an ordinal predictor, and otherwise 0


@dataclass(frozen=True)
class ScalarParameter:
    ref: Ref
    expr: Expr  # its value, in terms of the unconstrained inputs
    is_threshold: bool


@dataclass(frozen=True, eq=False)
class MixedDesign:
    model: CheckedModel
    distribution: DistributionNode
    outcome: Floats
    predictors: tuple[LinkedPredictor, ...]  # the main predictor first
    scalars: tuple[ScalarParameter, ...]
    factors: tuple[GroupFactor, ...]
    grouped: tuple[int, ...]  # indices of the predictors that have group effects

    @property
    def axis_data(self) -> AxisData:
        return self.model.design.rows

    @property
    def input_names(self) -> list[str]:
        names = [f"predictor {index}" for index in range(len(self.predictors))]
        return names + [f"scalar {index}" for index in range(len(self.scalars))]

    @property
    def family(self) -> DistributionCall:
        distribution = self.distribution
        while isinstance(distribution, ZeroInflatedNode | HurdleNode):
            distribution = distribution.base
        assert isinstance(distribution, DistributionCall)
        return distribution

    @property
    def location_argument(self) -> ArgumentSpec:
        """Return the argument of `family` that holds the main predictor."""
        argument = find_location_argument(self.family.spec)
        assert argument
        return argument

    @property
    def is_linear_normal(self) -> bool:
        """Whether the outcome is unweighted and normal, and only its linear mean has group effects."""
        family = self.family
        is_normal = family is self.distribution and family.is_normal and not self.model.likelihoods[0].weight
        return is_normal and family.location == MAIN_PREDICTOR and set(self.grouped) <= {0}


def find_location_argument(spec: DistributionSpec) -> ArgumentSpec | None:
    """Return the argument of `spec` that holds the main predictor, or None if the family is not supported.

    The likelihood is not smooth in a parameter that bounds the support.
    """
    bounds = {spec.support.lower, spec.support.upper} - {spec.trials}
    if not (spec.is_univariate or spec.is_ordinal) or any(isinstance(bound, str) for bound in bounds):
        return None
    return next((a for a in spec.arguments if a.constraint in ("real", "positive", "probability")), None)


def build_mixed_design(model: CheckedModel) -> MixedDesign:
    """Return the design of `model`, or raise a `MixlangError` that names what is not supported."""
    _reject_unsupported_features(model)
    likelihood = model.likelihoods[0]
    collector = _InputCollector(model)
    distribution = collector.replace_distribution(likelihood.distribution)
    columns = [expand_predictor(model, predictor) for predictor in collector.predictors]
    scalars = tuple(collector.scalars.values())
    is_ordinal = any(scalar.is_threshold for scalar in scalars)
    grouped = tuple(index for index, each in enumerate(columns) if each.groups or each.penalized)
    design = MixedDesign(
        model,
        distribution,
        np.asarray(model.design.rows.values[likelihood.outcomes[0]], float),
        tuple(_build_predictor(model, each, is_ordinal and not index) for index, each in enumerate(columns)),
        scalars,
        build_factors(model, [columns[index] for index in grouped]),
        grouped,
    )
    _validate_parameter_roles(design)
    return design


def _reject_unsupported_features(model: CheckedModel) -> None:
    if len(model.likelihoods) > 1 or len(model.likelihoods[0].outcomes) > 1:
        reject_model(model, "more than one outcome")
    likelihood = model.likelihoods[0]
    if likelihood.dependence:
        reject_model(model, likelihood.dependence.description)
    for function in (function for function in model.functions if function.role != "smooth"):
        feature = f"the function `{function.name}(.)`; it takes smooths and the bases `poly`, `ns` and `bs`"
        reject_model(model, feature, function.coefficients[0])
    _reject_unsupported_fields(model, likelihood, "a likelihood")
    for prior in model.priors:
        _reject_unsupported_fields(model, prior, f"a distribution of `{prior.names[0]}`", prior.names[0])


def _reject_unsupported_fields(
    model: CheckedModel, statement: Likelihood | Prior, description: str, parameter: str | None = None
) -> None:
    """Raise if `statement` sets an optional field that the estimator would otherwise ignore."""
    for field in fields(statement):
        is_set = field.default is not MISSING and getattr(statement, field.name) != field.default
        if is_set and field.name not in _SUPPORTED_OPTIONAL_FIELDS:
            reject_model(model, f"{description} with a `{field.name}`", parameter)


class _InputCollector:
    """Replaces the linear predictors and scalar parameters in a distribution with numbered inputs."""

    def __init__(self, model: CheckedModel) -> None:
        self._model = model
        self._pooled = {effect.parameter for effect in model.group_effects} | model.basis_coefficients
        self.predictors: list[Ref | Linear] = [Linear(())]
        self.scalars: dict[Ref, ScalarParameter] = {}

    def replace_distribution(self, distribution: DistributionNode) -> DistributionNode:
        if isinstance(distribution, ZeroInflatedNode | HurdleNode):
            base = self.replace_distribution(distribution.base)
            return type(distribution)(self._replace_argument(distribution.p, "probability"), base)
        if not isinstance(distribution, DistributionCall):
            reject_model(self._model, f"`{type(distribution).__name__.removesuffix('Node')}` outcomes")
        spec = distribution.spec
        if (location := find_location_argument(spec)) is None:
            reject_model(self._model, f"the distribution `{spec.signature}`")
        constraints = {argument.name: argument.constraint for argument in spec.arguments}
        args: dict[str, Expr | tuple[Expr, ...]] = {}
        for name in sorted(distribution.args, key=lambda name: name == location.name):
            value = distribution.args[name]
            if isinstance(value, tuple):
                if constraints[name] != "ordered":
                    reject_model(self._model, f"the vector `{name}` of `{spec.display_name}`")
                args[name] = tuple(map(self._replace_threshold, value))
            elif name == location.name:
                args[name] = self._replace_location(value)
            else:
                support = _SUPPORT_BY_CONSTRAINT.get(constraints[name], "positive")
                args[name] = self._replace_argument(value, support)
        return DistributionCall(spec.name, args)

    def _add_scalar(self, ref: Ref, support: ParameterSupport) -> Expr:
        if ref not in self.scalars:
            expr: Expr = Ref(f"scalar {len(self.scalars)}")
            thresholds = [scalar.expr for scalar in self.scalars.values() if scalar.is_threshold]
            if support == "threshold" and thresholds:
                expr = Apply("+", (thresholds[-1], Apply("exp", (expr,))))
            elif support in ("positive", "probability"):
                expr = Apply("exp" if support == "positive" else "logistic", (expr,))
            self.scalars[ref] = ScalarParameter(ref, expr, support == "threshold")
        return self.scalars[ref].expr

    def _replace_threshold(self, expr: Expr) -> Expr:
        if not isinstance(expr, Ref) or not self._is_scalar(expr) or expr in self.scalars:
            reject_model(self._model, "thresholds that are not free parameters")
        return self._add_scalar(expr, "threshold")

    def _replace_location(self, expr: Expr) -> Expr:
        if not find_refs(expr):
            return expr
        if isinstance(expr, Apply):
            return Apply(expr.function, tuple(map(self._replace_location, expr.args)))
        if isinstance(expr, Ref) and expr in self.scalars:
            return self.scalars[expr].expr
        if not isinstance(expr, Ref | Linear) or self.predictors[0] != Linear(()):
            reject_model(self._model, f"a mean that is non-linear in `{find_refs(expr)[0].name}`")
        self.predictors[0] = expr
        return MAIN_PREDICTOR

    def _replace_argument(self, expr: Expr, support: ParameterSupport | None = None) -> Expr:
        """Replace the inputs of `expr`. `support` is its range if it is a whole argument or under a link."""
        if not find_refs(expr):
            return expr
        if isinstance(expr, Apply):
            inner: ParameterSupport | None = (
                "real" if support == "real" or expr.function in LINK_NAMES else None
            )
            return Apply(expr.function, tuple(self._replace_argument(arg, inner) for arg in expr.args))
        if isinstance(expr, Ref) and self._is_scalar(expr):
            return self._add_scalar(expr, support or ("positive" if self._is_positive(expr) else "real"))
        if not isinstance(expr, Ref | Linear):
            reject_model(self._model, f"an argument that is non-linear in `{find_refs(expr)[0].name}`")
        is_positive = support != "real" and all(
            self._is_scalar(r) and self._is_positive(r) for r in find_refs(expr)
        )
        if isinstance(expr, Linear) and is_positive:
            return self._replace_argument(_convert_to_arithmetic(expr))
        if expr not in self.predictors[1:]:
            self.predictors.append(expr)
        return Ref(f"predictor {self.predictors.index(expr, 1)}")

    def _is_scalar(self, ref: Ref) -> bool:
        return not isinstance(ref.index, str) and ref.name not in self._pooled

    def _is_positive(self, ref: Ref) -> bool:
        lower = self._model.parameters[ref.name].lower
        return isinstance(lower, Const) and lower.value >= 0


def _convert_to_arithmetic(linear: Linear) -> Expr:
    addends: list[Expr] = [] if linear.offset == Const(0.0) else [linear.offset]
    for term in linear.terms:
        coefficient = Apply("*", (term.ref, term.scale)) if term.scale else term.ref
        addends.append(Apply("*", (coefficient, term.column)))
    return reduce(lambda left, right: Apply("+", (left, right)), addends)


def _build_predictor(model: CheckedModel, columns: PredictorColumns, is_ordinal: bool) -> LinkedPredictor:
    coefficients, row_count = tuple(columns.population), len(columns.offset)
    matrix = np.array([*columns.population.values()]).reshape(len(coefficients), row_count).T
    norms = np.sqrt(np.einsum("np,np->p", matrix, matrix) / row_count)
    norms[norms == 0] = 1.0
    means = matrix.mean(axis=0) if is_ordinal else np.zeros(len(norms))
    matrix = (matrix - means if is_ordinal else matrix) / norms
    triangle = compute_qr_triangle(matrix) / row_count**0.5
    _validate_rank(model, coefficients, triangle, is_ordinal)
    inverse = np.linalg.inv(triangle)
    return LinkedPredictor(coefficients, columns.offset, matrix @ inverse, inverse / norms[:, None], means)


def _validate_rank(model: CheckedModel, columns: Sequence[Ref], triangle: Floats, is_ordinal: bool) -> None:
    """Raise if the R factor `triangle` shows that one of `columns` depends on earlier ones."""
    pivots = np.zeros(len(columns))
    pivots[: len(triangle)] = np.abs(triangle.diagonal())
    if (pivots > _RANK_TOLERANCE).all():
        return
    index = int((pivots <= _RANK_TOLERANCE).argmax())
    weights = np.linalg.solve(triangle[:index, :index], triangle[:index, index])
    names = [format_reference(model, ref) for ref in columns]
    others = [names[other] for other in np.flatnonzero(np.abs(weights) > 1e-6)]
    cause = "is constant, like the thresholds" if is_ordinal else "is all zeros"
    if others:
        cause = f"is a linear combination of {format_list(others)}"
    message = f"The design is rank deficient: the column of `{names[index]}` {cause}."
    raise MixlangError(message, model.likelihoods[0].span, "remove one of these terms")


def list_estimated_parameters(design: MixedDesign) -> Iterator[Ref]:
    """Yield the coefficients, the scalar parameters and the parameters of the group sds of `design`."""
    yield from (ref for predictor in design.predictors for ref in predictor.coefficients)
    yield from (scalar.ref for scalar in design.scalars)
    blocks = (block for factor in design.factors for block in factor.blocks)
    yield from dict.fromkeys(ref for block in blocks for ref in block.sd_parameters)


def _validate_parameter_roles(design: MixedDesign) -> None:
    model, counts = design.model, Counter(list_estimated_parameters(design))
    for ref in (ref for ref, count in counts.items() if count > 1):
        reject_model(model, f"`{ref.name}` in more than one predictor or scale", ref.name)
    element_counts = Counter(ref.name for ref in counts)
    pooled = {effect.parameter for effect in model.group_effects} | model.basis_coefficients
    pooled.update(block.correlation or "" for factor in design.factors for block in factor.blocks)
    for name in model.parameters:
        if name not in pooled and element_counts[name] != np.prod(model.get_shape(name)):
            reject_model(model, f"`{name}`, which the likelihood does not determine", name)
