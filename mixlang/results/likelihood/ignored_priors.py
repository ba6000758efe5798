"""Warnings for the priors that a likelihood fit ignores although they may be meant as part of the model."""

from collections.abc import Iterator

import numpy as np

from mixlang.common.errors import Diagnostic
from mixlang.inference.likelihood.estimate import LikelihoodEstimate
from mixlang.ir.expressions import Const
from mixlang.ir.model import CheckedModel, Parameter


def diagnose_ignored_priors(model: CheckedModel, estimate: LikelihoodEstimate) -> Iterator[Diagnostic]:
    """Yield the priors of `model` that look like group effects, or whose bounds `estimate` violates."""
    pooled_names = {effect.parameter for effect in model.group_effects} | model.basis_coefficients
    for prior in model.priors:
        for name in (name for name in prior.names if name not in pooled_names):
            parameter = model.parameters[name]
            if parameter.dimension and parameter.kind == "free" and not prior.distribution.is_improper:
                yield Diagnostic(
                    f"The prior of `{name}` has no parameter, so a likelihood fit ignores it and estimates "
                    "each level separately, without pooling.",
                    prior.span,
                    f"for group effects give it an sd to estimate; otherwise write {name}[.] ~ flat()",
                )
            elif _violates_bounds(parameter, estimate):
                yield Diagnostic(
                    f"The estimate of `{name}` is outside the bounds of its prior, which is ignored.",
                    prior.span,
                    "use `fit` to impose the bounds",
                )


def _violates_bounds(parameter: Parameter, estimate: LikelihoodEstimate) -> bool:
    values, lower, upper = estimate.values[parameter.name], parameter.lower, parameter.upper
    is_below = isinstance(lower, Const) and np.any(values < lower.value)
    return bool(is_below or (isinstance(upper, Const) and np.any(values > upper.value)))
