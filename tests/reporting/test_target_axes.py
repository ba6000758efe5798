import io
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mixlang
from mixlang.common.errors import MixlangError

COMPARISON = pd.DataFrame({"elpd_diff": [0, -3.0], "se_diff": [0, 1.0]}, ["a", "b"])
PLOTS = {
    **{kind: lambda fit, kind=kind: partial(fit.plot, kind) for kind in ("forest", "ranef", "pareto_k")},
    **{
        kind: lambda fit, kind=kind: partial(fit.plot, kind, parameters=["x", "sigma"])
        for kind in ("trace", "pairs", "prior_posterior")
    },
    "lines": lambda fit: partial(fit.plot, "lines", x="x", by="g"),
    **{
        kind: lambda fit, kind=kind: partial(fit.pp_check, kind, by="g")
        for kind in ("dens", "stat", "intervals", "loo_pit")
    },
    "plot_intervals": lambda fit: partial(mixlang.plot_intervals, {"a": fit, "b": fit}),
    "plot_comparison": lambda fit: partial(mixlang.plot_comparison, COMPARISON),
    "contrasts": lambda fit: fit.contrasts("g").plot,
    "curve": lambda fit: fit.marginal_means("x", at={"x": [0, 1, 2]}).plot,
    "conditional_effects": lambda fit: partial(fit.conditional_effects, ["x", "g"]),
}


@pytest.mark.parametrize("name", PLOTS)
def test_plot_draws_the_same_data_in_given_axes(fit, name):
    plot = PLOTS[name](fit)
    expected = plot().axes
    figure = Figure()
    panels = figure.subplots(len(expected) + 1)[1:]
    assert plot(ax=panels, xlabel="X", ylabel=["Y"] * len(expected)) is figure
    assert not figure.axes[0].has_data() and not figure.legends and not figure.get_supxlabel()
    assert tuple(figure.get_size_inches()) == tuple(Figure().get_size_inches())
    for axes, expected_axes in zip(panels, expected, strict=True):
        assert axes.has_data() and axes.get_ylabel() == "Y"
        for line, expected_line in zip(axes.lines, expected_axes.lines, strict=True):
            np.testing.assert_array_equal(line.get_xydata(), expected_line.get_xydata())
    assert panels[-1].get_xlabel() == "X"


@pytest.mark.parametrize("name", ["forest", "dens", "contrasts"])
def test_plot_saves_to_pdf_and_svg(fit, name):
    figure = PLOTS[name](fit)(xlabel="Custom label")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    figure.savefig(svg := io.BytesIO(), format="svg")
    assert pdf.getvalue().startswith(b"%PDF") and b"Custom label" in svg.getvalue()


def test_invalid_axes_are_rejected(fit):
    panel_count, axes = len(fit.plot().axes), Figure().subplots()
    for options, message in (
        ({"ax": axes}, f"needs {panel_count}, got 1"),
        ({"ax": "left"}, "got str"),
        ({"ax": [axes] * panel_count}, "distinct axes"),
        ({"ax": Figure().subplots(panel_count, sharey=True)}, "tick labels differ"),
        ({"xlabel": ["a"]}, f"list of {panel_count} strings"),
    ):
        with pytest.raises(MixlangError, match=re.escape(message)):
            fit.plot(**options)
    assert not axes.has_data() and fit.plot().axes[0].has_data()
