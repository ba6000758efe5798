"""The report's methods paragraph."""

from mixlang.analyses.methods_text import write_methods_text
from mixlang.api.fit import Fit
from mixlang.results.criteria.loo_waic import Loo


def write_methods_paragraph(fit: Fit, loo: Loo | None) -> str:
    """Describe `fit`, and `loo` if it is not None. The report has its own sections for the equations."""
    specification = "The equations and priors are given in this report."
    return write_methods_text(fit.checked_model, fit.posterior, fit.diagnostics(), specification, loo)
