"""Commands that print a fit's tables."""

from typing import Any

import click

from mixlang.data.options import READ_OPTION_HELP
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    SUMMARY_OPTION_NAMES,
    SUMMARY_OPTIONS,
    Option,
    make_integer_option,
)
from mixlang.frontends.likelihood import call_fit_method, has_posterior
from mixlang.frontends.options import CommandOptions, reject_options, select_options
from mixlang.frontends.session import Session

FIT_ARGUMENT = click.Argument(["fit"])
GROUP_OPTION = Option("--group -g", "Only this grouping factor.", metavar="NAME")
NEW_LEVELS_OPTION = Option(
    "--new-levels", "What to do with a level not seen in the fit.", type=click.Choice(["error", "sample"])
)
_SCOPE_OPTION = Option(
    "--scope", "With --group: level totals or deviations.", type=click.Choice(["coef", "ranef"])
)
RESPONSE_OPTION = Option("--response", "The outcome, if the model has several.", metavar="NAME")
BACK_TRANSFORM_OPTION = Option(
    "--back-transform",
    "For an outcome such as log(rt), this statistic of rt.",
    type=click.Choice(["median", "mean"]),
)


def _register_method_command(method: str, help: str, *method_options: click.Parameter) -> None:
    """Register a command that calls `method` of `Fit`, with `method_options` as its keywords."""

    def call_method(session: Session, options: CommandOptions) -> object:
        keywords = select_options(options, (str(option.name) for option in method_options))
        group = keywords.pop("group", None)
        result = call_fit_method(session.resolve_any_fit(options["fit"], options), method, **keywords)
        return result if group is None else result[group]

    call_method.__doc__ = help
    register_command(
        FIT_ARGUMENT,
        FORMAT_OPTION,
        *method_options,
        *FIT_INPUT_OPTIONS,
        name=method.lower().replace("_", "-"),
    )(call_method)


_register_method_command("summary", "The main estimates of a fit, with R-hat and ESS.", *SUMMARY_OPTIONS)
_register_method_command(
    "fixef",
    "The population effects.",
    Option("--exponentiate", "Show exp of each, such as odds ratios.", is_flag=True),
    *SUMMARY_OPTIONS,
)
_register_method_command("ranef", "Each group level's deviation.", GROUP_OPTION, *SUMMARY_OPTIONS)
_register_method_command(
    "coef", "Each group level's deviation plus the population effect.", GROUP_OPTION, *SUMMARY_OPTIONS
)
_register_method_command("VarCorr", "The sds and correlations of the group effects.", *SUMMARY_OPTIONS)
_register_method_command("parameters", "Every parameter, under the model's own names.", *SUMMARY_OPTIONS)
_register_method_command("prior_summary", "Each prior as it was applied.")
_register_method_command("diagnostics", "Whether a fit can be trusted and, if not, what to do.")
_register_method_command("waic", "The widely applicable information criterion.")


def parse_groups_option(options: CommandOptions) -> dict[str, Any]:
    """Convert `--groups` in `options` to the `groups` keyword, if it is set."""
    if not (groups := options.get("groups")):
        return {}
    return {"groups": groups if groups in ("all", "none") else [name.strip() for name in groups.split(",")]}


@register_command(
    FIT_ARGUMENT,
    Option("--newdata", "The rows to predict; the fitted ones by default.", metavar="FILE"),
    Option(
        "--kind",
        "New outcomes (the default), their expectation, or observed minus expected.",
        type=click.Choice(["predict", "fitted", "residuals"]),
    ),
    Option("--groups", "The group effects to use: all (the default), none, or names as in L,S."),
    NEW_LEVELS_OPTION,
    RESPONSE_OPTION,
    BACK_TRANSFORM_OPTION,
    make_integer_option("--ndraws", "Use only this many draws."),
    FORMAT_OPTION,
    *SUMMARY_OPTIONS,
    *FIT_INPUT_OPTIONS,
    name="predict",
)
def predict_rows(session: Session, options: CommandOptions) -> object:
    """Predict the fitted rows or new ones."""
    keywords = select_options(
        options, ("new_levels", "response", "ndraws", "seed", *SUMMARY_OPTION_NAMES)
    ) | parse_groups_option(options)
    if (kind := options.get("kind", "predict")) == "residuals":
        reject_options(options, ["back_transform"], "does not apply to residuals", "leave it out")
    elif statistic := options.get("back_transform"):
        keywords["back_transform"] = statistic if kind == "fitted" else True
        if kind == "predict":
            keywords["robust"] = keywords.get("robust", False) or statistic == "median"
    newdata = session.read_table(options["newdata"], options) if "newdata" in options else None
    fit = session.resolve_any_fit(
        options["fit"], options, allowed_options=("seed", *(READ_OPTION_HELP if newdata else ()))
    )
    table = call_fit_method(fit, kind, newdata, **keywords)
    if table.index.names[0] != "row":
        return table
    return table.rename(index=lambda row: row + 1, level=0)  # 1-based, as in error messages


@register_command(
    FIT_ARGUMENT,
    click.Argument(["hypotheses"], nargs=-1, required=True),
    Option("--group -g", "Test in each level of this grouping factor.", metavar="NAME"),
    _SCOPE_OPTION,
    FORMAT_OPTION,
    *SUMMARY_OPTIONS,
    *FIT_INPUT_OPTIONS,
    name="hypothesis",
)
def evaluate_hypotheses(session: Session, options: CommandOptions) -> object:
    """Test statements such as "A1 > 0" or "Intercept + A1 = 150"."""
    fit = session.resolve_fit(options["fit"], options)
    return fit.hypothesis(
        list(options["hypotheses"]), **select_options(options, ("group", "scope", *SUMMARY_OPTION_NAMES))
    )


@register_command(
    FIT_ARGUMENT,
    click.Argument(["expressions"], nargs=-1, required=True),
    Option("--group -g", "Evaluate in each level of this grouping factor.", metavar="NAME"),
    _SCOPE_OPTION,
    FORMAT_OPTION,
    *SUMMARY_OPTIONS,
    *FIT_INPUT_OPTIONS,
    name="derive",
)
def derive_quantities(session: Session, options: CommandOptions) -> object:
    """Summarize expressions of the parameters, such as "exp(b)"."""
    fit = session.resolve_any_fit(options["fit"], options)
    if not has_posterior(fit):
        reject_options(options, ("group", "scope"), "does not apply to a likelihood fit", "leave it out")
    keywords = select_options(options, ("group", "scope", *SUMMARY_OPTION_NAMES))
    return call_fit_method(fit, "derive", list(options["expressions"]), **keywords)
