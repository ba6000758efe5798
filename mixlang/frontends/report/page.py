"""The sections of the report."""

import base64
import gc
import io
import platform
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import PureWindowsPath

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from mixlang.analyses.explained_variance.partition import compute_icc_and_r2
from mixlang.analyses.explained_variance.tables import summarize_ratio_draws
from mixlang.analyses.marginal_effects.conditional_effects import list_default_terms
from mixlang.analyses.marginal_effects.query import build_marginal_query, find_predictor_roles
from mixlang.api.fit import Fit
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.messages import format_count
from mixlang.data.table import NumericColumn
from mixlang.frontends.report.mathml import can_align, typeset_equations
from mixlang.frontends.report.methods import write_methods_paragraph
from mixlang.inference.posterior import Settings
from mixlang.ir.model import CheckedModel
from mixlang.plots import plot_fit, plot_predictive_check
from mixlang.plots.outcomes import is_factor
from mixlang.plots.rowwise import prepare_loo_pit_plots
from mixlang.results.base import make_text_block
from mixlang.results.criteria.loo_waic import Loo
from mixlang.results.criteria.observations import get_fitted_table
from mixlang.results.description import build_prior_table, describe_model
from mixlang.results.estimates.effects import get_effects_by_group
from mixlang.syntax import ast
from mixlang.syntax.printer import format_program, format_statement
from mixlang.tables import DisplayTable, render
from mixlang.tables.escape import escape_control_characters, escape_multiline_text

MAX_TABLE_LEVELS = 200  # in a table of group effects
MAX_EFFECT_TERMS, MAX_EFFECT_DRAWS = 9, 1000  # bound the time of the conditional effects
MAX_PLOTTED_OUTCOMES, MAX_PLOTTED_GROUPS = 4, 8  # each figure takes a quarter of a second
MAX_PLOTTED_TERMS = 12  # of one group: three rows of panels
DOTS_PER_INCH = 120
LIBRARIES = ("mixlang", "nutpie", "pymc", "pytensor", "numpy", "scipy", "matplotlib")

type Fragments = Iterator[Markup]


def render_page(fit: Fit) -> str:
    """Render the HTML report of `fit`."""
    model = fit.checked_model
    program = _strip_data_directories(model.program)
    loo, failure_reason = _try_loo(fit)
    sections = {
        "Priors": _render_priors(model),
        "Data": _render_data(model),
        "Estimates": _render_estimates(fit),
        "Conditional effects": _render_conditional_effects(fit),
        "Group effects": _render_group_effects(fit),
        "Diagnostics": _render_diagnostics(fit, program),
        "Predictive checks": _render_predictive_checks(fit),
        "Cross-validation": _render_cross_validation(fit, loo, failure_reason),
        "Settings and versions": _render_settings(fit.settings),
    }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=escape_control_characters(
            f"A model of {' and '.join(likelihood.name for likelihood in model.likelihoods)}"
        ),
        prior_only=fit.settings.prior_only,
        warnings=(problems := fit.diagnostics().problems) and format_count(len(problems), "warning"),
        methods=escape_control_characters(write_methods_paragraph(fit, loo)),
        equations=(equations := typeset_equations(program)),
        aligned=can_align(equations),
        source=escape_multiline_text(format_program(program).rstrip()),
        sections={title: parts for title, fragments in sections.items() if (parts := list(fragments))},
    )


def _get_file_name(path: str) -> str:
    return PureWindowsPath(path).name  # which splits at either kind of slash


def _strip_data_directories(program: ast.Program) -> ast.Program:
    statements = (
        replace(statement, path=_get_file_name(statement.path))
        if isinstance(statement, ast.DataFile | ast.MatrixInput) and statement.path
        else statement
        for statement in program.statements
    )
    return replace(program, statements=tuple(statements))


def _render_tables(*tables: DisplayTable) -> Markup:
    return Markup(render([replace(table, title=table.title.removesuffix(":")) for table in tables], "html"))


def _render_side_by_side(*tables: DisplayTable) -> Markup:
    """Render narrow `tables` side by side."""
    return Markup('<div class="together">{}</div>').format(_render_tables(*tables))


def _render_inline_code(text: str) -> Markup:
    """Render `text` with each span in backticks as a `code` element."""
    parts = enumerate(re.split("`([^`]+)`", text))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts
    )


def _render_collapsible(title: str, content: Markup) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(
        escape_control_characters(title), content
    )


def _render_figure(description: str, make_figure: Callable[[], Figure]) -> Markup:
    gc.collect(0)  # frees the previous figure, since `write_report` pauses automatic collection
    try:
        figure = make_figure()
    except MixlangError as error:
        return _render_tables(make_text_block(f"{description}: not drawn. {error.diagnostics[0].message}"))
    figure.set_dpi(DOTS_PER_INCH)
    # `savefig` would draw the figure twice, the first time only to run its layout.
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": None})  # type: ignore[no-untyped-call]
    image = Markup('<figure><img alt="{0}" width="{1:.0f}" src="data:image/png;base64,{2}">')
    return (image + Markup("<figcaption>{0}</figcaption></figure>")).format(
        escape_control_characters(description),
        96 * figure.get_figwidth(),
        base64.b64encode(buffer.getvalue()).decode(),
    )


def _render_omissions(names: Sequence[str], limit: int, kind: str, method: str) -> Fragments:
    """Say which of `names`, those after the first `limit`, have no figure, and that `method` draws one."""
    if omitted := names[limit:]:
        text = f"The report draws the first {limit} of {len(names)} {kind}."
        yield _render_tables(make_text_block(f"{text} Use {method} for {', '.join(omitted)}."))


def _render_outcome_omissions(model: CheckedModel, method: str) -> Fragments:
    names = [likelihood.name for likelihood in model.likelihoods]
    return _render_omissions(names, MAX_PLOTTED_OUTCOMES, "outcomes", f"fit.{method}(response=)")


def _render_priors(model: CheckedModel) -> Fragments:
    table = build_prior_table(model)
    title = "As applied, with the central 95% of those whose arguments are numbers"
    yield _render_tables(replace(table, frame=table.frame.drop(columns="Line"), title=title))


def _render_data(model: CheckedModel) -> Fragments:
    counts = {
        "In the source": len(model.table) + model.rows_filtered + model.rows_dropped,
        "Left out by the condition": model.rows_filtered,
        "Dropped for missing values": model.rows_dropped,
        "Used": len(model.table),
    }
    conditions = tuple(
        format_statement(statement)
        for statement in model.program.statements
        if isinstance(statement, ast.Where)
    )
    tables = [
        DisplayTable(
            pd.Series(counts).to_frame("Rows"), f"Rows of {_get_file_name(model.table.origin)}", conditions
        )
    ]
    numeric_rows, factor_rows = {}, {}
    for name, column in get_fitted_table(model).columns.items():
        if isinstance(column, NumericColumn) and not is_factor(model, name):
            numeric_rows[name] = [
                (series := pd.Series(column.values)).mean(),
                series.std(),
                series.min(),
                series.max(),
            ]
        else:
            sizes = pd.Series(column.to_categorical().codes).value_counts()
            factor_rows[name] = [len(sizes), sizes.min(), sizes.max()]
    for rows, title, headings in (
        (numeric_rows, "Numeric columns", ["Mean", "SD", "Min", "Max"]),
        (factor_rows, "Factors", ["Levels", "Fewest rows", "Most rows"]),
    ):
        if rows:
            tables.append(DisplayTable(pd.DataFrame(list(rows.values()), list(rows), headings), title))
    yield _render_side_by_side(*tables)
    if codings := [table for table in describe_model(model).grids if table.title.startswith("Coding of")]:
        yield _render_side_by_side(*map(_shorten_coding_headings, codings))


def _shorten_coding_headings(coding: DisplayTable) -> DisplayTable:
    """Remove the factor name, which the title states, from the headings of a wide `coding` table."""
    if len(coding.frame.columns) <= 3:
        return coding
    name = coding.title.removeprefix("Coding of ").rpartition(": ")[0]
    return replace(coding, frame=coding.frame.rename(columns=lambda column: column.removeprefix(name)))


def _render_estimates(fit: Fit) -> Fragments:
    # Omit the summary's text blocks: they contain paths, and other sections cover them.
    yield _render_tables(*(table for table in fit.summary().grids() if len(table.frame.columns)))
    yield _render_figure("The main estimates", partial(plot_fit, fit.checked_model, fit.posterior, "forest"))
    if fit.checked_model.group_effects and not fit.settings.prior_only:
        yield from _render_variance_ratios(fit)


def _render_variance_ratios(fit: Fit) -> Fragments:
    try:
        ratios = compute_icc_and_r2(fit.checked_model, fit.posterior.draws, None)
    except MixlangError:  # undefined for this model
        return
    for table in map(summarize_ratio_draws, ratios):
        yield _render_tables(DisplayTable(pd.DataFrame(table), table.attrs["title"], table.attrs["notes"]))


def _render_conditional_effects(fit: Fit) -> Fragments:
    if fit.settings.prior_only:
        return
    draw_count = min(MAX_EFFECT_DRAWS, fit.settings.chains * fit.settings.draws)
    yield from _render_outcome_omissions(fit.checked_model, "conditional_effects")
    for likelihood in fit.checked_model.likelihoods[:MAX_PLOTTED_OUTCOMES]:
        try:
            roles = find_predictor_roles(fit.checked_model, fit.posterior.draws, likelihood.name)
            if (term_count := len(list_default_terms(roles))) <= MAX_EFFECT_TERMS:
                build_marginal_query(fit.checked_model, fit.posterior, [], response=likelihood.name)
        except MixlangError:  # undefined for this model
            continue
        description = f"The conditional effects on {likelihood.name}"
        if term_count > MAX_EFFECT_TERMS:
            reason = f"The model has {term_count} terms, and the report draws at most {MAX_EFFECT_TERMS}."
            yield _render_tables(make_text_block(f"{description}: not drawn. {reason}"))
        elif term_count:
            draw = partial(fit.conditional_effects, response=likelihood.name, ndraws=draw_count)
            yield _render_figure(f"{description}, from {draw_count:,} draws", draw)


def _render_group_effects(fit: Fit) -> Fragments:
    effects = fit.ranef()
    yield from _render_omissions(list(effects), MAX_PLOTTED_GROUPS, "groups", 'fit.plot("ranef", group=)')
    for index, (group, terms) in enumerate(effects.items()):
        if index < MAX_PLOTTED_GROUPS:
            yield from _render_group_figure(fit, group)
        tables = [_select_extreme_levels(table) for table in terms.grids()]
        yield _render_collapsible(f"Deviations of each level of {group}", _render_tables(*tables))


def _render_group_figure(fit: Fit, group: str) -> Fragments:
    terms = list(dict.fromkeys(effect.term for effect in get_effects_by_group(fit.checked_model)[group]))
    yield from _render_omissions(terms, MAX_PLOTTED_TERMS, f"terms of {group}", 'fit.plot("ranef")')
    draw = partial(plot_fit, fit.checked_model, fit.posterior, "ranef", group=group)
    yield _render_figure(
        f"The effects of each level of {group}", partial(draw, parameters=terms[:MAX_PLOTTED_TERMS])
    )


def _select_extreme_levels(table: DisplayTable) -> DisplayTable:
    if len(table.frame) <= MAX_TABLE_LEVELS:
        return table
    ordered, half = table.frame.sort_values("Estimate", ascending=False), MAX_TABLE_LEVELS // 2
    note = f"The {half} highest and {half} lowest of {len(ordered):,} levels."
    return replace(table, frame=pd.concat([ordered[:half], ordered[-half:]]), notes=(note,))


def _render_diagnostics(fit: Fit, program: ast.Program) -> Fragments:
    diagnostics = fit.diagnostics()
    yield from _render_warnings(diagnostics.problems, fit.checked_model, program)
    if diagnostics.ok:
        yield _render_tables(*diagnostics.build_status_blocks())
    if not fit.settings.prior_only:
        chain_tables = [table for table in diagnostics.grids() if len(table.frame.columns)]
        yield _render_tables(*chain_tables or [DisplayTable(diagnostics.chains, "Chains")])
        yield _render_figure(
            "The draws of each chain", partial(plot_fit, fit.checked_model, fit.posterior, "trace")
        )


def _render_warnings(problems: Iterable[Diagnostic], model: CheckedModel, program: ast.Program) -> Fragments:
    """Render each of `problems` with its statement instead of its file and line."""
    for problem in problems:
        line = problem.span.line if problem.span else 0
        preceding_statements = [
            candidate for candidate in program.statements if candidate.span and candidate.span.line <= line
        ]
        texts = [
            problem.message,
            format_statement(preceding_statements[-1]) if preceding_statements else "",
            problem.fix or "",
        ]
        for path in (model.table.origin, program.source.name):
            texts = [text.replace(path, _get_file_name(path)) for text in texts]
        message, statement, fix = map(escape_control_characters, texts)
        parts = (
            ("<p>{}</p>", _render_inline_code(message)),
            ("<pre>{}</pre>", statement),
            ("<p>Remedy: {}</p>", _render_inline_code(fix)),
        )
        content = Markup().join(Markup(template).format(text) for template, text in parts if text)
        yield Markup('<div class="warning">{}</div>').format(content)


def _render_predictive_checks(fit: Fit) -> Fragments:
    check = partial(plot_predictive_check, fit.checked_model, fit.posterior)
    yield from _render_outcome_omissions(fit.checked_model, "pp_check")
    likelihoods, pit_plots = fit.checked_model.likelihoods[:MAX_PLOTTED_OUTCOMES], {}
    if not fit.settings.prior_only:
        with suppress(MixlangError):  # each figure then states its own reason
            pit_plots = prepare_loo_pit_plots(fit.checked_model, fit.posterior, [x.name for x in likelihoods])
    for likelihood in likelihoods:
        name = likelihood.name
        yield _render_figure(
            f"The distribution of {name} in the data, and in replicates from the model",
            partial(check, "dens", response=name),
        )
        if not likelihood.categories:
            description = f"The standard deviation of {name} in the data, and in replicates"
            yield _render_figure(description, partial(check, "stat", stat="sd", response=name))
        if not fit.settings.prior_only:
            description = f"Calibration of {name}: the curve of a calibrated model stays in the band"
            yield _render_figure(description, pit_plots.get(name) or partial(check, "loo_pit", response=name))


def _try_loo(fit: Fit) -> tuple[Loo | None, str]:
    if fit.settings.prior_only:
        return None, "A fit of the prior has seen no rows, so there are none to leave out."
    try:
        return fit._loo, ""  # the page displays its warnings
    except MixlangError as error:
        return None, error.diagnostics[0].message


def _render_cross_validation(fit: Fit, loo: Loo | None, failure_reason: str) -> Fragments:
    if loo is None:
        yield _render_tables(make_text_block(failure_reason))
        return
    yield _render_tables(*loo.grids())
    yield _render_figure(
        "Pareto k of each row: cross-validation is unreliable for those above the line",
        partial(plot_fit, fit.checked_model, fit.posterior, "pareto_k", loo=loo),
    )


def _render_settings(settings: Settings) -> Fragments:
    setting_texts = {name: str(value) for name, value in vars(settings).items() if name != "sampler_options"}
    if not settings.sampler:
        del setting_texts["sampler"]
    if settings.target_accept is None:
        setting_texts["target_accept"] = "automatic"
    if settings.prior_only:
        setting_texts = {name: setting_texts[name] for name in ("chains", "draws", "seed", "prior_only")}
    versions = {"Python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    note = "A saved fit may come from earlier versions."
    yield _render_side_by_side(
        DisplayTable(pd.Series(setting_texts).rename_axis("Setting").to_frame("Value"), "Settings"),
        DisplayTable(
            pd.Series(versions).rename_axis("Software").to_frame("Version"),
            "Versions that wrote this report",
            (note,),
        ),
    )
