"""Non-centred forms of hierarchical priors, and the choice of those that sample better that way."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.composites.gaussian_process import build_correlation_factor
from mixlang.backends.pytensor.expressions import ExpressionLowerer, lower_expression
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.distributions.registry import FAMILIES
from mixlang.ir.distributions import DistributionCall, GaussianProcessNode, MVNormalNode
from mixlang.ir.expressions import Const, Expr, find_refs
from mixlang.ir.model import CheckedModel, Prior

# A prior stays centred if the data's precision exceeds its own by this factor. The threshold is high because
# needless non-centring costs only time, whereas needless centring leaves a funnel.
MIN_PRECISION_RATIO = 20
# Crossed and nested factors inflate that ratio, so the estimated effects must also account for the scale.
MIN_STANDARDIZED_VARIANCE = 0.5
DIFFERENCE_STEP = 0.01  # in units of the prior's scale


@dataclass(frozen=True)
class HierarchicalPrior:
    """A location-scale prior whose scale is unknown, with one location and scale for each of its names."""

    prior: Prior
    locations: tuple[Expr, ...]
    scales: tuple[Expr, ...]
    on_log_scale: bool = False

    def get_standard_distribution(self) -> DistributionCall:
        """Return the distribution of each standardised value: location 0, scale 1 and no correlation."""
        distribution = self.prior.distribution
        if not isinstance(distribution, DistributionCall) or self.on_log_scale:
            return DistributionCall("Normal", {"mu": Const(0.0), "sd": Const(1.0)})
        standard = {str(distribution.spec.location): Const(0.0), str(distribution.spec.scale): Const(1.0)}
        return replace(distribution, args={**distribution.args, **standard})

    def unstandardize(self, standardized: Tensor, lowerer: ExpressionLowerer) -> list[Tensor]:
        """Return the value of each name, given the `standardized` values and the parameters in `lowerer`."""
        columns = [standardized]
        if isinstance(distribution := self.prior.distribution, MVNormalNode):
            factor = lowerer.values[distribution.correlation]
            correlated = (factor * standardized[..., None, :]).sum(axis=-1)
            columns = [correlated[..., index] for index in range(len(self.scales))]
        if covariance := self.prior.covariance:
            columns = [pt.dot(make_constant(covariance.factor), column) for column in columns]
        if isinstance(distribution, GaussianProcessNode):
            columns = [pt.dot(build_correlation_factor(distribution, lowerer), standardized)]
        values = [
            lowerer(location) + lowerer(scale) * column
            for location, scale, column in zip(self.locations, self.scales, columns, strict=True)
        ]
        return [pt.exp(value) for value in values] if self.on_log_scale else values

    def standardize(self, lowerer: ExpressionLowerer) -> Floats:
        """Invert `unstandardize`, at the constant parameter values in `lowerer`."""
        columns = []
        for name, location, scale in zip(self.prior.names, self.locations, self.scales, strict=True):
            value = pt.log(lowerer.values[name]) if self.on_log_scale else lowerer.values[name]
            columns.append((value - lowerer(location)) / lowerer(scale))
        if isinstance(process := self.prior.distribution, GaussianProcessNode):
            factor = build_correlation_factor(process, lowerer)
            columns = [pt.linalg.solve_triangular(factor, columns[0], lower=True)]
        arrays = evaluate_tensors(columns, {})
        if covariance := self.prior.covariance:
            arrays = list(map(covariance.solve_factor, arrays))
        if isinstance(distribution := self.prior.distribution, MVNormalNode):
            return np.linalg.solve(lowerer.values[distribution.correlation].data, np.stack(arrays)).T
        return arrays[0]


def create_constants(model: CheckedModel, values: Mapping[str, Floats]) -> dict[str, Tensor]:
    """Return the parameter `values` of `model` as tensors, a correlation matrix as its Cholesky factor."""
    return {
        name: make_constant(
            np.linalg.cholesky(value) if model.parameters[name].kind == "correlation" else value
        )
        for name, value in values.items()
    }


def find_hierarchical_priors(model: CheckedModel) -> list[HierarchicalPrior]:
    """Return the priors of `model` that can be non-centred."""
    candidates = []
    for prior in model.priors:
        if prior.ordered or model.parameters[prior.names[0]].kind != "free" or prior.shift is not None:
            continue
        if prior.dependence:
            continue
        match prior.distribution:
            case MVNormalNode(mean, sds, _):
                candidates.append(HierarchicalPrior(prior, mean, sds))
            case GaussianProcessNode(sd):
                candidates.append(HierarchicalPrior(prior, (Const(0.0),), (sd,)))
            case DistributionCall(name) as call if FAMILIES[name].has_pymc_form():
                log_arguments = call.spec.log_location_scale
                location, scale = map(
                    call.get_argument, log_arguments or (call.spec.location, call.spec.scale)
                )
                if location and scale:
                    candidates.append(HierarchicalPrior(prior, (location,), (scale,), bool(log_arguments)))
    return [
        candidate for candidate in candidates if candidate.prior.covariance or find_refs(*candidate.scales)
    ]


def select_noncentered(model: CheckedModel, mode: Mapping[str, Floats]) -> list[HierarchicalPrior]:
    """Return the hierarchical priors of `model` that the data constrain weakly at the parameters `mode`."""
    values = create_constants(model, mode)
    with np.errstate(all="ignore"):
        return [
            candidate
            for candidate in find_hierarchical_priors(model)
            if not all(
                _is_well_identified(model, candidate, index, values)
                for index in range(len(candidate.prior.names))
            )
        ]


def _is_well_identified(
    model: CheckedModel, candidate: HierarchicalPrior, index: int, values: Mapping[str, Tensor]
) -> bool:
    """Test whether the data dominate the prior of the parameter `candidate.prior.names[index]`."""
    name = candidate.prior.names[index]
    if any(function.role == "gp" and name in function.coefficients for function in model.functions):
        return False  # its high frequencies follow the prior, however well the data determine the others
    axis_data = model.design.get_axis_data(model.parameters[name].dimension)
    location, scale = (
        lower_expression(exprs[index], axis_data, values) for exprs in (candidate.locations, candidate.scales)
    )
    value = pt.log(values[name]) if candidate.on_log_scale else values[name]
    # With random signs, the second difference estimates the trace of the Hessian.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], model.get_shape(name))
    other_priors = [prior for prior in model.priors if prior is not candidate.prior]

    def build_log_density(step: float) -> Tensor:
        shifted = value + scale * make_constant(step * signs)
        point = {**values, name: pt.exp(shifted) if candidate.on_log_scale else shifted}
        likelihoods = [
            build_log_likelihood(likelihood, model.design.rows, point).sum()
            for likelihood in model.likelihoods
        ]
        return sum_tensors([*likelihoods, build_log_prior(other_priors, model, point)])

    log_densities = map(build_log_density, (-DIFFERENCE_STEP, 0.0, DIFFERENCE_STEP))
    below, center, above, standardized = evaluate_tensors([*log_densities, (value - location) / scale], {})
    precision_ratio = (2 * center - below - above) / (DIFFERENCE_STEP**2 * axis_data.size)
    explains_scale = axis_data.size == 1 or np.mean(standardized**2) > MIN_STANDARDIZED_VARIANCE
    return bool(precision_ratio > MIN_PRECISION_RATIO and explains_scale)
