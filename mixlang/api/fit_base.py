"""The state that the mixins of `Fit` share."""

from dataclasses import dataclass

from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.model import CheckedModel
from mixlang.results.variables import (
    ReportedVariable,
    collect_variables,
)


@dataclass(frozen=True, eq=False, repr=False)
class FitBase:
    """A checked model and its posterior."""

    checked_model: CheckedModel
    posterior: Posterior

    @property
    def settings(self) -> Settings:
        """Return the sampler settings."""
        return self.posterior.settings

    @property
    def seed(self) -> int:
        """Return the seed of the sampler, which is also the default for predictions and refits."""
        return self.settings.seed

    def _collect_variables(self) -> list[ReportedVariable]:
        return collect_variables(self.checked_model, self.posterior.draws)
