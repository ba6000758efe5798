"""The log prior and the log-likelihood as forward PyTensor graphs.

The graphs are meant to be used without PyTensor's rewrites, so they are stable as written. Arguments that
break their constraints give -inf.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import lgamma

import numpy as np

from mixlang.backends.composites.registry import COMPOSITES
from mixlang.backends.dependence.latent_series import LatentSeries
from mixlang.backends.dependence.series import ResidualModel
from mixlang.backends.dependence.student import build_student_log_kernel
from mixlang.backends.numpy import is_identically_distributed
from mixlang.backends.pytensor.arguments import LoweredArgument
from mixlang.backends.pytensor.expressions import ExpressionLowerer, ParameterTensors
from mixlang.common.arrays import Floats
from mixlang.common.deferred import pt
from mixlang.common.tensors import Tensor, is_increasing, make_constant, mask_log_density, sum_tensors
from mixlang.distributions.family import Density
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.distributions import DistributionCall, DistributionNode
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Data, Expr
from mixlang.ir.level_covariance import get_normal_means
from mixlang.ir.model import CheckedModel, Likelihood, Prior
from mixlang.ir.ordered_members import get_shifts, has_identical_members
from mixlang.ir.row_weights import compute_row_weights


@dataclass(frozen=True)
class DensityBuilder:
    """Converts distribution nodes to PyTensor densities, with arguments from `lowerer`."""

    lowerer: ExpressionLowerer

    def lower_argument(self, expr: Expr) -> LoweredArgument:
        """Return `expr` as the argument of a density."""
        return LoweredArgument(expr, self.lowerer)

    def build_density(self, node: DistributionNode) -> Density:
        """Return the density of `node`."""
        if not isinstance(node, DistributionCall):
            return COMPOSITES[type(node)].build_density(node, self)
        args, vector_args = {}, {}
        for name, value in node.args.items():
            if isinstance(value, tuple):
                vector_args[name] = list(map(self.lower_argument, value))
            else:
                args[name] = self.lower_argument(value)
        return FAMILIES[node.name](args, vector_args, self._evaluate_data)

    def _evaluate_data(self, argument: LoweredArgument) -> Floats:
        return evaluate_expression(argument.expr, self.lowerer.axis_data, {})


def build_log_density(node: DistributionNode, lowerer: ExpressionLowerer, values: Sequence[Tensor]) -> Tensor:
    """Return the elementwise log density of `node` at `values`: one tensor, or several if it is joint."""
    density = DensityBuilder(lowerer).build_density(node)
    logp = mask_log_density(
        density.has_valid_arguments, density.build_log_density(list(values) if len(values) > 1 else values[0])
    )
    if logp.ndim == 0 and values[0].ndim == 1:
        return pt.alloc(logp, values[0].type.shape[0] or values[0].shape[0])
    return logp


def build_dependent_log_likelihood(
    likelihood: Likelihood, axis_data: AxisData, values: ParameterTensors, outcome: Tensor | None = None
) -> Tensor:
    """Return terms by row that sum to the dependent `likelihood` at `values`, on the series of `axis_data`.

    `outcome` replaces the outcome's values in `axis_data`.
    """
    model = ResidualModel.from_likelihood(likelihood)
    series = model.sort_rows(axis_data)
    lowerer = ExpressionLowerer(series.rows, values)
    outcome = lowerer(Data(likelihood.outcomes[0])) if outcome is None else outcome[np.argsort(series.ranks)]
    unit = lowerer(model.unit)
    whitened, log_scales = series.transform.build_whitened(
        (outcome - lowerer(model.location)) / unit, lowerer
    )
    if model.nu is None:
        logp = build_log_density(model.innovation, lowerer, [whitened * unit])
    else:
        logp = build_log_density(model.innovation, lowerer, [make_constant(np.zeros(axis_data.size))])
        logp += build_student_log_kernel(series.transform.layout, whitened, lowerer(model.nu))
    logp = logp if log_scales is None else logp - log_scales
    return logp[series.ranks] if (np.diff(series.ranks) < 0).any() else logp


def build_log_likelihood(likelihood: Likelihood, axis_data: AxisData, values: ParameterTensors) -> Tensor:
    """Return `likelihood` at the parameter `values` for each row of `axis_data`, without the Jacobian."""
    if likelihood.dependence:
        return build_dependent_log_likelihood(likelihood, axis_data, values)
    lowerer = ExpressionLowerer(axis_data, values)
    logp = build_log_density(
        likelihood.distribution, lowerer, [lowerer(Data(key)) for key in likelihood.outcomes]
    )
    if (weights := compute_row_weights(likelihood, axis_data)) is None:
        return logp
    return pt.switch(weights > 0, logp, make_constant(0.0)) * make_constant(weights)


def build_log_prior(priors: Sequence[Prior], model: CheckedModel, values: ParameterTensors) -> Tensor:
    """Return the normalised log density of `priors` at `values`, on the constrained scale of `model`."""
    terms = []
    priors_by_distribution: dict[str, list[Prior]] = {}
    for prior in priors:
        if len(prior.names) == 1 and not model.get_shape(prior.names[0]) and prior.shift is None:
            priors_by_distribution.setdefault(repr(prior.distribution), []).append(prior)
        else:
            terms.append(_build_prior_term(prior, model, values))
    lowerer = ExpressionLowerer(AxisData(1), values)
    for group in priors_by_distribution.values():
        members = [values[prior.names[0]] for prior in group]
        terms.append(
            build_log_density(
                group[0].distribution, lowerer, [pt.stack(members) if group[1:] else members[0]]
            )
        )
    return sum_tensors([term.sum() if term.ndim else term for term in terms])


def _build_prior_term(prior: Prior, model: CheckedModel, values: ParameterTensors) -> Tensor:
    parameter = model.parameters[prior.names[0]]
    lowerer = ExpressionLowerer(model.design.get_axis_data(parameter.dimension), values)
    members = [values[name] for name in prior.names]
    if prior.dependence:
        series = LatentSeries.from_prior(prior, lowerer.axis_data)
        whitened, log_jacobian = series.build_whitened(members[0], lowerer(series.phi))
        return build_log_density(prior.distribution, lowerer, [whitened]).sum() + log_jacobian
    if covariance := prior.covariance:
        inverse = make_constant(covariance.solve_factor(np.eye(len(covariance.factor))))
        means = map(lowerer, get_normal_means(prior.distribution))
        members = [mean + pt.dot(inverse, x - mean) for x, mean in zip(members, means, strict=True)]
        logp = build_log_density(prior.distribution, lowerer, members).sum()
        return logp - len(members) * covariance.log_determinant
    members = [
        x if shift is None else x + lowerer(shift)
        for x, shift in zip(members, get_shifts(prior), strict=True)
    ]
    if prior.members:
        logp = sum_tensors([_build_prior_term(member, model, values) for member in prior.members])
        constant = lgamma(len(members) + 1) * has_identical_members(prior)
        return mask_log_density(is_increasing(members), logp + constant)
    if parameter.kind == "simplex":
        members = _split_vector(members[0], model.get_shape(parameter.name)[0])
    if not (prior.ordered or parameter.kind == "ordered"):
        return build_log_density(prior.distribution, lowerer, members)
    vector = pt.stack(members) if prior.ordered else members[0]
    sequence = members if prior.ordered else _split_vector(vector, model.get_shape(parameter.name)[0])
    logp = build_log_density(prior.distribution, lowerer, [vector]).sum()
    return mask_log_density(
        is_increasing(sequence), logp + compute_ordering_log_constant(prior.distribution, len(sequence))
    )


def compute_ordering_log_constant(node: DistributionNode, size: int) -> float:
    """Return the log constant that renormalises `size` ordered values from `node`, or 0 unless i.i.d."""
    return lgamma(size + 1) if is_identically_distributed(node) else 0.0


def _split_vector(vector: Tensor, size: int) -> list[Tensor]:
    return [vector[k] for k in range(size)]
