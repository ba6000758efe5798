"""Plots of fits and of summary tables, as matplotlib figures."""

from mixlang.plots.canvas import Plot
from mixlang.plots.intervals import plot_comparison, plot_intervals
from mixlang.plots.kinds import plot_fit, plot_predictive_check

__all__ = ["Plot", "plot_comparison", "plot_fit", "plot_intervals", "plot_predictive_check"]
