"""Commands for likelihood fits: tests, confidence intervals and the comparison with a posterior."""

from typing import TYPE_CHECKING, cast

import click

import mixlang
from mixlang.common.errors import MixlangError
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.figure_output import make_figure_writer
from mixlang.frontends.commands.models import QUADRATURE_OPTION
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    MODEL_INPUT_OPTIONS,
    Option,
    make_integer_option,
)
from mixlang.frontends.commands.results import FIT_ARGUMENT
from mixlang.frontends.likelihood import has_posterior
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.frontends.session import Session

if TYPE_CHECKING:
    from mixlang.analyses.likelihood_comparison import MethodComparison
    from mixlang.api.likelihood_fit import LikelihoodFit

_LEVEL_OPTION = Option("--level", "The coverage of the intervals; 0.95 by default.", type=float, metavar="P")


def _resolve_likelihood_fit(session: Session, target: str, options: CommandOptions) -> LikelihoodFit:
    """Return the stored likelihood fit that `target` names, or fit it as a model with `options`."""
    if (fit := session.find_stored_fit(target)) is None:
        return session.resolve_model(target, options).fit_ml()
    if has_posterior(fit):
        message = "This command requires a likelihood fit, and this fit was sampled."
        raise MixlangError(message, fix="run the command fit with --method ml or --method reml")
    session.validate_stored_fit(fit, options, allowed_options=["seed"])
    return cast("LikelihoodFit", fit)


@register_command(
    FIT_ARGUMENT, click.Argument(["fits"], nargs=-1), FORMAT_OPTION, *MODEL_INPUT_OPTIONS, name="anova"
)
def run_anova(session: Session, options: CommandOptions) -> object:
    """Test the terms of one likelihood fit, or compare several by likelihood ratios."""
    from mixlang.results.likelihood.summary import TEST_DECIMALS
    from mixlang.tables import DisplayTable

    targets = [options["fit"], *options.get("fits", ())]
    if len(set(targets)) < len(targets):
        raise MixlangError("A fit is named twice.", fix="name each fit once")
    table = mixlang.anova({target: _resolve_likelihood_fit(session, target, options) for target in targets})
    return DisplayTable(table, decimals=TEST_DECIMALS)


@register_command(
    FIT_ARGUMENT,
    click.Argument(["parameters"], nargs=-1),
    Option("--method", "profile by default.", type=click.Choice(["profile", "wald", "bootstrap"])),
    _LEVEL_OPTION,
    make_integer_option("--replicates", "Data sets that the bootstrap simulates; 500 by default."),
    make_integer_option("--seed", "Makes the bootstrap repeatable."),
    FORMAT_OPTION,
    *MODEL_INPUT_OPTIONS,
    name="confint",
)
def show_intervals(session: Session, options: CommandOptions) -> object:
    """Compute confidence intervals for the parameters of a likelihood fit."""
    keywords = select_options(options, ("parameters", "method", "level", "replicates", "seed"))
    return _resolve_likelihood_fit(session, options["fit"], options).confint(**keywords)


@register_command(
    FIT_ARGUMENT,
    Option("--method", "reml by default for a normal outcome, else ml.", type=click.Choice(["ml", "reml"])),
    QUADRATURE_OPTION,
    _LEVEL_OPTION,
    Option("--plot", "Also draw the table into a .png, .svg or .pdf file.", metavar="FILE"),
    FORMAT_OPTION,
    *FIT_INPUT_OPTIONS,
    name="compare-ml",
)
def compare_methods(session: Session, options: CommandOptions) -> object:
    """Show a posterior beside the likelihood estimates of the same model."""
    write_figure = make_figure_writer(options["plot"]) if "plot" in options else None
    keywords = select_options(options, ("quadrature_points", "level"))
    reml = options["method"] == "reml" if "method" in options else None
    fit = session.resolve_fit(options["fit"], {k: v for k, v in options.items() if k not in keywords})
    table = cast("MethodComparison", fit.compare_ml(reml=reml, **keywords))
    if write_figure:
        write_figure(table.plot())
    return table.grids()[0]
