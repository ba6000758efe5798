"""Commands for explained variance, marginal likelihoods and Bayes factors."""

import click

import mixlang
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    SUMMARY_OPTION_NAMES,
    SUMMARY_OPTIONS,
    Option,
    make_integer_option,
)
from mixlang.frontends.commands.results import FIT_ARGUMENT, RESPONSE_OPTION
from mixlang.frontends.likelihood import call_fit_method
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.frontends.session import Session

_TABLE_OPTIONS = (RESPONSE_OPTION, FORMAT_OPTION, *SUMMARY_OPTIONS, *FIT_INPUT_OPTIONS)
_BRIDGE_OPTIONS = (
    make_integer_option("--bridge-draws", "Draws in each of the four new chains; 1000 to 2100 by default."),
    FORMAT_OPTION,
    *FIT_INPUT_OPTIONS,
)
_R2_METHOD_NAMES = {
    "residual": "bayes_R2",
    "model": "bayes_R2",
    "loo": "loo_R2",
    "multilevel": "multilevel_R2",
}


def _compute_table(session: Session, options: CommandOptions, method_name: str, **keywords: str) -> object:
    fit = session.resolve_any_fit(options["fit"], options)
    table = call_fit_method(
        fit, method_name, **keywords, **select_options(options, ("response", *SUMMARY_OPTION_NAMES))
    )
    return table.grids()[0] if "title" in table.attrs else table


@register_command(FIT_ARGUMENT, *_TABLE_OPTIONS, name="icc")
def show_icc(session: Session, options: CommandOptions) -> object:
    """The intraclass correlation of each grouping factor."""
    return _compute_table(session, options, "icc")


@register_command(
    FIT_ARGUMENT,
    Option(
        "--kind",
        "residual by default; multilevel is marginal and conditional.",
        type=click.Choice(list(_R2_METHOD_NAMES)),
    ),
    *_TABLE_OPTIONS,
    name="r2",
)
def show_r2(session: Session, options: CommandOptions) -> object:
    """The fraction of the outcome's variance that a fit explains."""
    kind = options.get("kind", "residual")
    return _compute_table(
        session, options, _R2_METHOD_NAMES[kind], **({"method": kind} if kind == "model" else {})
    )


@register_command(FIT_ARGUMENT, *_BRIDGE_OPTIONS, name="marginal-likelihood")
def show_marginal_likelihood(session: Session, options: CommandOptions) -> object:
    """Estimate the log marginal likelihood by bridge sampling."""
    fit = session.resolve_fit(options["fit"], options, ("seed",))
    return fit.log_marginal_likelihood(draws=options.get("bridge_draws"), seed=options.get("seed"))


@register_command(click.Argument(["fits"], nargs=2, metavar="FIT FIT"), *_BRIDGE_OPTIONS, name="bayes-factor")
def show_bayes_factor(session: Session, options: CommandOptions) -> object:
    """Estimate the Bayes factor for the first fit over the second."""
    fits = session.resolve_fits(options["fits"], options)
    return mixlang.bayes_factor(fits, draws=options.get("bridge_draws"), seed=options.get("seed"))
