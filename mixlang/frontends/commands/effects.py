"""Commands for effects on the outcome's scale."""

from collections.abc import Iterable
from typing import Any

import click

from mixlang.common.errors import MixlangError
from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.figure_output import make_figure_writer
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    SUMMARY_OPTION_NAMES,
    SUMMARY_OPTIONS,
    Option,
    make_integer_option,
    parse_named_lists,
)
from mixlang.frontends.commands.results import (
    BACK_TRANSFORM_OPTION,
    FIT_ARGUMENT,
    NEW_LEVELS_OPTION,
    RESPONSE_OPTION,
    parse_groups_option,
)
from mixlang.frontends.likelihood import AnyFit, call_fit_method, has_posterior, make_posterior_error
from mixlang.frontends.options import CommandOptions, reject_options, select_options
from mixlang.frontends.session import Session

_OPTIONS = (
    Option("--by", "A predictor to split by. Repeatable.", multiple=True, metavar="COLUMN"),
    Option(
        "--at", "Values for a predictor, as age=40 or age=20,60. Repeatable.", multiple=True, metavar="NAME=X"
    ),
    Option(
        "--target",
        "A typical group (the default), the average over all groups, or the fitted ones.",
        type=click.Choice(["typical", "population", "given"]),
    ),
    Option("--groups", "Grouping factors that keep their own effects, as in L,S."),
    Option("--newdata", "Rows to average over, such as the cells of a census.", metavar="FILE"),
    Option("--fitted-rows", "Average over the rows that were fitted.", is_flag=True),
    Option("--weights", "The column of --newdata that weights its rows.", metavar="COLUMN"),
    NEW_LEVELS_OPTION,
    RESPONSE_OPTION,
    Option("--dpar", "Another argument of the distribution, such as sigma.", metavar="NAME"),
    Option("--scale", "response by default.", type=click.Choice(["response", "linear"])),
    BACK_TRANSFORM_OPTION,
    make_integer_option("--ndraws", "Use only this many draws."),
    Option("--plot", "Also draw the table into a .png, .svg or .pdf file.", metavar="FILE"),
    FORMAT_OPTION,
    *SUMMARY_OPTIONS,
    *FIT_INPUT_OPTIONS,
)
_FORWARDED_OPTION_NAMES = (
    "of",
    "by",
    "method",
    "comparison",
    "interaction",
    "slope",
    "back_transform",
    "target",
    "weights",
    "new_levels",
    "response",
    "dpar",
    "scale",
    "ndraws",
)


def _resolve_arguments(session: Session, options: CommandOptions) -> tuple[AnyFit, dict[str, Any]]:
    """Return the fit that `options` name, and the keywords of its effects method."""
    if "newdata" in options and "fitted_rows" in options:
        raise MixlangError("--newdata and --fitted-rows each give the rows.", fix="leave one out")
    keywords = select_options(
        options, (*_FORWARDED_OPTION_NAMES, "seed", *SUMMARY_OPTION_NAMES)
    ) | parse_groups_option(options)
    at_values = parse_named_lists("--at", options.get("at", ()), "age=40 or age=20,60")
    keywords["at"] = {name: values if values[1:] else values[0] for name, values in at_values.items()}
    newdata = session.read_table(options["newdata"], options) if "newdata" in options else None
    fit = session.resolve_any_fit(
        options["fit"], options, allowed_options=("seed", *(READ_OPTION_HELP if newdata else ()))
    )
    return fit, {**keywords, "newdata": fit.data if "fitted_rows" in options else newdata}


def _run_effects_method(method: str, session: Session, options: CommandOptions) -> object:
    write_figure = make_figure_writer(options["plot"]) if "plot" in options else None
    fit, keywords = _resolve_arguments(session, options)
    table = call_fit_method(fit, method, **keywords)
    if write_figure:
        write_figure(table.plot())
    return table.grids()[0]


@register_command(
    FIT_ARGUMENT, click.Argument(["of"], nargs=-1, metavar="[PREDICTOR]..."), *_OPTIONS, name="marginal-means"
)
def show_marginal_means(session: Session, options: CommandOptions) -> object:
    """Estimate the expected outcome at each value of some predictors."""
    return _run_effects_method("marginal_means", session, options)


@register_command(
    FIT_ARGUMENT,
    click.Argument(["of"], nargs=-1, required=True, metavar="PREDICTOR..."),
    Option(
        "--method",
        "Every pair (the default), each against the first, each against the one before, or trends.",
        type=click.Choice(["pairwise", "reference", "successive", "poly"]),
    ),
    Option(
        "--contrast",
        "Custom weights, as drug=low:0.5,high:0.5,placebo:-1. Repeatable.",
        multiple=True,
        metavar="NAME=LEVEL:X",
    ),
    Option(
        "--comparison", "difference by default.", type=click.Choice(["difference", "ratio", "odds_ratio"])
    ),
    Option("--interaction", "Cross the predictors' contrasts: differences of differences.", is_flag=True),
    Option("--slope", "Compare the slopes in this predictor instead of the means.", metavar="COLUMN"),
    *_OPTIONS,
    name="contrasts",
)
def show_contrasts(session: Session, options: CommandOptions) -> object:
    """Estimate differences, ratios or trends between marginal means or slopes."""
    if "contrast" in options:
        reject_options(options, ["method"], "and --contrast each give the weights", "leave one out")
        options = {**options, "method": _parse_custom_weights(options["contrast"])}
    return _run_effects_method("contrasts", session, options)


def _parse_custom_weights(texts: Iterable[str]) -> dict[str, dict[str, float]]:
    from mixlang.data.levels import is_numeral  # slow to import

    example = "drug=low:0.5,high:0.5,placebo:-1"
    contrasts: dict[str, dict[str, float]] = {}
    for name, entries in parse_named_lists("--contrast", texts, example).items():
        weights = contrasts[name] = {}
        for entry in entries:
            level, _, weight = entry.rpartition(":")
            if not level or level in weights or not is_numeral(weight):
                message = f"--contrast must give each level one numeric weight, got {entry!r}."
                raise MixlangError(message, fix=f"write {example}")
            weights[level] = float(weight)
    return contrasts


@register_command(FIT_ARGUMENT, click.Argument(["of"], metavar="PREDICTOR"), *_OPTIONS, name="slopes")
def show_slopes(session: Session, options: CommandOptions) -> object:
    """Estimate the change in the expected outcome per unit of a predictor."""
    return _run_effects_method("slopes", session, options)


_TABLE_OPTION_NAMES = ("by", "plot", "format", "p_direction", "null_value", "rope")


@register_command(
    FIT_ARGUMENT,
    click.Argument(["effects"], nargs=-1, metavar="[TERM]..."),
    Option("--out -o", "A .png, .svg or .pdf file; conditional-effects.png by default.", metavar="FILE"),
    Option("--points", "Add the data.", is_flag=True),
    Option("--group-lines", "Add a line for each level of this grouping factor.", metavar="COLUMN"),
    *(option for option in _OPTIONS if option.name not in _TABLE_OPTION_NAMES),
    name="conditional-effects",
)
def write_conditional_effects(session: Session, options: CommandOptions) -> None:
    """Draw the expected outcome along each TERM, such as x:g, into a file. By default, along every term."""
    write_figure = make_figure_writer(options.get("out", "conditional-effects.png"))
    fit, keywords = _resolve_arguments(session, options)
    if not has_posterior(fit):
        raise make_posterior_error()
    keywords |= select_options(options, ("effects", "points", "group_lines"))
    write_figure(call_fit_method(fit, "conditional_effects", **keywords))
