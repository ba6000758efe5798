"""Expands an lme4 or brms formula and its data to model source text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.common.validation import validate_boolean
from mixlang.data.table import Table
from mixlang.formulas.latent_terms import LatentTermWriter, is_latent_call, remove_latent_terms
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.predictor_writer import PredictorWriter
from mixlang.formulas.priors import (
    FormulaPrior,
    PriorMatcher,
)
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.response_expander import ResponseExpander, SharedWriters
from mixlang.formulas.response_groups import (
    ResponseGroup,
    group_formulas,
    join_likelihoods,
    resolve_rescor,
    select_shared_rows,
    write_joint_nu,
)
from mixlang.formulas.variables import VariableRegistry
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import LINE_WIDTH, format_expression, format_statement
from mixlang.tables.escape import escape_control_characters

BRMS_DIFFERENCES_NOTE = (
    "Unlike in brms, the default prior of a slope is weak and scaled to the data (not flat),",
    "and the default coding of a factor is sum (not treatment).",
)


def expand_formula(
    formulas: str | Sequence[str],
    table: Table,
    *,
    family: str | Sequence[str] = "gaussian",
    link: str | None = None,
    coding: str | Mapping[str, str] = "sum",
    priors: FormulaPrior | Iterable[FormulaPrior] | PriorMatcher | None = (),
    missing: str = "error",
    nl: bool = False,
    rescor: bool | None = None,
    data2: Mapping[str, object] | None = None,
) -> str:
    """Return the model source that `formulas` expand to on `table`, with every prior explicit.

    Formulas after the first are for parameters or for more responses. `link` overrides that of `family`,
    `coding` is one name or one per factor, `priors` override the defaults, and `missing` is "error" or
    "drop". `nl`, `rescor` and `data2` are those of `mixlang.formula`.
    """
    if missing not in ("error", "drop"):
        raise MixlangError(f'`missing` must be "error" or "drop", got {missing!r}.')
    texts = [formulas] if isinstance(formulas, str) or not isinstance(formulas, Iterable) else list(formulas)
    if not texts:
        raise MixlangError(
            f"`formulas` must contain at least one formula, got {formulas!r}.",
            fix="write one, such as `y ~ x + (1 | g)`",
        )
    matcher = priors if isinstance(priors, PriorMatcher) else PriorMatcher(priors)
    groups = group_formulas(texts, table.columns, family, link, nl=validate_boolean("nl", nl))
    has_rescor = resolve_rescor(None if rescor is None else validate_boolean("rescor", rescor), groups)
    body = _write_sections(
        groups,
        table,
        coding,
        matcher,
        drop_missing=missing == "drop",
        has_rescor=has_rescor,
        data2=data2,
    )
    header = [
        *(" ".join(text.split()) for text in texts),
        *dict.fromkeys(f"Family {group.family.name}, link {group.family.link}." for group in groups),
        *BRMS_DIFFERENCES_NOTE,
    ]
    sections = [
        [f"# {escape_control_characters(line)}" for line in header],
        ["missing drop"] * (missing == "drop"),
        *body,
    ]
    return "\n\n".join("\n".join(map(_wrap_line, lines)) for lines in sections if lines) + "\n"


def _wrap_line(line: str) -> str:
    if len(line) <= LINE_WIDTH or line.startswith("#"):
        return line
    return format_statement(parse_program(line, "the expansion").statements[0], LINE_WIDTH)


def _write_sections(
    groups: Sequence[ResponseGroup],
    table: Table,
    coding: str | Mapping[str, str],
    priors: PriorMatcher,
    *,
    drop_missing: bool,
    has_rescor: bool,
    data2: Mapping[str, object] | None,
) -> list[list[str]]:
    """Return the lines of each section: data statements, likelihoods and definitions, and priors."""
    expanders = [ResponseExpander(group, table) for group in groups]
    exprs = [expander.expressions for expander in expanders]
    rows, masks = select_shared_rows(table, groups, exprs, drop_missing=drop_missing)
    shared = _create_shared_writers(expanders, rows, table, coding, priors, data2)
    joint_priors = write_joint_nu(groups, shared.names, priors) if has_rescor else []
    shared = replace(shared, joint_nu=joint_priors[0][0] if joint_priors else None)
    joint_priors = [(name, text) for name, text in joint_priors if text]
    likelihoods = []
    for expander, mask in zip(expanders, masks, strict=True):
        priors.response = expander.group.name
        likelihoods.append(expander.write_likelihood(shared, mask))
    priors.response = None
    scalar_priors = [pair for expander in expanders for pair in expander.scalar_priors]
    if has_rescor:
        joint, correlation_prior = join_likelihoods(likelihoods, groups, shared.names, priors)
        likelihoods, scalar_priors = [joint], [*scalar_priors, *joint_priors, correlation_prior]
    group_lines, group_priors = shared.predictors.write_group_statements()
    measurements, measurement_priors = shared.latent_terms.write_measurement_model()
    priors.reject_unmatched_priors()
    named_priors = [shared.predictors.population_priors, group_priors, scalar_priors, measurement_priors]
    suffixes = [format_name(expander.suffix) for expander in expanders if expander.suffix]
    return [
        [line for expander in expanders for line in expander.row_statements]
        + [f"responses {', '.join(suffixes)}"] * bool(suffixes),
        [*shared.predictors.structures.write_matrix_statements(), *shared.variables.write_statements()],
        [*map(format_statement, likelihoods), *(line for each in expanders for line in each.definitions)],
        measurements,
        [
            "Priors:",
            *group_lines,
            *(line for pairs in named_priors for line in _merge_prior_statements(pairs)),
        ],
    ]


def _create_shared_writers(
    expanders: Sequence[ResponseExpander],
    rows: Table,
    table: Table,
    coding: str | Mapping[str, str],
    priors: PriorMatcher,
    data2: Mapping[str, object] | None,
) -> SharedWriters:
    """Return the writers for `expanders` on the selected `rows` of `table`."""
    names = NameAllocator(table.columns)
    variables = VariableRegistry(rows, table, names, coding)
    imputed = {
        format_expression(each.group.response): each.group.rows
        for each in expanders
        if each.group.rows.is_imputed
    }
    for expr in (expr for each in expanders for expr in each.term_exprs if not is_latent_call(expr)):
        for name in iter_value_names(expr):
            if name.id in imputed and table.columns[name.id].missing.any():
                message = f"`{name.id}` has missing values that are imputed, so a term must say so."
                raise MixlangError(message, name.span, f"write `mi({name.id})` as a population term")
    noisy = [name for name, additions in imputed.items() if additions.has_measurement_error]
    right_sides = [remove_latent_terms(right) for expander in expanders for right in expander.right_sides]
    return SharedWriters(
        names,
        variables,
        priors,
        PredictorWriter(variables, names, priors, right_sides, data2),
        LatentTermWriter(variables, names, priors, imputed, noisy),
    )


def _merge_prior_statements(priors: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield one statement for each set of parameters in `priors` with the same distribution."""
    names_by_prior: dict[tuple[str, str], list[str]] = {}
    for name, distribution in priors:
        names_by_prior.setdefault((distribution, name if name.endswith((")", "]")) else ""), []).append(name)
    return (f"{', '.join(names)} ~ {distribution}" for (distribution, _), names in names_by_prior.items())
