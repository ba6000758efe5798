"""Recognition of the checked models that are linear mixed models with independent priors."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, replace
from math import prod

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.inference.likelihood.terms import GroupColumn, expand_predictor
from mixlang.ir.distributions import DistributionCall, DistributionNode, iter_argument_exprs
from mixlang.ir.expressions import Const, Expr, Linear, Ref, Term, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, GroupEffect, Likelihood, Prior

MAX_COEFFICIENT_COUNT = 2500  # an eigendecomposition of this order takes seconds
MAX_VECTOR_ELEMENTS = 100  # of population vectors, which NUTS indexes without a column for each element
MAX_COLUMN_ELEMENTS = 60_000_000


class UnsuitableModelError(Exception):
    """The Gibbs sampler would not be exact, accurate or efficient for a model. The message says why."""


def require_property(condition: object, requirement: str) -> None:
    """Raise an `UnsuitableModelError` that names `requirement` unless `condition` is true."""
    if not condition:
        raise UnsuitableModelError(f"The Gibbs sampler requires {requirement}.")


@dataclass(frozen=True)
class CovarianceTerms:
    """The group effects that one prior covers."""

    effects: tuple[GroupEffect, ...]
    sds: tuple[str, ...]
    correlation: str | None
    eta: float


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    codes: Ints
    level_count: int
    covariances: tuple[CovarianceTerms, ...]
    columns: Floats  # (terms, rows)


@dataclass(frozen=True, eq=False)
class ShiftedOutcome:
    """The outcome `log(observations - shift) - offset`, for the parameter `name` from `lower` to `upper`."""

    name: str
    observations: Floats
    offset: Floats
    lower: float
    upper: float

    @property
    def minimum(self) -> float:
        return float(self.observations.min())

    @property
    def central_value(self) -> float:
        """A shift within the bounds, at which the preparation evaluates the outcome."""
        return float(self.upper - min(self.observations.std(), (self.upper - self.lower) / 2))


@dataclass(frozen=True, eq=False)
class LinearMixedModel:
    """`outcome ~ Normal(columns.T @ coefficients + group effects, sigma)`, with the offset subtracted."""

    outcome: Floats
    coefficients: tuple[Ref, ...]
    columns: Floats  # (coefficients, rows), for each coefficient plus the shift of its prior
    shifts: Mapping[int, Floats]  # the weights of the other coefficients in the shift, by coefficient
    factors: tuple[GroupingFactor, ...]
    sigma: str
    priors: Mapping[str, DistributionNode]  # of the coefficients, the sds and the outcome's shift
    shifted_outcome: ShiftedOutcome | None = None  # `outcome` is this at its central value


def recognize_model(model: CheckedModel) -> LinearMixedModel:
    """Return `model` as a linear mixed model, or raise an `UnsuitableModelError`."""
    require_property(len(model.likelihoods) == 1, "one likelihood")
    outcome, mean, sigma, shifted = _read_likelihood(model)
    require_property(
        all(_has_only_fields(prior, "shift") for prior in model.priors), "priors without options"
    )
    require_property(not model.functions, "a mean without basis functions")
    _validate_size(model)
    try:
        predictor = expand_predictor(model, mean)
    except MixlangError:
        raise UnsuitableModelError("The Gibbs sampler requires a linear mean.") from None
    priors = {name: prior for prior in model.priors for name in prior.names}
    factors = _collect_factors(model, priors, predictor.groups)
    coefficients = tuple(predictor.population)
    covariances = [covariance for factor in factors for covariance in factor.covariances]
    scales = [sigma, *(name for covariance in covariances for name in covariance.sds)]
    scalars = [*scales, *([shifted.name] if shifted else [])]
    _validate_roles(model, coefficients, scalars, covariances)
    for lower in (model.parameters[name].lower for name in scales):
        require_property(isinstance(lower, Const) and lower.value >= 0, "positive sds")
    require_property(all(priors[name].shift is None for name in scalars), "sds without a shift")
    require_property(
        not any(priors[name].distribution.is_improper for name in scalars), "proper priors on the sds"
    )
    names = dict.fromkeys([*(ref.name for ref in coefficients), *scalars])
    columns = np.array([*predictor.population.values()]).reshape(len(coefficients), len(outcome))
    shifts = _read_shifts(coefficients, priors)
    for index, weights in shifts.items():
        for other in np.flatnonzero(weights):
            columns[other] -= weights[other] * columns[index]
    distributions = {name: _read_constant_prior(priors[name]) for name in names}
    shifted = shifted and replace(shifted, offset=shifted.offset + predictor.offset)
    return LinearMixedModel(
        outcome - predictor.offset, coefficients, columns, shifts, factors, sigma, distributions, shifted
    )


def find_parent_levels(child: GroupingFactor, parent: GroupingFactor) -> Ints | None:
    """Return the level of `parent` for each level of `child`, or None unless `child` is nested in it."""
    parents = np.zeros(child.level_count, np.int64)
    parents[child.codes] = parent.codes
    return parents if (parents[child.codes] == parent.codes).all() else None


def _validate_size(model: CheckedModel) -> None:
    """Require the dense columns of the population coefficients of `model` to be affordable."""
    pooled = {effect.parameter for effect in model.group_effects}
    names = [name for name, each in model.parameters.items() if each.kind == "free" and name not in pooled]
    sizes = [prod(model.get_shape(name)) for name in names]
    require_property(
        sum(size for size in sizes if size > 1) <= MAX_VECTOR_ELEMENTS, "short population vectors"
    )
    require_property(sum(sizes) <= MAX_COEFFICIENT_COUNT, "fewer coefficients")
    require_property(
        sum(sizes) * model.design.rows.size <= MAX_COLUMN_ELEMENTS, "fewer rows times coefficients"
    )


def _has_only_fields(statement: Likelihood | Prior, *names: str) -> bool:
    """Return whether all optional fields of `statement` but `names` have their defaults."""
    return all(
        field.default is MISSING or field.name in names or getattr(statement, field.name) == field.default
        for field in fields(statement)
    )


def _read_likelihood(model: CheckedModel) -> tuple[Floats, Ref | Linear, str, ShiftedOutcome | None]:
    likelihood = model.likelihoods[0]
    require_property(_has_only_fields(likelihood, "log_jacobian"), "independent, unweighted rows")
    distribution, spec = likelihood.distribution, likelihood.distribution.family_spec
    outcome = np.asarray(model.design.rows.values[likelihood.outcomes[0]], float)
    mean, sd, shifted = distribution.location, distribution.scale, None
    if spec and spec.shifted_log_arguments:
        mean, sd, shift = map(distribution.get_argument, spec.shifted_log_arguments)
        shifted = _read_shifted_outcome(model, outcome, shift)
        outcome = np.log(shifted.observations - shifted.central_value) - shifted.offset
    elif spec and spec.log_location_scale:
        outcome, (mean, sd) = np.log(outcome), map(distribution.get_argument, spec.log_location_scale)
    else:
        require_property(distribution.is_normal, "a normal or log-normal outcome")
    require_property(isinstance(mean, Ref | Linear), "a linear mean")
    assert isinstance(mean, Ref | Linear)
    return outcome, mean, _get_scalar_name(sd), shifted


def _read_shifted_outcome(model: CheckedModel, outcome: Floats, shift: Expr | None) -> ShiftedOutcome:
    """Return `outcome` in units of the parameter of `shift`, which may have a positive multiplier."""
    match shift:
        case Linear((Term(ref, Const(unit), None),), Const(0.0)) if unit > 0:
            pass
        case Ref() as ref:
            unit = 1.0
        case _:
            raise UnsuitableModelError("The Gibbs sampler requires the outcome's shift to be a parameter.")
    parameter, observations = model.parameters[_get_scalar_name(ref)], outcome / unit
    lower, upper = parameter.lower or Const(-np.inf), parameter.upper or Const(np.inf)
    require_property(isinstance(lower, Const) and isinstance(upper, Const), "constant bounds of the shift")
    assert isinstance(lower, Const) and isinstance(upper, Const)
    limit = min(upper.value, float(observations.min()))
    require_property(lower.value < limit and np.ptp(observations) > 0, "an outcome above its shift")
    return ShiftedOutcome(ref.name, observations, np.full(len(outcome), -np.log(unit)), lower.value, limit)


def _get_scalar_name(expr: Expr | None) -> str:
    require_property(isinstance(expr, Ref) and expr.index is None, "each sd to be a scalar parameter")
    assert isinstance(expr, Ref)
    return expr.name


def _collect_factors(
    model: CheckedModel, priors: Mapping[str, Prior], columns: Mapping[str, GroupColumn]
) -> tuple[GroupingFactor, ...]:
    effects = {effect.parameter: effect for effect in model.group_effects}
    members: dict[tuple[bytes, int], list[CovarianceTerms]] = {}
    for prior in (prior for prior in model.priors if prior.names[0] in effects):
        require_property(all(name in columns for name in prior.names), "each group effect to be in the mean")
        keys = {(columns[name].codes.tobytes(), model.get_shape(name)[0]) for name in prior.names}
        require_property(len(keys) == 1, "one level of correlated effects in each row")
        terms = tuple(effects[name] for name in prior.names)
        members.setdefault(keys.pop(), []).append(_read_covariance(prior, terms, priors))
    factors = []
    for (_, level_count), covariances in members.items():
        own = [columns[effect.parameter] for covariance in covariances for effect in covariance.effects]
        values = np.array([column.values for column in own])
        factors.append(GroupingFactor(own[0].codes, level_count, tuple(covariances), values))
    return tuple(factors)


def _read_covariance(
    prior: Prior, effects: tuple[GroupEffect, ...], priors: Mapping[str, Prior]
) -> CovarianceTerms:
    distribution, eta = prior.distribution, Const(1.0)
    marginals = distribution.marginals or (distribution,)
    require_property(prior.shift is None and len(marginals) == len(effects), "normal group effects")
    require_property(prior.dependence is None, "independent levels")
    for marginal, effect in zip(marginals, effects, strict=True):
        require_property(marginal.is_normal and effect.multiplier is None, "normal group effects")
        require_property(marginal.location == effect.location, "normal group effects")
    if correlation := distribution.correlation_name:
        argument = priors[correlation].distribution.get_argument("eta")
        require_property(isinstance(argument, Const), "a constant `eta`")
        assert isinstance(argument, Const)
        eta = argument
        # The covariance updates are conjugate to this density only.
        require_property(
            priors[correlation].distribution == DistributionCall("LKJCorr", {"eta": eta}), "an LKJ prior"
        )
    require_property(correlation or len(effects) == 1, "a correlation matrix for joint effects")
    sds = tuple(_get_scalar_name(marginal.scale) for marginal in marginals)
    return CovarianceTerms(effects, sds, correlation, eta.value)


def _validate_roles(
    model: CheckedModel,
    coefficients: Sequence[Ref],
    scalars: Sequence[str],
    covariances: Iterable[CovarianceTerms],
) -> None:
    """Require each element of each parameter to be exactly one coefficient, scalar, effect or correlation."""
    counts = Counter([*(ref.name for ref in coefficients), *scalars])
    unbounded = {ref.name for ref in coefficients}
    for covariance in covariances:
        names = [effect.parameter for effect in covariance.effects]
        unbounded.update(names)
        for name in filter(None, [*names, covariance.correlation]):
            counts[name] += prod(model.get_shape(name))
    expected = {name: prod(model.get_shape(name)) for name in model.parameters}
    require_property(dict(counts) == expected, "each parameter to have one role")
    for parameter in map(model.parameters.__getitem__, unbounded):
        require_property(
            (parameter.kind, parameter.lower, parameter.upper) == ("free", None, None), "unbounded effects"
        )


def _read_constant_prior(prior: Prior) -> DistributionNode:
    distribution = prior.distribution
    exprs = list(iter_argument_exprs(distribution))
    require_property(not find_refs(*exprs) and all(map(is_scalar, exprs)), "priors with constant arguments")
    spec = distribution.untruncated.family_spec
    is_simple = spec and (spec.has_cdf or spec.is_improper) and not spec.is_joint and len(prior.names) == 1
    require_property(is_simple, "univariate priors from a built-in family")
    return distribution


def _read_shifts(coefficients: Sequence[Ref], priors: Mapping[str, Prior]) -> dict[int, Floats]:
    indices, shifts = {ref: index for index, ref in enumerate(coefficients)}, {}
    for ref, index in indices.items():
        if (shift := priors[ref.name].shift) in (None, Const(0.0)):
            continue
        require_property(isinstance(shift, Linear) and shift.offset == Const(0.0), "a linear shift")
        assert isinstance(shift, Linear)
        shifts[index] = np.zeros(len(indices))
        for term in shift.terms:
            is_unmodified = term.ref in indices and term.scale is None and priors[term.ref.name].shift is None
            require_property(
                is_unmodified and isinstance(term.column, Const), "a shift that is linear in the coefficients"
            )
            assert isinstance(term.column, Const)
            shifts[index][indices[term.ref]] += term.column.value
    return shifts
