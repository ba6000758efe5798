"""Converts one model call of an R script to model source text and default settings."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_list
from mixlang.data.lagged_columns import add_lagged_columns, get_source_column
from mixlang.data.levels import drop_unused_levels, encode_levels
from mixlang.data.table import CategoricalColumn, Table
from mixlang.formulas.expand import BRMS_DIFFERENCES_NOTE, expand_formula
from mixlang.formulas.priors import PriorMatcher
from mixlang.formulas.r_calls.brms_reader import BRM_PARAMETERS, STAN_OPTIONS, read_brm_call
from mixlang.formulas.r_calls.call_context import CallContext, FlatSlopeMatcher
from mixlang.formulas.r_calls.data_steps import DataSteps, read_missing_rule
from mixlang.formulas.r_calls.formula_text import FormulaPrinter
from mixlang.formulas.r_calls.lagged_terms import ATTACHING_FUNCTIONS, has_dplyr_lag
from mixlang.formulas.r_calls.missing_rows import validate_dropped_rows
from mixlang.formulas.r_calls.mixed_model_readers import read_glmmtmb_call, read_lme4_call
from mixlang.formulas.r_calls.record import FormulaRecord, create_formula_record
from mixlang.formulas.r_calls.rstanarm_reader import read_rstanarm_call, write_rstanarm_priors
from mixlang.formulas.r_calls.script import CallSite, RScript
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, iter_nodes
from mixlang.formulas.r_calls.values import NULL, ValueReader, match_arguments
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import LINE_WIDTH, format_statement


@dataclass(frozen=True)
class _Signature:
    """An R function's parameters in order, those that it passes on by name, and the reader of its calls."""

    package: str
    parameters: str
    extra_names: str
    read_call: Callable[[CallContext], None]


_ROW_PARAMETERS = "subset weights na.action offset contrasts"
_GLMER_PARAMETERS = f"control start verbose nAGQ {_ROW_PARAMETERS} mustart etastart devFunOnly"
_RSTANARM_OPTIONS = (
    "prior prior_intercept prior_aux prior_covariance prior_PD algorithm QR sparse "
    "chains iter warmup thin seed "
    f"cores init control mean_PPD {STAN_OPTIONS}"
)
_SIGNATURES = {
    "brm": _Signature("brms", BRM_PARAMETERS, f"{STAN_OPTIONS} threshold", read_brm_call),
    "lmer": _Signature(
        "lme4",
        f"formula data REML control start verbose {_ROW_PARAMETERS} devFunOnly",
        "family",
        read_lme4_call,
    ),
    "glmer": _Signature("lme4", f"formula data family {_GLMER_PARAMETERS}", "", read_lme4_call),
    "glmer.nb": _Signature(
        "lme4", "formula data", f"{_GLMER_PARAMETERS} interval tol nb.control initCtrl", read_lme4_call
    ),
    "glmmTMB": _Signature(
        "glmmTMB",
        "formula data family ziformula dispformula weights offset contrasts na.action "
        "se verbose doFit control "
        "REML start map sparseX priors subset",
        "",
        read_glmmtmb_call,
    ),
    "stan_glmer": _Signature(
        "rstanarm", f"formula data family {_ROW_PARAMETERS}", _RSTANARM_OPTIONS, read_rstanarm_call
    ),
    "stan_lmer": _Signature(
        "rstanarm", f"formula data {_ROW_PARAMETERS}", _RSTANARM_OPTIONS, read_rstanarm_call
    ),
    "stan_glmer.nb": _Signature(
        "rstanarm", f"formula data {_ROW_PARAMETERS} link", _RSTANARM_OPTIONS, read_rstanarm_call
    ),
}
# R evaluates these on all rows, before it applies the argument `subset`.
_COLUMN_STATISTIC = re.compile(
    r"\b(scale|center|mean|sd|median|min|max|poly|ns|bs|cut|as\.numeric|as\.integer)\("
)


@dataclass(frozen=True)
class ConvertedCall:
    """The model of an R call, with the table that it reads and the defaults of `fit` and `fit_ml`."""

    source: str
    table: Table
    record: FormulaRecord
    fit_defaults: Mapping[str, Any]
    fit_ml_defaults: Mapping[str, Any]
    warnings: tuple[Diagnostic, ...]


def convert_r_call(
    text: str, table: Table, call: str | int | None, data2: Mapping[str, object] | None, source_name: str
) -> ConvertedCall:
    """Convert the model call in the R code `text`, called `source_name` in errors, for the data `table`.

    `call` selects one of several calls, by its variable or its one-based number. `data2` holds what
    the argument `data2` names.
    """
    script = RScript(text, source_name, {*_SIGNATURES, "options", "assign", "update", *ATTACHING_FUNCTIONS})
    site = _select_call([site for site in script.calls if site.function in _SIGNATURES], call, source_name)
    signature, values = _SIGNATURES[site.function], ValueReader(script, site.span.start)
    node = script.parse_range(site.tokens)
    assert isinstance(node, RCall)
    arguments = match_arguments(node, signature.parameters.split(), signature.extra_names.split())
    if "formula" not in arguments:
        raise MixlangError(
            f"`{site.function}()` has no argument `formula`.", site.span, "write it in the call"
        )
    steps = _read_data_steps(script, site, values, table, arguments)
    printer = FormulaPrinter(values, steps.selected_columns, signature.package)
    printer.has_dplyr_lag, printer.table_name = has_dplyr_lag(script, site), steps.table_name
    printer.lookup_position = site.span.start
    context = CallContext(node, arguments, values, printer, steps.select_rows())
    context.options |= {"missing": read_missing_rule(values, arguments), "coding": steps.codings}
    signature.read_call(context)
    _validate_row_selection(context, steps)
    _add_lagged_columns(context, steps)
    _read_data2(context, data2)
    _drop_unused_response_levels(context)
    formulas = list(map(str, context.formulas))
    if signature.package == "rstanarm":
        # Its priors depend on the design matrix, which a first expansion builds.
        matcher: PriorMatcher = FlatSlopeMatcher(())
        expand_formula(formulas, context.table, priors=matcher, **context.options)
        write_rstanarm_priors(context, matcher.assigned_priors)
    matcher = (FlatSlopeMatcher if signature.package == "brms" else PriorMatcher)(context.priors)
    matcher.share_concentration = context.share_concentration
    source = expand_formula(formulas, context.table, priors=matcher, **context.options)
    if signature.package != "brms":  # which drops rows by column, as the model does
        validate_dropped_rows(context, source)
    source = _rewrite_header(_declare_levels(source, steps), context, steps)
    table = replace(table, columns={name: table.columns[name] for name in steps.selected_columns})
    record = create_formula_record(source, formulas, table, context.options, matcher, steps.conditions)
    warnings = (
        *context.warnings,
        *printer.warnings,
        *steps.iter_warnings({*printer.used_columns, *map(get_source_column, printer.lagged_columns)}),
        *_diagnose_unread_calls(script, site, steps),
    )
    return ConvertedCall(source, steps.table, record, context.fit_defaults, context.fit_ml_defaults, warnings)


def _diagnose_unread_calls(script: RScript, site: CallSite, steps: DataSteps) -> Iterator[Diagnostic]:
    """Yield each call in `script` that replaces the data before `site`, or updates its model afterwards."""
    for other in script.calls:
        first_argument, is_earlier = script.get_names(other.tokens)[1:2], other.span.end <= site.span.start
        if other.function == "assign" and is_earlier and first_argument == [steps.table_name]:
            yield Diagnostic(
                "This changes the data, and is never run.", other.span, "pass its result as the data"
            )
        elif other.function == "update" and not is_earlier and first_argument == [site.variable]:
            message = f"This update is not read: the model is `{site.variable}` of line {site.span.line}."
            yield Diagnostic(message, other.span, "write the updated call in full")


def _select_call(sites: list[CallSite], call: str | int | None, source_name: str) -> CallSite:
    if not sites:
        message = f"There is no call of {format_list(list(_SIGNATURES), conjunction='or')} in {source_name}."
        raise MixlangError(message, fix="pass the R code itself; for a formula alone, use `mixlang.formula`")
    if isinstance(call, bool) or not isinstance(call, str | int | None):
        raise MixlangError(f"`call` must be a variable's name or a number, got {call!r}.")
    numbered_sites = list(enumerate(sites, 1))
    matches = [(number, site) for number, site in numbered_sites if call in (None, number, site.variable)]
    if len(matches) == 1:
        return matches[0][1]
    choices = [
        f"{number} ({f'`{site.variable}`, ' if site.variable else ''}line {site.span.line})"
        for number, site in (matches or numbered_sites)[:20]
    ]
    message = f"{len(matches)} model calls in {source_name} match `call`, got {call!r}."
    if call is None:
        message = f"There are {len(sites)} model calls in {source_name}."
    raise MixlangError(
        message, fix=f"select one by number or name with `call=` or `--call`: {', '.join(choices)}"
    )


def _read_data_steps(
    script: RScript, site: CallSite, values: ValueReader, table: Table, arguments: Mapping[str, RNode]
) -> DataSteps:
    steps = DataSteps(script, site, values, table)
    has_contrast_option = False
    for earlier in script.calls:
        is_earlier = earlier.function == "options" and earlier.span.end <= site.span.start
        if is_earlier and "contrasts" in script.get_names(earlier.tokens):
            if earlier.scope and not earlier.scope.start <= site.span.start < earlier.scope.end:
                message = "This sets the option `contrasts` in a block that may not run before the call."
                raise MixlangError(message, earlier.span, "remove it, or move it out of the block")
            options = script.parse_range(earlier.tokens)
            assert isinstance(options, RCall)
            steps.read_contrast_options(options)
            has_contrast_option = True
        elif is_earlier and has_contrast_option and getattr(script.parse_range(earlier.tokens), "args", None):
            message = "This may restore the option `contrasts`, so the coding is not known."
            raise MixlangError(message, earlier.span, "write `options(contrasts = c(...))` with the names")
    if "data" in arguments:
        steps.read_data_argument(arguments["data"])
    else:  # the formula may name its table, as in `d$y ~ d$x`
        for node in iter_nodes(values.reduce_node(arguments["formula"])):
            match node:
                case RCall("$", (owner, _)) | RCall("[", (RName() as owner, _, *_)):
                    steps.read_data_argument(owner)
    steps.apply_assignments()
    steps.reset_contrasts()
    if arguments.get("subset", NULL) != NULL:
        steps.read_subset_argument(arguments["subset"])
    if (contrasts := values.reduce_node(arguments.get("contrasts", NULL))) != NULL:
        steps.read_contrasts_argument(contrasts)
    return steps


def _validate_row_selection(context: CallContext, steps: DataSteps) -> None:
    if len(context.table) < len(steps.table):
        if any(_COLUMN_STATISTIC.search(str(formula)) for formula in context.formulas):
            context.reject_arguments(["subset"], "R scales on all rows first: compute such terms as columns")
        if context.printer.table_names:
            message = "A column written as `d$x` is not among the rows that the call selects."
            raise MixlangError(message, context.arguments["formula"].span, "write the column's name alone")


def _add_lagged_columns(context: CallContext, steps: DataSteps) -> None:
    if not (names := context.printer.lagged_columns):
        return
    if (
        steps.conditions
        or context.printer.has_dot
        or steps.reordered_columns & set(map(get_source_column, names))
    ):
        message = "`lag()` is not supported beside a row filter or `.`, or on a factor with reordered levels."
        raise MixlangError(message, context.arguments["formula"].span, "compute it as a column of the data")
    context.table, steps.table = (add_lagged_columns(table, names) for table in (context.table, steps.table))


def _read_data2(context: CallContext, data2: Mapping[str, object] | None) -> None:
    node = context.get_argument("data2")
    names = dict(node.keywords) if isinstance(node, RCall) and node.function == "list" else {}
    if data2 is not None:
        context.options["data2"] = data2
    elif names:
        message = f"The argument `data2` names {format_list(list(names))}, whose values only R has."
        raise MixlangError(
            message, context.arguments["data2"].span, "pass them with `data2=` or `--data2 NAME=FILE`"
        )


def _drop_unused_response_levels(context: CallContext) -> None:
    """Drop the categories of an ordered response that no complete row has, as R's model frame does."""
    name = context.formulas[0].response.strip("`")
    if isinstance(column := context.table.columns.get(name), CategoricalColumn) and column.ordered:
        levels = drop_unused_levels(context.select_complete_rows().columns[name].to_categorical()).levels
        column = replace(column, codes=encode_levels(column, levels, across_types=False), levels=levels)
        context.table = replace(context.table, columns={**context.table.columns, name: column})


def _declare_levels(source: str, steps: DataSteps) -> str:
    """Add the levels to each `factor` statement in `source` whose column the `steps` have reordered."""
    for statement in reversed(parse_program(source, "the expansion").statements):
        if isinstance(statement, ast.Factor) and statement.span and statement.levels is None:
            name = statement.column.id
            if name in steps.reordered_columns:
                column = drop_unused_levels(steps.select_rows().columns[name].to_categorical())
                text = format_statement(
                    replace(statement, levels=tuple(map(ast.Text, column.levels))), LINE_WIDTH
                )
                source = source[: statement.span.start] + text + source[statement.span.end :]
    return source


def _rewrite_header(source: str, context: CallContext, steps: DataSteps) -> str:
    """Replace the note on mixlang's defaults in `source` by the call's notes, settings and filters."""
    header, _, body = source.partition("\n\n")
    comments = [line for line in header.split("\n") if line.removeprefix("# ") not in BRMS_DIFFERENCES_NOTE]
    comments += (f"# {note}" for note in (f"Read from a call of {context.call.function}().", *context.notes))
    for method, defaults in (("fit", context.fit_defaults), ("fit_ml", context.fit_ml_defaults)):
        if defaults:
            comments.append(
                "# Its settings are {}({}).".format(
                    method, ", ".join(f"{k}={v}" for k, v in defaults.items())
                )
            )
    return "\n".join([*comments, "", *steps.format_filters(), body])
