"""Reads the formula, family and weights of a call of lme4, glmmTMB or rstanarm."""

from dataclasses import replace

import numpy as np

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.formulas.priors import prior
from mixlang.formulas.proportions import format_success_count
from mixlang.formulas.r_calls.call_context import R_DEFAULT_LINKS, CallContext, read_family_call
from mixlang.formulas.r_calls.formula_text import FormulaText
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RString
from mixlang.formulas.r_calls.values import NULL, match_arguments
from mixlang.formulas.response import add_counts
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression

# Each package's name of a family, with its name in brms and its default link in that package.
_FAMILIES = {name: (name.replace("Gamma", "gamma"), link) for name, link in R_DEFAULT_LINKS.items()}
_PACKAGE_FAMILIES = {
    "lme4": _FAMILIES | {"negative.binomial": ("negbinomial", "log")},
    "rstanarm": _FAMILIES | {"neg_binomial_2": ("negbinomial", "log"), "betar": ("beta", "logit")},
    "glmmTMB": _FAMILIES
    | {
        "nbinom2": ("negbinomial", "log"),
        "truncated_nbinom2": ("negbinomial", "log"),
        "nbinom1": ("nbinom1", "log"),
        "truncated_nbinom1": ("nbinom1", "log"),
        "ordbeta": ("ordbeta", "logit"),
        "truncated_poisson": ("poisson", "log"),
        "beta_family": ("beta", "logit"),
        "beta": ("beta", "logit"),
        "betabinomial": ("beta_binomial", "logit"),
        "t_family": ("student", "identity"),
        "ziGamma": ("gamma", "inverse"),
    },
}
_DISPERSION_PARAMETERS = {
    "gaussian": "sigma",
    "student": "sigma",
    "negbinomial": "shape",
    "nbinom1": "phi",
    "ordbeta": "phi",
    "gamma": "shape",
    "beta": "phi",
    "beta_binomial": "phi",
}


def read_lme4_call(context: CallContext) -> None:
    """Set the model of `context` from its call of `lmer`, `glmer` or `glmer.nb`."""
    family = context.get_argument("family")
    if isinstance(family, RCall) and family.function == "negative.binomial":
        arguments = match_arguments(family, ["theta", "link"])
        theta = context.values.read_number(arguments.pop("theta", RName("", span=family.span)), "theta")
        context.priors.append(prior(f"constant({theta!r})", "shape"))
        family = replace(family, args=(), keywords=tuple(arguments.items()))
    default = "negative.binomial" if context.call.function == "glmer.nb" else "gaussian"
    read_mixed_model(context, "lme4", family or RString(default))
    is_linear = (context.options["family"], context.options["link"]) == ("gaussian", "identity")
    context.fit_ml_defaults["reml"] = is_linear and context.read_flag("REML", default=True)
    point_count = context.read_setting(context.arguments.get("nAGQ"), "nAGQ")
    if point_count == 0:
        context.notes.append("`nAGQ = 0` is a coarser approximation than the Laplace one that `fit_ml` uses.")
    elif point_count and point_count > 1 and not is_linear:
        context.fit_ml_defaults["quadrature_points"] = int(point_count)
    context.notes.append("lme4 has no priors: `fit_ml` gives its estimates, and `fit` uses the priors below.")


def read_glmmtmb_call(context: CallContext) -> None:
    """Set the model of `context` from its call of `glmmTMB`."""
    context.reject_arguments(["map", "priors"])
    parameter_formulas = {
        name: context.printer.read_formula(value, name, "")
        for name in ("ziformula", "dispformula")
        if (value := context.get_argument(name))
    }
    match family_node := context.get_argument("family") or RString("gaussian"):
        case RCall("list", (), (("family", RString(name)), *options)):  # its form in early versions
            family_node = RCall(name, (), tuple(options), span=family_node.span)
    source_name = read_mixed_model(context, "glmmTMB", family_node)
    family, main = context.options["family"], context.formulas[0]
    dispersion = parameter_formulas.get("dispformula", FormulaText("", "1")).terms
    if dispersion in ("0", "-1") or (dispersion != "1" and family not in _DISPERSION_PARAMETERS):
        context.reject_arguments(["dispformula"])
    if dispersion != "1":
        context.formulas.append(FormulaText(_DISPERSION_PARAMETERS[family], dispersion))
    zero_terms = parameter_formulas.get("ziformula", FormulaText("", "0")).terms
    is_truncated = source_name.startswith("truncated_")
    if zero_terms not in ("0", "-1"):
        if zero_terms == "." and "offset(" in main.terms:
            context.reject_arguments(["ziformula"], "list its terms in place of the `.`")
        if family == "bernoulli":
            family, context.formulas[0] = "binomial", replace(main, additions=(*main.additions, "trials(1)"))
        is_hurdle = is_truncated or family == "gamma"
        context.options["family"] = f"{'hurdle' if is_hurdle else 'zero_inflated'}_{family}"
        context.formulas.append(
            FormulaText("hu" if is_hurdle else "zi", main.terms if zero_terms == "." else zero_terms)
        )
    elif is_truncated:
        context.formulas[0] = replace(main, additions=(*main.additions, "trunc(lb=1)"))
    context.fit_ml_defaults["reml"] = context.read_flag("REML", default=False)
    context.notes.append(
        "glmmTMB has no priors: `fit_ml` gives its estimates, and `fit` uses the priors below."
    )


def read_mixed_model(context: CallContext, package: str, family_node: RNode) -> str:
    """Set the formula and family of `context`, with its offset and weights. Return the family's name in R."""
    formula = context.printer.read_formula(context.arguments["formula"], "formula")
    source_name, link = read_family_call(context.values, family_node)
    if source_name not in (families := _PACKAGE_FAMILIES[package]):
        message = f"The `family` `{source_name}` is not supported."
        raise MixlangError(
            message, family_node.span, f"use {format_list(list(families), max_items=20, conjunction='or')}"
        )
    family, default_link = families[source_name]
    offset, weights = (
        None if (node := context.arguments.get(name, NULL)) == NULL else context.printer.format_value(node)
        for name in ("offset", "weights")
    )
    context.formulas.append(formula.add_term(f"offset({offset})") if offset else formula)
    if family in ("binomial", "beta_binomial"):
        weights = _read_trials(context, weights)
        if not context.formulas[0].additions:
            family = "bernoulli"
    context.options |= {"family": family, "link": link or default_link}
    if weights and package == "lme4" and family == "gaussian":
        # These are precision weights: the residual sd of a row is sigma / sqrt(weight).
        context.formulas.append(FormulaText("sigma", f"1 + offset(-0.5 * log({weights}))"))
    elif weights and package == "lme4" and family in ("gamma", "inverse.gaussian"):
        context.reject_arguments(["weights"])
    elif weights:
        main = context.formulas[0]
        context.formulas[0] = replace(main, additions=(*main.additions, f"weights({weights})"))
    return source_name


def _read_trials(context: CallContext, weights: str | None) -> str | None:
    """Rewrite a binomial response as successes and trials. Return `weights`, unless they are the trials."""
    formula = context.formulas[0]
    successes, trials = formula.response, None
    match response := parse_expression(formula.response, "formula"):
        case ast.Call(ast.Name(("cbind",)), (count, failures), ()):
            successes, trials = format_expression(count), format_expression(add_counts(count, failures, None))
        case ast.Binary("/", count, total) if weights and total == parse_expression(weights):
            successes, trials, weights = format_expression(count), weights, None
        case _ if context.create_registry().is_factor(response):
            return weights
        case _:
            registry = context.create_registry()
            if weights and (
                count_text := format_success_count(response, parse_expression(weights), registry)
            ):
                successes, trials, weights = count_text, weights, None
            elif not np.isin(registry.evaluate_numeric(response), (0, 1)).all():
                message = f"`{successes}` must be 0 or 1, or a proportion of the trials in `weights`."
                raise MixlangError(
                    message, context.arguments["formula"].span, "write `cbind(successes, failures)`"
                )
    if trials:
        is_sum = isinstance(parse_expression(successes), ast.Sum)
        successes = f"I({successes})" if is_sum else successes
        context.formulas[0] = replace(formula, response=successes, additions=(f"trials({trials})",))
    return weights
