"""A likelihood with dependent rows as one PyMC variable, whose value is the vector of all rows."""

from typing import Any

import numpy as np
import pymc as pm

from mixlang.backends.dependence.series import ResidualModel
from mixlang.backends.pytensor.expressions import ParameterTensors
from mixlang.backends.pytensor.log_density import build_dependent_log_likelihood
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.distributions.family import PyMCDistribution
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import find_refs
from mixlang.ir.model import CheckedModel, Likelihood


def build_dependent_likelihood(
    model: CheckedModel, likelihood: Likelihood, values: ParameterTensors
) -> tuple[list[Tensor], PyMCDistribution]:
    """Return the inputs among `values`, and the `pm.CustomDist`, of the dependent `likelihood` of `model`."""
    residual_model, rows = ResidualModel.from_likelihood(likelihood), model.design.rows
    series, structure = residual_model.sort_rows(rows), residual_model.dependence.structure
    refs = find_refs(*iter_argument_exprs(likelihood.distribution), *structure.exprs)
    names = list(dict.fromkeys([*(ref.name for ref in refs), *filter(None, [structure.correlation_name])]))
    shapes = [model.get_shape(name) for name in names]

    def build_logp(outcome: Tensor, *inputs: Tensor) -> Tensor:
        tensors = {
            name: value.reshape(shape) for name, value, shape in zip(names, inputs, shapes, strict=False)
        }
        return build_dependent_log_likelihood(likelihood, rows, tensors, outcome=outcome).sum()

    def draw_series(*inputs: Floats, rng: np.random.Generator, size: Any = None) -> Floats:
        draws = {
            name: np.reshape(x, (1, *shape)) for name, x, shape in zip(names, inputs, shapes, strict=False)
        }
        if name := structure.correlation_name:  # PyMC holds the Cholesky factor
            draws[name] = draws[name] @ draws[name].mT
        with np.errstate(all="ignore"):
            return np.asarray(series.draw_outcomes(draws, rng, 1)[0])

    # The last input only gives PyMC the length of the value.
    core_dims = [
        ",".join(f"d{index}_{axis}" for axis in range(len(shape))) for index, shape in enumerate(shapes)
    ]
    signature = ",".join(f"({dims})" for dims in [*core_dims, "n"]) + "->(n)"
    options = {"logp": build_logp, "random": draw_series, "signature": signature}
    return [*(values[name] for name in names), pm.math.zeros(rows.size)], (pm.CustomDist, options)
