"""Models in the notations of five books and of equatiomatic have the densities of their twins."""

import numpy as np
import pytest

import mixlang
from tests.latex.twins import compute_log_densities, generate_values, load_twins, simulate_data

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

TWINS = load_twins()
DATA = simulate_data()


def match_parameters(checked, twin):
    """Return the name in `twin` of each parameter of `checked`. Only a correlation matrix's may differ."""
    correlations = [name for name, each in twin.parameters.items() if each.kind == "correlation"]
    return {
        name: correlations[0] if each.kind == "correlation" else name
        for name, each in checked.parameters.items()
    }


@pytest.mark.parametrize("name", TWINS)
def test_log_density_equals_that_of_the_twin(name):
    latex, normal_scale, twin_source = TWINS[name]
    checked = mixlang.Model.from_latex(latex, normal_scale).build_checked_model(DATA)
    twin = mixlang.Model(twin_source).build_checked_model(DATA)
    names = match_parameters(checked, twin)
    assert sorted(names.values()) == sorted(twin.parameters)
    values = generate_values(twin, np.random.default_rng(2))
    expected = compute_log_densities(twin, values)
    assert np.isfinite(expected).all()
    actual = compute_log_densities(checked, {own: values[other] for own, other in names.items()})
    np.testing.assert_allclose(actual, expected, rtol=1e-10)


@pytest.mark.parametrize("name", TWINS)
def test_translation_survives_another_round_trip(name):
    model = mixlang.Model.from_latex(TWINS[name].latex, TWINS[name].normal_scale)
    lines = sorted(model.source.replace("Normal(", "N(").splitlines())
    assert (
        sorted(mixlang.Model.from_latex(model.latex()).source.replace("Normal(", "N(").splitlines()) == lines
    )
