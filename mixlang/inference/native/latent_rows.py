"""Normal likelihoods as linear functions of latent normal values that each belong to one row.

Missing predictors and the true values of noisy ones are such values.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mixlang.common.arrays import Bools, Ints
from mixlang.ir.algebra import ONE, ZERO, Symbol, rename_keys
from mixlang.ir.distributions import DistributionNode, iter_argument_exprs
from mixlang.ir.expressions import Apply, AxisData, Const, Data, Expr, Linear, Ref, find_refs, walk_expression
from mixlang.ir.model import CheckedModel, Likelihood, Prior, get_prior_dependencies
from mixlang.ir.row_weights import find_observed_rows

_POSITIVE_FUNCTIONS = frozenset({"exp", "logistic", "softplus", "log1p_exp"})
_SIGN_PRESERVING_FUNCTIONS = frozenset({"+", "*", "/", "^", "sqrt", "square"})  # of positive arguments


@dataclass(frozen=True)
class AffineForm:
    """`offset` plus the standardised deviation of each latent vector times its entry of `slopes`."""

    offset: Symbol
    slopes: Mapping[str, Symbol]

    def __add__(self, other: AffineForm) -> AffineForm:
        names = dict.fromkeys([*self.slopes, *other.slopes])
        slopes = {name: self.slopes.get(name, ZERO) + other.slopes.get(name, ZERO) for name in names}
        return AffineForm(self.offset + other.offset, slopes)

    def __mul__(self, factor: Symbol) -> AffineForm:
        return AffineForm(self.offset * factor, {name: x * factor for name, x in self.slopes.items()})


@dataclass(frozen=True, eq=False)
class LatentRows:
    """The latent vectors of a model, and the means of the likelihoods that read them."""

    priors: tuple[Prior, ...]  # in the model's order
    levels: Mapping[str, Ints]  # of each vector: the level that belongs to each row, or -1
    means: Mapping[int, AffineForm]  # by the index of a likelihood; the slopes are 0 in its unobserved rows
    rows: AxisData  # the model's, with the arrays that `means` add


class _UnsuitableVectorError(Exception):
    """The vector in `args` cannot be integrated out."""


def find_latent_rows(model: CheckedModel) -> LatentRows | None:
    """Return the vectors of `model` that can be integrated out row by row, or None if it has none."""
    priors = {prior.names[0]: prior for prior in model.priors if _is_independent_normal(prior, model)}
    while priors:
        try:
            return _Linearizer(model, priors).build_latent_rows()
        except _UnsuitableVectorError as error:
            del priors[error.args[0]]
    return None


def _is_independent_normal(prior: Prior, model: CheckedModel) -> bool:
    parameter, distribution = model.parameters[prior.names[0]], prior.distribution
    has_no_options = prior == Prior(prior.names[:1], distribution, prior.span)
    if not (has_no_options and distribution.is_normal and parameter.dimension and parameter.kind == "free"):
        return False
    axis_data = model.design.get_axis_data(parameter.dimension)
    return not (parameter.lower or parameter.upper) and _is_positive(distribution.scale, axis_data, model)


def _is_positive(expr: Expr | None, axis_data: AxisData, model: CheckedModel) -> bool:
    """Return whether `expr` is positive at all values. Only then does its square constrain no less."""
    match expr:
        case Const(value):
            return value > 0
        case Data(key):
            return bool((axis_data.values[key] > 0).all())
        case Ref(name):
            return isinstance(lower := model.parameters[name].lower, Const) and lower.value >= 0
        case Apply(function, args) if function in _SIGN_PRESERVING_FUNCTIONS:
            return all(_is_positive(arg, axis_data, model) for arg in args)
        case Apply(function):
            return function in _POSITIVE_FUNCTIONS
        case Linear(terms, offset):
            parts = [part for term in terms for part in (term.ref, term.column, term.scale) if part]
            parts += [] if offset == Const(0.0) else [offset]
            return all(_is_positive(part, axis_data, model) for part in parts)
    return False


class _Linearizer:
    """Expands the means of the likelihoods of `model` in the deviations of the vectors of `priors`."""

    def __init__(self, model: CheckedModel, priors: Mapping[str, Prior]) -> None:
        self._model, self._priors, rows = model, priors, model.design.rows
        self._values, self._codes = dict(rows.values), dict(rows.codes)
        self._levels = {name: np.full(rows.size, -1) for name in priors}

    def build_latent_rows(self) -> LatentRows:
        self._reject_names(self._generate_other_uses())
        means = {
            index: self._expand_mean(index, likelihood)
            for index, likelihood in enumerate(self._model.likelihoods)
            if self._find_latent_names(*iter_argument_exprs(likelihood.distribution))
        }
        for name, prior in self._priors.items():
            levels = self._levels[name][self._levels[name] >= 0]
            is_shared, is_complete = len(np.unique(levels)) < len(levels), len(levels) == self._count(name)
            # Nothing would keep the mean of a level without a row in the domain of a function.
            if is_shared or not len(levels) or not (is_complete or _is_polynomial(prior.distribution)):
                raise _UnsuitableVectorError(name)
        rows = AxisData(self._model.design.rows.size, self._values, self._codes)
        return LatentRows(tuple(self._priors.values()), self._levels, means, rows)

    def _count(self, name: str) -> int:
        return self._model.get_shape(name)[0]

    def _find_latent_names(self, *exprs: Expr | None) -> list[str]:
        return [ref.name for ref in find_refs(*filter(None, exprs)) if ref.name in self._priors]

    def _reject_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._priors:
                raise _UnsuitableVectorError(name)

    def _generate_other_uses(self) -> Iterator[str]:
        """Yield the parameters that occur outside the means of normal likelihoods and of latent priors."""
        model = self._model
        for parameter in model.parameters.values():
            yield from self._find_latent_names(parameter.lower, parameter.upper)
        for prior in model.priors:
            if prior.names[0] in self._priors:
                yield from self._find_latent_names(prior.distribution.scale)
            else:
                yield from get_prior_dependencies(prior)
        for dependence in [x.dependence for x in model.priors] + [x.dependence for x in model.likelihoods]:
            if dependence:
                yield from self._find_latent_names(*dependence.structure.exprs)
        for likelihood in model.likelihoods:
            distribution = likelihood.distribution
            has_no_options = distribution.is_normal and not (likelihood.dependence or likelihood.weight)
            if has_no_options and _is_positive(distribution.scale, model.design.rows, model):
                yield from self._find_latent_names(distribution.scale)
            else:
                yield from self._find_latent_names(*iter_argument_exprs(distribution))

    def _expand_mean(self, index: int, likelihood: Likelihood) -> AffineForm:
        is_observed = find_observed_rows(likelihood, self._model.design.rows)
        form = self._expand(likelihood.distribution.location or Const(0.0), is_observed)
        if is_observed.all():
            return form
        if not _is_polynomial(likelihood.distribution):  # it may not be finite at the placeholder values
            self._reject_names(form.slopes)
        self._values[key := f"\0observed {index}"] = is_observed.astype(float)  # no column has such a key
        return replace(form, slopes=(form * Symbol(Data(key))).slopes)

    def _expand(self, expr: Expr, is_used: Bools) -> AffineForm:
        """Return `expr`, whose value matters in the rows `is_used`, as a function of the deviations."""
        if not (names := self._find_latent_names(expr)):
            return AffineForm(Symbol(expr), {})
        match expr:
            case Ref(name, str(key)):
                return self._expand_level(name, self._codes[key], is_used)
            case Linear(terms, offset):
                others = tuple(x for x in terms if not self._find_latent_names(x.ref, x.scale))
                form = AffineForm(Symbol(Linear(others, offset) if others else offset), {})
                for term in (term for term in terms if term not in others):
                    factor = Symbol(term.column) * Symbol(term.scale or Const(1.0))
                    form += self._expand(Apply("*", (term.ref, factor.expr)), is_used)
                return form
            case Apply("+", (left, right)):
                return self._expand(left, is_used) + self._expand(right, is_used)
            case Apply("-", (left, right)):
                return self._expand(left, is_used) + self._expand(right, is_used) * -ONE
            case Apply("neg", (operand,)):
                return self._expand(operand, is_used) * -ONE
            case Apply("/", (left, right)) if not self._find_latent_names(right):
                return self._expand(left, is_used) * (ONE / Symbol(right))
            case Apply("*", (left, right)):
                for factor_expr, operand in ((left, right), (right, left)):
                    if not self._find_latent_names(factor_expr):
                        is_nonzero = self._find_nonzero_rows(factor_expr)
                        return self._expand(operand, is_used & is_nonzero) * Symbol(factor_expr)
        raise _UnsuitableVectorError(names[-1])

    def _find_nonzero_rows(self, expr: Expr) -> Bools:
        """Return the rows in which no factor of `expr` is a column with the value 0."""
        match expr:
            case Data(key):
                return np.asarray(self._values[key] != 0)
            case Apply("*", (left, right)):
                return self._find_nonzero_rows(left) & self._find_nonzero_rows(right)
        return np.ones(self._model.design.rows.size, bool)

    def _expand_level(self, name: str, codes: Ints, is_used: Bools) -> AffineForm:
        """Return the vector `name` at `codes`, as its prior's mean plus its sd times its deviation."""
        levels = self._levels[name]
        if ((levels != codes) & (levels >= 0) & is_used).any() or is_used.sum() > self._count(name):
            raise _UnsuitableVectorError(name)
        levels[is_used] = codes[is_used]
        axis_data = self._model.design.get_axis_data(self._model.parameters[name].dimension)
        distribution = self._priors[name].distribution
        mean, sd = (
            rename_keys(
                expr or Const(0.0),
                lambda key: _add_array(self._values, axis_data.values[key][codes]),
                lambda key: _add_array(self._codes, axis_data.codes[key][codes]),
            )
            for expr in (distribution.location, distribution.scale)
        )
        return self._expand(mean, is_used) + AffineForm(ZERO, {name: Symbol(sd)})


def _add_array[T: np.generic](arrays: dict[str, NDArray[T]], array: NDArray[T]) -> str:
    """Return the key of `array` in `arrays`, where it is added unless an equal one exists."""
    key = next(
        (key for key, each in arrays.items() if np.array_equal(each, array)), f"\0latent {len(arrays)}"
    )
    arrays[key] = array
    return key


def _is_polynomial(distribution: DistributionNode) -> bool:
    nodes = walk_expression(distribution.location or Const(0.0))
    return all(node.function in ("+", "-", "*", "neg") for node in nodes if isinstance(node, Apply))
