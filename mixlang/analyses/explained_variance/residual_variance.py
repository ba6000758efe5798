"""The residual variance of each family, on the outcome's scale and on the scale of its link."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import pi

import numpy as np
from scipy import special

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.distributions.ordinal_links import ORDINAL_LINKS
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.evaluate import Draws, evaluate_expression
from mixlang.ir.expressions import AxisData, Const
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.results.dependence import reject_dependent_rows

type Variance = Callable[[Callable[[str], Floats]], Floats | float]
"""From a function that evaluates the family's arguments by name, to the variance."""

_LOCATION_VARIANCES: Mapping[str, Variance] = {
    "Normal": lambda get: get("sd") ** 2,
    "StudentT": lambda get: np.where(get("nu") > 2, get("scale") ** 2 / (1 - 2 / get("nu")), np.inf),
    "Laplace": lambda get: 2 * get("scale") ** 2,
    "Logistic": lambda get: (pi * get("scale")) ** 2 / 3,
    "Gumbel": lambda get: (pi * get("scale")) ** 2 / 6,
    "SkewNormalMean": lambda get: get("sd") ** 2,
    "ExGaussian": lambda get: get("sd") ** 2 + get("tau") ** 2,
    "ExGaussianMean": lambda get: get("sd") ** 2 + get("tau") ** 2,
}
OUTCOME_VARIANCES: Mapping[str, Variance] = {
    **_LOCATION_VARIANCES,
    "Bernoulli": lambda get: get("p") * (1 - get("p")),
    "Binomial": lambda get: get("n") * get("p") * (1 - get("p")),
    "Poisson": lambda get: get("rate"),
    "NegBinomial": lambda get: get("mean") + get("mean") ** 2 / get("shape"),
    "Exponential": lambda get: get("rate") ** -2.0,
    "Gamma": lambda get: get("shape") / get("rate") ** 2,
    "GammaMean": lambda get: get("mean") ** 2 / get("shape"),
    "BetaMean": lambda get: get("mean") * (1 - get("mean")) / (1 + get("phi")),
    "LogNormal": lambda get: np.expm1(get("sd") ** 2) * np.exp(2 * get("mu") + get("sd") ** 2),
}
_THRESHOLD_VARIANCES = {"logit": pi**2 / 3, "probit": 1.0, "cloglog": pi**2 / 6}
_ORDINAL_LINK_NAMES = {"OrderedLogistic": "logit", "OrderedProbit": "probit"}


@dataclass(frozen=True)
class LatentResidual:
    """The residual variance on the linear predictor's scale, which `description` states.

    For a count, `variance` is the overdispersion in log(1 + 1 / mean + overdispersion) (Nakagawa, Johnson
    and Schielzeth 2017).
    """

    description: str
    variance: Variance
    is_count: bool = False


_LOG_OUTCOME = "that of the outcome's logarithm"
_LATENT_RESIDUALS: Mapping[tuple[str, str], LatentResidual] = {
    **{
        (name, "identity"): LatentResidual("that of the outcome's distribution", variance)
        for name, variance in _LOCATION_VARIANCES.items()
    },
    ("LogNormal", "identity"): LatentResidual(_LOG_OUTCOME, _LOCATION_VARIANCES["Normal"]),
    ("GammaMean", "log"): LatentResidual(_LOG_OUTCOME, lambda get: special.polygamma(1, get("shape"))),
    ("Poisson", "log"): LatentResidual("log(1 + 1 / mean count)", lambda _: 0.0, is_count=True),
    ("NegBinomial", "log"): LatentResidual(
        "log(1 + 1 / mean count + 1 / shape)", lambda get: 1 / get("shape"), is_count=True
    ),
}


def validate_residuals(model: CheckedModel, likelihood: Likelihood, quantity: str) -> DistributionCall:
    """Return the family of `likelihood`, or raise if its rows have no residual variance for `quantity`."""
    reject_dependent_rows(model, quantity, "use bayes_R2(), or read VarCorr()")
    if likelihood.row_keys or any(each.is_auxiliary for each in model.likelihoods):
        message = f"{quantity} is not available with weights, subsets, imputation or measurement error."
        raise MixlangError(message, likelihood.span, "use bayes_R2(), or read VarCorr()")
    distribution = likelihood.distribution.uncensored
    if not isinstance(distribution, DistributionCall):
        raise create_family_error(likelihood, quantity)
    return distribution


def create_family_error(likelihood: Likelihood, quantity: str, link: str = "identity") -> MixlangError:
    """Return the error that `quantity` is not available for `likelihood` with `link`."""
    family = likelihood.distribution.uncensored.display_name + f" with the {link} link" * (link != "identity")
    message = f"{quantity} is not available for the distribution {family}."
    return MixlangError(message, likelihood.span, "use bayes_R2(), or read VarCorr()")


def find_latent_residual(family: DistributionCall, link: str) -> LatentResidual | None:
    """Return the residual of `family` on the scale of `link`, or None if it has no standard definition."""
    threshold_link = link if family.name in ("Bernoulli", "Binomial") else None
    if link == "identity":
        threshold_link = _ORDINAL_LINK_NAMES.get(family.name)
        if family.name == "Cumulative" and isinstance(index := family.args.get("link", Const(0.0)), Const):
            threshold_link = list(ORDINAL_LINKS)[int(index.value)]
    if (variance := _THRESHOLD_VARIANCES.get(threshold_link or "")) is None:
        return _LATENT_RESIDUALS.get((family.name, link))
    return LatentResidual(
        f"that of the latent variable of the {threshold_link} link",
        lambda get: variance / get("disc") ** 2 if "disc" in family.args else variance,
    )


def sum_variances(variance: Variance, family: DistributionCall, block: AxisData, draws: Draws) -> Floats:
    """Return `variance` of `family`, summed over the rows of `block`, by draw unless it is constant."""

    def evaluate_argument(name: str) -> Floats:
        expr = family.get_argument(name)
        assert expr is not None
        return evaluate_expression(expr, block, draws)

    return np.asarray(np.atleast_2d(variance(evaluate_argument)).mean(axis=1) * block.size)
