"""The result of a likelihood fit, as plain immutable records."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic
from mixlang.inference.likelihood.parameters import ParameterKey
from mixlang.inference.likelihood.smooths import SmoothErrors


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """How the covariance of the mean's coefficients depends on the variance parameters.

    The coefficients are the first keys of the estimate, and equal `transform` times whitened coefficients.
    The covariances here are those of the whitened ones, which do not cancel in a contrast.
    """

    transform: Floats
    coefficient_covariance: Floats
    covariance_jacobian: Floats  # (variance parameters, coefficients, coefficients)
    parameter_covariance: Floats  # of the variance parameters

    def compute_df(self, contrasts: Floats) -> Floats:
        """Return the degrees of freedom of each row of `contrasts`, which weights the coefficients."""
        whitened = np.atleast_2d(contrasts) @ self.transform
        variances = ((whitened @ self.coefficient_covariance) * whitened).sum(axis=1)
        slopes = ((whitened @ self.covariance_jacobian) * whitened).sum(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(2 * variances**2 / ((self.parameter_covariance @ slopes) * slopes).sum(axis=0))


@dataclass(frozen=True, eq=False)
class LikelihoodEstimate:
    """`estimates` and `covariance` follow `keys`: coefficients, other scalars, group sds, correlations."""

    reml: bool
    quadrature_points: int
    log_likelihood: float  # of the outcome as written, without the Jacobian of a transformation
    keys: tuple[ParameterKey, ...]
    estimates: Floats
    covariance: Floats  # NaN for a parameter that is on a boundary or not identified
    values: Mapping[str, Floats]  # every parameter in the model's shape, with group effects at their modes
    conditional_modes: Mapping[str, Floats]  # each group effect's deviations, by parameter name
    conditional_sds: Mapping[str, Floats]  # given the estimates of all other parameters
    satterthwaite: Satterthwaite | None  # for a normal outcome with a linear mean
    singular_terms: tuple[tuple[str, str], ...]  # (group, term) in a covariance of reduced rank
    converged: bool
    newton_decrement: float
    iteration_count: int
    problems: tuple[Diagnostic, ...]
    point: Floats  # the optimiser's coordinates, for warm starts
    smooth_errors: SmoothErrors | None = None

    @property
    def aic(self) -> float:
        """Return Akaike's information criterion."""
        return 2 * len(self.keys) - 2 * self.log_likelihood

    def compute_bic(self, row_count: int) -> float:
        """Return the Bayesian information criterion for `row_count` rows."""
        return float(np.log(row_count)) * len(self.keys) - 2 * self.log_likelihood

    def __post_init__(self) -> None:
        mappings = self.values, self.conditional_modes, self.conditional_sds
        for array in (
            self.estimates,
            self.covariance,
            self.point,
            *(a for m in mappings for a in m.values()),
        ):
            array.setflags(write=False)


@dataclass(frozen=True, eq=False)
class ProfilePoint:
    """The maximum of the likelihood with one parameter fixed at `value`."""

    value: float
    log_likelihood: float
    converged: bool
    point: Floats
