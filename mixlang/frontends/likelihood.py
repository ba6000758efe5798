"""Translation of command options for likelihood fits, which have no draws."""

from math import isclose
from typing import TYPE_CHECKING, Any

from mixlang.common.errors import MixlangError
from mixlang.frontends.options import SAMPLING_OPTION_NAMES, CommandOptions, reject_options, select_options

if TYPE_CHECKING:
    from mixlang.api.fit import Fit
    from mixlang.api.likelihood_fit import LikelihoodFit
    from mixlang.api.model import Model

type AnyFit = Fit | LikelihoodFit

_DRAW_OPTION_NAMES = ("robust", "interval", "p_direction", "null_value", "rope")
_INTERVAL_METHOD_NAMES = (
    "derive",
    "icc",
    "multilevel_R2",
    "summary",
    "fixef",
    "fitted",
    "predict",
    "marginal_means",
    "contrasts",
    "slopes",
)


def fit_with_method(model: Model, options: CommandOptions) -> AnyFit:
    """Fit `model` by the `--method` in `options`, which is sampling by default."""
    if (method := options.get("fit_method", "bayes")) == "bayes":
        reject_options(options, ["quadrature_points"], "applies only to --method ml", "add --method ml")
        return model.fit(**select_options(options, SAMPLING_OPTION_NAMES))
    names = [name for name in (*SAMPLING_OPTION_NAMES, *_DRAW_OPTION_NAMES) if name != "progress"]
    reject_options(options, names, f"does not apply to --method {method}", "leave it out")
    return model.fit_ml(reml=method == "reml", **select_options(options, ["quadrature_points"]))


def has_posterior(fit: AnyFit) -> bool:
    """Return whether `fit` was sampled."""
    return hasattr(fit, "posterior")


def make_posterior_error() -> MixlangError:
    """Return the error for a command that needs draws and was given a likelihood fit."""
    message = "This command requires posterior draws, and a likelihood fit has none."
    return MixlangError(message, fix="run the command fit without --method, or use anova or confint")


def call_fit_method(fit: AnyFit, method_name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call `method_name` of `fit` with `args` and `keywords`. For a likelihood fit, `probs` sets `level`."""
    if not has_posterior(fit):
        if not hasattr(fit, method_name):
            raise make_posterior_error()
        names = [*_DRAW_OPTION_NAMES, "ndraws", *["probs"] * (method_name not in _INTERVAL_METHOD_NAMES)]
        reject_options(keywords, names, "does not apply to this table of a likelihood fit", "leave it out")
        if "probs" in keywords:
            keywords["level"] = convert_probs_to_level(keywords.pop("probs"))
    return getattr(fit, method_name)(*args, **keywords)


def convert_probs_to_level(probs: list[float]) -> float:
    """Return the coverage of the central interval whose limits are at `probs`."""
    if len(probs) != 2 or not isclose(sum(probs), 1) or not 0 < min(probs) < 0.5:
        message = f"--probs must be the limits of a central interval for a likelihood fit, got {probs}."
        raise MixlangError(message, fix="write --probs 0.05,0.95")
    return abs(probs[1] - probs[0])
