from pathlib import Path

import numpy as np
import pytest

import mixlang

EXAMPLE = Path(__file__).parents[2] / "examples" / "eight_schools.mix"


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
def test_forest_shows_reported_estimated_and_pooled_effects():
    fit = mixlang.Model.from_file(EXAMPLE).fit(chains=1, warmup=200, draws=200, seed=1, progress=False)
    axes, draws = fit.plot_meta_analysis().axes[0], fit.posterior.draws
    assert [label.get_text() for label in axes.get_yticklabels()] == [*"ABCDEFGH", "Pooled"]
    np.testing.assert_allclose(axes.collections[0].get_segments()[0][:, 0], [-1.4, 57.4], atol=0.001)
    np.testing.assert_allclose(axes.lines[1].get_xdata(), draws["theta"].mean(axis=0))
    np.testing.assert_allclose(axes.patches[0].get_xy()[[0, 2], 0], np.quantile(draws["mu"], [0.025, 0.975]))


def test_unknown_standard_errors_are_rejected(fit):
    with pytest.raises(mixlang.MixlangError, match="known standard errors"):
        fit.plot_meta_analysis()
