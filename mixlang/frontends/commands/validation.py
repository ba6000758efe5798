"""Commands for cross-validation, model comparison and prior sensitivity."""

from typing import TYPE_CHECKING, Any

import click

import mixlang
from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    JOB_OPTION_NAMES,
    Option,
    make_integer_option,
)
from mixlang.frontends.commands.results import FIT_ARGUMENT
from mixlang.frontends.options import CommandOptions, reject_options, select_options
from mixlang.frontends.session import Session

if TYPE_CHECKING:
    from collections.abc import Iterable

    from mixlang.api.fit import Fit

_REFIT_OPTION = Option("--refit", "Fit again without each row whose Pareto k is too high.", is_flag=True)
_FOLD_OPTIONS = (
    make_integer_option("--folds -k", "10 by default."),
    Option(
        "--by",
        "Leave out whole levels of this column; --data supplies one that was not used.",
        metavar="COLUMN",
    ),
)


def _select_refit_keywords(options: CommandOptions) -> dict[str, Any]:
    return select_options(options, ("refit", *JOB_OPTION_NAMES)) if "refit" in options else {}


def _build_kfold_keywords(session: Session, fits: Iterable[Fit], options: CommandOptions) -> dict[str, Any]:
    keywords = select_options(options, ("by", "seed", *JOB_OPTION_NAMES)) | (
        {"k": options["folds"]} if "folds" in options else {}
    )
    if {"by", "data"} <= set(options) and any(options["by"] not in fit.data for fit in fits):
        keywords["data"] = session.read_table(options["data"], options)
    return keywords


@register_command(FIT_ARGUMENT, _REFIT_OPTION, FORMAT_OPTION, *FIT_INPUT_OPTIONS, name="loo")
def run_loo(session: Session, options: CommandOptions) -> object:
    """Estimate leave-one-out cross-validation."""
    return session.resolve_fit(options["fit"], options).loo(**_select_refit_keywords(options))


@register_command(FIT_ARGUMENT, *_FOLD_OPTIONS, FORMAT_OPTION, *FIT_INPUT_OPTIONS, name="kfold")
def run_kfold(session: Session, options: CommandOptions) -> object:
    """Cross-validate by refitting without single rows or entire groups."""
    allowed_options = ("seed", *(("data", *READ_OPTION_HELP) if "by" in options else ()))
    fit = session.resolve_fit(options["fit"], options, allowed_options)
    return fit.kfold(**_build_kfold_keywords(session, [fit], options))


@register_command(
    click.Argument(["fits"], nargs=-1),
    Option("--criterion", "loo by default.", type=click.Choice(["loo", "waic", "kfold"])),
    _REFIT_OPTION,
    *_FOLD_OPTIONS,
    FORMAT_OPTION,
    *FIT_INPUT_OPTIONS,
    name="compare",
)
def compare_fits(session: Session, options: CommandOptions) -> object:
    """Rank fits by how well they predict, best first."""
    from mixlang.results.criteria.comparison import build_comparison_table

    criterion = options.get("criterion", "loo")
    for required_criterion, names in (("kfold", ("folds", "by")), ("loo", ("refit",))):
        if criterion != required_criterion:
            reject_options(
                options, names, f"has no use with {criterion}", f"write --criterion {required_criterion}"
            )
    fits = session.resolve_fits(options.get("fits", ()), options)
    keywords = (
        _build_kfold_keywords(session, fits.values(), options)
        if criterion == "kfold"
        else _select_refit_keywords(options)
    )
    return build_comparison_table(mixlang.loo_compare(fits, criterion=criterion, **keywords))


@register_command(
    FIT_ARGUMENT,
    click.Argument(["parameters"], nargs=-1),
    Option("--threshold", "What counts as sensitive; 0.05 by default.", type=float, metavar="X"),
    Option("--group-priors", "Scale the distributions of group effects too.", is_flag=True),
    FORMAT_OPTION,
    *FIT_INPUT_OPTIONS,
    name="sensitivity",
)
def show_sensitivity(session: Session, options: CommandOptions) -> object:
    """Show which estimates depend on which prior lines."""
    fit = session.resolve_fit(options["fit"], options)
    return fit.sensitivity(**select_options(options, ("parameters", "threshold", "group_priors")))
