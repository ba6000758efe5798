"""Reads a call of `stan_lmer` or `stan_glmer`, and writes rstanarm's priors with their scaling."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_list
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.priors import AssignedPrior, FormulaPrior, PriorSelector, prior
from mixlang.formulas.r_calls.call_context import CallContext
from mixlang.formulas.r_calls.mixed_model_readers import read_mixed_model
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RString
from mixlang.formulas.r_calls.values import match_arguments

_DEFAULT_SCALE = 2.5
_PROBIT_FACTOR = 4 / math.sqrt(2 * math.pi)  # dnorm(0) / dlogis(0)
_PRIOR_PARAMETERS = {
    "normal": ("location", "scale"),
    "student_t": ("df", "location", "scale"),
    "cauchy": ("location", "scale"),
    "laplace": ("location", "scale"),
    "exponential": ("rate",),
}


@dataclass(frozen=True)
class _RstanarmPrior:
    """A distribution with a vector for each argument that was given."""

    name: str
    arguments: dict[str, list[float]]
    autoscale: bool

    def format_distribution(
        self, index: int, default_scale: float, data_scale: float, link_factor: float
    ) -> str:
        """Format the prior at `index`. `link_factor` widens it, and with `autoscale` so does `data_scale`."""
        values = {"df": 1.0, "location": 0.0, "scale": default_scale, "rate": 1.0}
        values |= {key: vector[index % len(vector)] for key, vector in self.arguments.items()}
        values["scale"] *= link_factor
        if self.autoscale:
            values |= {"scale": values["scale"] * data_scale, "rate": values["rate"] / data_scale}
        return f"{self.name}({', '.join(f'{values[key]:.6g}' for key in _PRIOR_PARAMETERS[self.name])})"


def read_rstanarm_call(context: CallContext) -> None:
    """Set the formula, family and sampler settings of `context`. `write_rstanarm_priors` does the rest."""
    default: RNode = RString("gaussian")
    if context.call.function == "stan_glmer.nb":
        default = RCall("neg_binomial_2", (context.get_argument("link") or RString("log"),))
    read_mixed_model(context, "rstanarm", context.get_argument("family") or default)
    for name in ("QR", "sparse"):  # each changes the coefficients that the priors apply to
        if context.read_flag(name, default=False):
            context.reject_arguments([name], "remove it: the sampler decorrelates the coefficients itself")
    context.fit_defaults |= {"target_accept": 0.95, "max_depth": 15}
    context.read_sampler_settings()
    if context.read_flag("prior_PD", default=False):
        context.fit_defaults["prior_only"] = True


def write_rstanarm_priors(context: CallContext, assigned_priors: Sequence[AssignedPrior]) -> None:
    """Add rstanarm's prior to `context.priors` for each parameter in `assigned_priors`."""
    family, link = context.options["family"], context.options["link"]
    location, response_sd = 0.0, 1.0
    if family == "gaussian":
        response = context.evaluate_numeric(context.formulas[0].response)
        location, response_sd = float(response.mean()) * (link == "identity"), float(response.std(ddof=1))
    link_factor = _PROBIT_FACTOR if link == "probit" else 1.0
    columns = [item.column for item in assigned_priors if item.selector.cls == "b" and item.column]
    slope_prior = _read_prior(context, "prior", _RstanarmPrior("normal", {}, True), len(columns))
    rows = slice(0, len(context.select_complete_rows()))
    for index, column in enumerate(columns):
        values = column.compute_values(rows)
        column_sd = float(values.std(ddof=1)) if np.ptp(values) else 1.0
        text = slope_prior and slope_prior.format_distribution(
            index, _DEFAULT_SCALE, response_sd / column_sd, link_factor
        )
        context.priors.append(prior(text or "flat()", "b", coef=column.label))
    for cls in {item.selector.cls for item in assigned_priors} - {"b", "sd", "cor"}:
        argument, default = "prior_aux", _RstanarmPrior("exponential", {}, True)
        if cls == "Intercept":
            argument, default = "prior_intercept", _RstanarmPrior("normal", {"location": [location]}, True)
        scalar_prior = _read_prior(context, argument, default, 1)
        if scalar_prior and cls != "Intercept" and any(scalar_prior.arguments.get("location", ())):
            context.reject_arguments([argument], "give it the location 0")
        default_scale, factor = (_DEFAULT_SCALE, link_factor) if cls == "Intercept" else (1.0, 1.0)
        text = scalar_prior and scalar_prior.format_distribution(0, default_scale, response_sd, factor)
        context.priors.append(prior(text or "flat()", cls))
    _write_covariance_priors(context, assigned_priors)


def _read_prior(
    context: CallContext, argument: str, default: _RstanarmPrior, length: int
) -> _RstanarmPrior | None:
    """Return the prior in `argument` for `length` parameters, `default` if it is absent, or None if flat."""
    values = context.values
    match node := values.reduce_node(context.arguments.get(argument, RName("default_prior_coef"))):
        case RName(name) | RCall(name) if name.startswith("default_prior_"):
            return default
        case RName("NULL"):
            return None
        case RCall(name) if name in _PRIOR_PARAMETERS:
            arguments = match_arguments(node, [*_PRIOR_PARAMETERS[name], "autoscale"])
        case _:
            expected = f"NULL or a call of {format_list(list(_PRIOR_PARAMETERS), conjunction='or')}"
            raise values.make_value_error(node, argument, expected)
    autoscale = values.read_boolean(arguments.pop("autoscale", RName("FALSE")), "autoscale")
    vectors = {
        key: [values.read_number(item, argument) for item in items]
        for key, value in arguments.items()
        if (items := values.read_items(value))
    }
    for key, vector in vectors.items():
        if len(vector) not in (1, length):
            message = f"The `{key}` of `{argument}` must have 1 or {length} values, got {len(vector)}."
            raise MixlangError(message, node.span)
    return _RstanarmPrior(name, vectors, autoscale)


def _write_covariance_priors(context: CallContext, assigned_priors: Sequence[AssignedPrior]) -> None:
    """Write `decov`: the root mean square of a term's sds is gamma, times any auxiliary parameter."""
    classes = {item.selector.cls for item in assigned_priors}
    node: RNode = context.get_argument("prior_covariance") or RCall("decov")
    if not (isinstance(node, RCall) and node.function == "decov"):
        raise context.values.make_value_error(node, "prior_covariance", "a call of `decov`")
    names = ["regularization", "concentration", "shape", "scale"]
    settings = dict.fromkeys(names, 1.0) | {
        key: context.values.read_number(value, key) for key, value in match_arguments(node, names).items()
    }
    for key, value in settings.items():
        if not 0 < value < math.inf:
            raise MixlangError(f"The `{key}` of `decov` must be positive, got {value:g}.", node.span)
    scale = f"{settings['scale']:.6g}"
    for cls in classes - {"b", "Intercept", "sd", "cor"}:
        name = NameAllocator(context.table.columns).allocate_column_name(cls)
        scale = name if scale == "1" else f"{scale} * {name}"
    if "sd" in classes:
        context.priors.append(
            FormulaPrior(f"Gamma({settings['shape']:.6g}, scale={scale})", PriorSelector("sd"))
        )
    if "cor" in classes:
        context.priors.append(prior(f"lkj({settings['regularization']:.6g})", "cor"))
    context.share_concentration = settings["concentration"]
    context.notes.append("The priors are rstanarm's, with its scaling by the data.")
    sd_counts = Counter(item.selector.group for item in assigned_priors if item.selector.cls == "sd")
    if any(sd_counts[item.selector.group] > 2 for item in assigned_priors if item.selector.cls == "cor"):
        message = "`decov` is as published; rstanarm 2.32's own draws differ from a term's third effect on."
        context.notes.append(message)
        context.warnings.append(Diagnostic(message, fix="compare the two if there are few groups"))
