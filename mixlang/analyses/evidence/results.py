"""A marginal likelihood, and the Bayes factor of two."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mixlang.common.errors import Diagnostic
from mixlang.results.base import TabularResult
from mixlang.results.criteria.observations import Observations
from mixlang.tables import DisplayTable


@dataclass(frozen=True, eq=False, repr=False)
class MarginalLikelihood(TabularResult):
    """`estimate` is the natural logarithm of the marginal likelihood, and `error` its Monte Carlo sd."""

    estimate: float
    error: float
    observations: Observations
    warnings: tuple[Diagnostic, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Return the estimate and its Monte Carlo error."""
        return pd.DataFrame({"Estimate": self.estimate, "MCSE": self.error}, ["log marginal likelihood"])

    def grids(self) -> list[DisplayTable]:
        """Return the estimate, with the warnings as notes."""
        notes = tuple(f"Warning: {warning}" for warning in self.warnings)
        return [DisplayTable(self.to_frame(), "By bridge sampling:", notes, {"Estimate": 3, "MCSE": 3})]


@dataclass(frozen=True, eq=False, repr=False)
class ModelBayesFactor(TabularResult):
    """The evidence for the model `names[0]` over `names[1]`. `log_error` is a Monte Carlo sd."""

    names: tuple[str, str]
    log_estimate: float
    log_error: float
    warnings: tuple[Diagnostic, ...] = ()

    @property
    def estimate(self) -> float:
        """Return the Bayes factor, which is infinite or 0 beyond the range of floats."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_estimate))

    @property
    def error(self) -> float:
        """Return the Monte Carlo sd of `estimate`."""
        return self.estimate * self.log_error

    def to_frame(self) -> pd.DataFrame:
        """Return the Bayes factor and its natural logarithm, each with its Monte Carlo error."""
        values = [self.estimate, self.error, self.log_estimate, self.log_error]
        index = pd.MultiIndex.from_tuples([self.names], names=["for", "against"])
        return pd.DataFrame([values], index, ["BF", "BF MCSE", "log BF", "log BF MCSE"])

    def grids(self) -> list[DisplayTable]:
        """Return the Bayes factor, with the warnings as notes."""
        notes = tuple(f"Warning: {warning}" for warning in self.warnings)
        return [DisplayTable(self.to_frame(), "Bayes factor:", notes, {"log BF": 3, "log BF MCSE": 3})]


def divide_marginal_likelihoods(
    first: MarginalLikelihood, second: MarginalLikelihood, names: tuple[str, str]
) -> ModelBayesFactor:
    """Return the Bayes factor for `first` over `second`, which `names` label."""
    warnings = tuple(
        Diagnostic(f"`{name}`: {warning.message}", fix=warning.fix)
        for name, result in zip(names, (first, second), strict=True)
        for warning in result.warnings
    )
    return ModelBayesFactor(
        names, first.estimate - second.estimate, math.hypot(first.error, second.error), warnings
    )
