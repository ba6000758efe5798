import numpy as np
from arviz_stats.base import array_stats

from mixlang.analyses.power_scaling import POWERS, compute_sensitivities


def test_sensitivities_match_arviz_on_skewed_tied_and_constant_draws():
    rng = np.random.default_rng(0)
    values = np.vstack(
        [rng.normal(size=2000), rng.lognormal(0, 2, 2000), rng.poisson(1, 2000), np.ones(2000)]
    )
    log_densities = [-scale * row**2 for row in values for scale in (0.01, 0.5, 5)]
    expected = np.zeros((len(values), len(log_densities)))
    for column, log_density in enumerate(log_densities[:9]):
        log_weights = (
            array_stats.power_scale_lw(log_density - log_density.mean(), x, prob=0.05) for x in POWERS
        )
        weights = [np.exp(x)[None] for x, _ in log_weights]
        expected[:3, column] = [array_stats.power_scale_sense(x[None], *weights, *POWERS) for x in values[:3]]
    np.testing.assert_allclose(compute_sensitivities(values, log_densities), expected, rtol=1e-6, atol=1e-6)
