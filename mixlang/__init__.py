"""Bayesian multilevel models, written as the equations in the textbook.

fit = mixlang.Model.from_file("height.mix").fit("heights.csv", seed=1)
print(fit.summary())
"""

from importlib import import_module

TYPE_CHECKING = False  # avoids the import time of `typing`
if TYPE_CHECKING:
    from mixlang.analyses.power.designs import design
    from mixlang.api.bayes_factor import bayes_factor
    from mixlang.api.comparison import anova, loo_compare
    from mixlang.api.data_reading import read_data
    from mixlang.api.fit import Fit
    from mixlang.api.likelihood_fit import LikelihoodFit
    from mixlang.api.loading import load
    from mixlang.api.model import Model, formula
    from mixlang.api.model_table import model_table
    from mixlang.api.r_calls import from_r
    from mixlang.api.word_export import to_word
    from mixlang.common.errors import MixlangError, MixlangWarning
    from mixlang.formulas.priors import prior
    from mixlang.plots import plot_comparison, plot_intervals

__all__ = [
    "Fit",
    "LikelihoodFit",
    "MixlangError",
    "MixlangWarning",
    "Model",
    "anova",
    "bayes_factor",
    "design",
    "formula",
    "from_r",
    "load",
    "loo_compare",
    "model_table",
    "plot_comparison",
    "plot_intervals",
    "prior",
    "read_data",
    "to_word",
]

_LAZY_EXPORTS = {
    "Fit": ("api.fit", "Fit"),
    "LikelihoodFit": ("api.likelihood_fit", "LikelihoodFit"),
    "MixlangError": ("common.errors", "MixlangError"),
    "MixlangWarning": ("common.errors", "MixlangWarning"),
    "Model": ("api.model", "Model"),
    "anova": ("api.comparison", "anova"),
    "bayes_factor": ("api.bayes_factor", "bayes_factor"),
    "design": ("analyses.power.designs", "design"),
    "formula": ("api.model", "formula"),
    "from_r": ("api.r_calls", "from_r"),
    "load": ("api.loading", "load"),
    "loo_compare": ("api.comparison", "loo_compare"),
    "model_table": ("api.model_table", "model_table"),
    "plot_comparison": ("plots", "plot_comparison"),
    "plot_intervals": ("plots", "plot_intervals"),
    "prior": ("formulas.priors", "prior"),
    "read_data": ("api.data_reading", "read_data"),
    "to_word": ("api.word_export", "to_word"),
}


def load_ipython_extension(ipython: object) -> None:
    """Register the `%%mix` cell magic with `ipython`. `%load_ext mixlang` calls this."""
    import_module("mixlang.frontends.notebook").load_ipython_extension(ipython)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("mixlang")
        if name not in _LAZY_EXPORTS:
            raise AttributeError(f"module 'mixlang' has no attribute {name!r}")
        module, attribute = _LAZY_EXPORTS[name]
        with import_module("mixlang.common.deferred").pause_garbage_collection():
            return getattr(import_module(f"mixlang.{module}"), attribute)
