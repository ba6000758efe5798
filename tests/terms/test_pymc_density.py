"""The PyMC export of every special term has the native log density."""

import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms

from mixlang.backends.pymc.centering import create_constants
from mixlang.backends.pymc.model import export_model
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import evaluate_tensors
from mixlang.inference.posterior import Settings
from mixlang.inference.prior_sampling import sample_prior
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData
from tests.terms.catalog import TERMS, build_model


def compute_native_density(checked, values):
    tensors, rows = create_constants(checked, values), checked.design.rows
    parts = [build_log_prior(checked.priors, checked, tensors)]
    parts += (build_log_likelihood(each, rows, tensors).sum() for each in checked.likelihoods)
    return sum(evaluate_tensors(parts, {}))


def compute_log_jacobian(checked, values):
    """Return the log Jacobian of PyMC's variables: Cholesky factors, and standardised correlated levels."""
    total = 0.0
    for prior in checked.priors:
        if checked.parameters[name := prior.names[0]].kind == "correlation":
            diagonal = np.diagonal(np.linalg.cholesky(values[name]))
            total += np.arange(len(diagonal))[::-1] @ np.log(diagonal)
        if prior.covariance:
            draws, distribution = {key: x[None] for key, x in values.items()}, prior.distribution
            entries = distribution.marginals or (distribution,)
            sds = [evaluate_expression(entry.scale, AxisData(1), draws).item() for entry in entries]
            correlation = values[distribution.correlation_name] if entries[1:] else np.eye(1)
            factor = np.linalg.cholesky(correlation * np.outer(sds, sds))
            total += np.linalg.slogdet(np.kron(factor, prior.covariance.factor)).logabsdet
    return total


@pytest.mark.parametrize("name", TERMS)
def test_log_density_agrees_at_prior_draws(name):
    checked = build_model(name).build_checked_model()
    export, draws = export_model(checked), sample_prior(checked, Settings(chains=1, draws=3, seed=1)).draws
    compute_density = remove_value_transforms(export.model).compile_logp(mode="FAST_COMPILE")
    for index in range(3):
        values = {key: x[index] for key, x in draws.items()}
        expected = compute_native_density(checked, values) + compute_log_jacobian(checked, values)
        assert compute_density(export.convert_point(values)) == pytest.approx(expected, abs=1e-5)
