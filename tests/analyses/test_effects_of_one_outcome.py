"""The marginal means of one outcome do not depend on the group effects of another."""

import numpy as np
import pytest

import mixlang

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")


def test_a_shared_grouping_factor_stays_out_of_the_grid():
    rng, g = np.random.default_rng(1), np.arange(120) % 12
    k = np.where(g < 3, "a", "b")
    data = {"g": g, "k": k, "y": rng.normal(5.0 * (k == "a")), "z": rng.normal(size=120)}
    model = mixlang.formula(["y ~ k + (1 | g)", "z ~ 1 + (1 | g)"], data, rescor=False)
    fit = model.fit(chains=2, draws=100, seed=1, progress=False)
    table = fit.marginal_means(response="y")
    # Under sum coding, the intercept weights the levels of `k` equally.
    assert table.Estimate.item() == pytest.approx(fit.fixef().loc["Intercept_y", "Estimate"])
    assert "over g" not in " ".join(table.attrs["notes"])
