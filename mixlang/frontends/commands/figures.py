"""Commands that write a plot or a report."""

import click

from mixlang.frontends import terminal
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.figure_output import make_figure_writer
from mixlang.frontends.commands.options import FIT_INPUT_OPTIONS, Option, make_integer_option
from mixlang.frontends.commands.results import FIT_ARGUMENT, GROUP_OPTION
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.frontends.session import Session

PLOT_KINDS = ("forest", "trace", "ranef", "pairs", "prior_posterior", "lines", "pareto_k")
PREDICTIVE_CHECK_KINDS = ("dens", "stat", "intervals", "rootogram", "bars", "loo_pit")


@register_command(
    FIT_ARGUMENT,
    click.Argument(
        ["kind"],
        type=click.Choice([*PLOT_KINDS, *PREDICTIVE_CHECK_KINDS]),
        default="forest",
        metavar="[KIND]",
    ),
    click.Argument(["parameters"], nargs=-1),
    Option("--out -o", "A .png, .svg or .pdf file; KIND.png by default.", metavar="FILE"),
    GROUP_OPTION,
    Option("--x", "The column on the horizontal axis.", metavar="COLUMN"),
    Option("--by", "A column to split by.", metavar="COLUMN"),
    Option("--levels", "Only this level of --by or --group. Repeatable.", multiple=True, metavar="LABEL"),
    Option("--stat", "The statistic for stat, such as mean or sd.", metavar="NAME"),
    Option("--response", "The outcome, if the model has several.", metavar="NAME"),
    make_integer_option("--ndraws", "Show this many draws."),
    *FIT_INPUT_OPTIONS,
    name="plot",
)
def write_plot(session: Session, options: CommandOptions) -> None:
    """Draw a plot or a predictive check into a file.

    KIND is forest (the default), trace, ranef, pairs, prior_posterior, lines or pareto_k, or one of the
    predictive checks dens, stat, intervals, rootogram, bars and loo_pit.
    """
    kind = options.get("kind", "forest")
    write_figure = make_figure_writer(options.get("out", f"{kind}.png"))
    fit = session.resolve_fit(options["fit"], options, allowed_options=["seed"])
    keywords = select_options(
        options, ("parameters", "group", "x", "by", "levels", "stat", "response", "ndraws")
    )
    keywords |= select_options(options, ["seed"] if kind in (*PREDICTIVE_CHECK_KINDS, "lines") else [])
    write_figure(fit.plot(kind, **keywords) if kind in PLOT_KINDS else fit.pp_check(kind, **keywords))


@register_command(
    FIT_ARGUMENT,
    Option("--out -o", "report.html by default.", metavar="FILE"),
    *FIT_INPUT_OPTIONS,
    name="report",
)
def write_report_file(session: Session, options: CommandOptions) -> None:
    """Write one self-contained HTML page about a fit."""
    from mixlang.frontends.report import validate_report_path, write_report

    name = options.get("out", "report.html")
    validate_report_path(name)
    write_report(session.resolve_fit(options["fit"], options), name)
    terminal.print_note(f"Wrote {name}.")
