"""Groups formulas by response, selects the rows that they share, and joins correlated responses."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixlang.common.arrays import Bools
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.data.table import NumericColumn, Table
from mixlang.formulas.families import FormulaFamily, convert_to_bernoulli, find_family
from mixlang.formulas.name_allocator import NameAllocator, format_name
from mixlang.formulas.nonlinear import parse_nonlinear_formula
from mixlang.formulas.priors import (
    PriorMatcher,
    PriorSelector,
    add_prior_bounds,
    format_response_name,
    get_constant_value,
)
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.response import has_trials, rewrite_cbind_response
from mixlang.formulas.row_additions import RowAdditions, evaluate_subset, split_row_additions
from mixlang.formulas.variables import select_complete_rows
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_expression, parse_formula
from mixlang.syntax.printer import format_expression


@dataclass(frozen=True)
class ResponseGroup:
    """The formula of one response, then those of its family's and its expression's parameters."""

    formulas: tuple[ast.Formula, ...]
    family: FormulaFamily
    rows: RowAdditions
    expression: ast.Expr | None = None  # with `nl=True`
    name: str | None = None  # brms's `resp`, if there are several responses

    @property
    def response(self) -> ast.Expr:
        """Return the left side of the first formula, without additions."""
        return self.formulas[0].response

    @property
    def nonlinear_parameters(self) -> list[str]:
        """Return the names in `expression` that have a formula."""
        names = {name.id for name in iter_value_names(self.expression)} if self.expression else set()
        return [name for each in self.formulas[1:] if (name := format_expression(each.response)) in names]


def group_formulas(
    texts: Sequence[str], columns: Collection[str], family: str | Sequence[str], link: str | None, *, nl: bool
) -> list[ResponseGroup]:
    """Parse `texts`. A formula of `columns` starts a response, and any other belongs to the last one.

    `family` is one for all responses, or a list with one for each.
    """
    families = [
        find_family(each, link)
        for each in (family if isinstance(family, Sequence) and not isinstance(family, str) else [family])
    ]
    if not families:
        raise MixlangError(f"`family` must name at least one family, got {family!r}.")
    groups: list[ResponseGroup] = []
    start = 0  # the first of the responses that the latest `mvbind` created
    for number, text in enumerate(texts, 1):
        name, expression = f"formula {number}" if texts[1:] else "formula", None
        if nl and not groups:
            formula, expression = parse_nonlinear_formula(text, name, families[0])
        else:
            formula = parse_formula(text, name)
        if groups and not _starts_response(formula, groups[-1], columns):
            groups[start:] = (replace(each, formulas=(*each.formulas, formula)) for each in groups[start:])
            continue
        start = len(groups)
        for response in _list_responses(formula.response):
            own_family = families[min(len(groups), len(families) - 1)]
            main, rows = split_row_additions(replace(formula, response=response), own_family)
            main = rewrite_cbind_response(main, own_family)
            own_family = own_family if has_trials(main) else convert_to_bernoulli(own_family)
            groups.append(ResponseGroup((main,), own_family, rows, expression))
    if families[1:] and len(families) != len(groups):
        message = f"`family` has {len(families)} entries for {len(groups)} responses."
        raise MixlangError(message, fix="give one family, or one for each response")
    if nl and not groups[0].nonlinear_parameters:
        message = "With `nl=True`, no name in the first formula has a formula of its own."
        raise MixlangError(message, fix='add one for each parameter, such as "a ~ 1"')
    return _assign_names(groups) if groups[1:] else groups


def _starts_response(formula: ast.Formula, group: ResponseGroup, columns: Collection[str]) -> bool:
    parameters = {auxiliary.name for auxiliary in group.family.auxiliaries}
    parameters |= {f"{stem}{k + 1}" for stem in ("mu", "theta") for k in range(len(group.family.components))}
    parameters |= {name.id for name in iter_value_names(group.expression)} if group.expression else set()
    is_parameter = not formula.additions and format_expression(formula.response) in parameters
    is_category = group.family.response_kind not in ("number", "binary", "ordinal")
    is_parameter |= is_category and format_expression(formula.response).startswith("mu")
    return not is_parameter and any(name.id in columns for name in iter_value_names(formula.response))


def _list_responses(expr: ast.Expr) -> Sequence[ast.Expr]:
    match expr:
        case ast.Call(ast.Name(("mvbind",)), args, ()) if args:
            return args
    return [expr]


def _assign_names(groups: Sequence[ResponseGroup]) -> list[ResponseGroup]:
    names = [format_response_name(format_expression(group.response)) for group in groups]
    for index, (name, group) in enumerate(zip(names, groups, strict=True)):
        if group.family.components:
            raise MixlangError("A mixture cannot be one of several responses.", fix="fit it on its own")
        if name in names[:index]:
            fix = "keep one formula for each response; brms's names ignore `_` and `.`"
            raise MixlangError(f"Two responses have the name `{name}`.", group.response.span, fix)
    return [replace(group, name=name) for name, group in zip(names, groups, strict=True)]


def select_shared_rows(
    table: Table, groups: Sequence[ResponseGroup], exprs: Sequence[Sequence[ast.Expr]], *, drop_missing: bool
) -> tuple[Table, list[Bools]]:
    """Return the rows of `table` to fit, and the mask of each of `groups` among them.

    `exprs` are what each group reads. A value that is imputed or outside the subsets gets a placeholder.
    """
    masks = [evaluate_subset(group.rows.subset, table, drop_missing=drop_missing) for group in groups]
    imputed = {format_expression(group.response) for group in groups if group.rows.is_imputed}
    required_rows: dict[str, Bools] = {}
    for mask, group_exprs in zip(masks, exprs, strict=True):
        for name in {
            name.id for expr in group_exprs for name in iter_value_names(expr)
        } & table.columns.keys():
            required_rows[name] = required_rows.get(name, False) | (mask & (name not in imputed))
    columns = dict(table.columns)
    for name, is_required in required_rows.items():
        if name in imputed and columns[name].missing.all():
            # A latent variable has no value to copy. These have the sd 1, for the default priors of slopes.
            values = np.random.default_rng(0).normal(size=len(table))
            columns[name] = NumericColumn((values - values.mean()) / (values.std() or 1))
        elif (is_optional := (missing := columns[name].missing) & ~is_required).any():
            columns[name] = columns[name].take(np.where(is_optional, missing.argmin(), np.arange(len(table))))
    filled = replace(table, columns=columns)
    if not groups[1:] and not masks[0].all():
        filled = filled.take(np.flatnonzero(masks[0]))
    all_exprs = [*(expr for each in exprs for expr in each), *filter(None, (g.rows.subset for g in groups))]
    selected = select_complete_rows(filled, all_exprs, drop_missing=drop_missing)
    if len(selected) == len(table):
        return selected, masks
    is_selected = np.isin(table.row_numbers, selected.row_numbers)
    return selected, [mask[is_selected] for mask in masks]


def resolve_rescor(rescor: bool | None, groups: Sequence[ResponseGroup]) -> bool:
    """Return whether the residuals of `groups` are correlated. None selects brms's default."""
    if not groups[1:]:
        if rescor:
            raise MixlangError("`rescor=True` needs several responses.", fix="write `mvbind(a, b) ~ x`")
        return False
    if rescor is not None:
        return rescor
    additions = (group.formulas[0].additions for group in groups)
    calls = (call for each in additions for call in (each.terms if isinstance(each, ast.Sum) else [each]))
    return (
        {group.family.name for group in groups} in ({"gaussian"}, {"student"})
        and not any(group.rows.subset for group in groups)
        and all(
            call.function.id.removeprefix("resp_") == "se" for call in calls if isinstance(call, ast.Call)
        )
    )


def write_joint_nu(
    groups: Sequence[ResponseGroup], names: NameAllocator, priors: PriorMatcher
) -> list[tuple[str, str]]:
    """Return the name and prior of the `nu` that correlated `groups` share, if all are `student`.

    A constant `nu` has its value as the name, and an empty prior.
    """
    if any(group.family.name != "student" for group in groups):
        return []
    (nu,) = (auxiliary for auxiliary in groups[0].family.auxiliaries if auxiliary.name == "nu")
    name = format_name(*names.allocate_parameter_name(names.allocate_column_name(nu.name)))
    distribution = priors.assign_prior(PriorSelector(nu.name), nu.prior)
    if value := get_constant_value(parse_expression(distribution)):
        return [(format_expression(value), "")]
    return [(name, add_prior_bounds(distribution, nu.lower, ""))]


def join_likelihoods(
    likelihoods: Sequence[ast.Tilde],
    groups: Sequence[ResponseGroup],
    names: NameAllocator,
    priors: PriorMatcher,
) -> tuple[ast.Tilde, tuple[str, str]]:
    """Return the multivariate normal or t of `likelihoods`, and its correlation matrix with the prior."""
    means, sds = [], []
    nus: list[ast.Expr] = []
    for likelihood, group in zip(likelihoods, groups, strict=True):
        match likelihood.right:
            case ast.Call(ast.Name(("N" | "t",)), (*nus, mean, sd), ()) if not (
                group.rows.subset or group.rows.is_imputed or group.family.name != groups[0].family.name
            ):
                means.append(format_expression(mean))
                sds.append(format_expression(sd))
            case _:
                raise MixlangError(
                    f"The residuals of `{group.name}` cannot be correlated: `rescor` needs one family, "
                    "`gaussian` or `student`, no autocorrelation, and no addition but `se()` and "
                    "`weights()`.",
                    group.response.span,
                    "pass `rescor=False` or `--no-rescor`",
                )
    if len({likelihood.clauses for likelihood in likelihoods}) > 1:
        message = (
            f"With `rescor`, {format_list([str(group.name) for group in groups])} need the same weights."
        )
        raise MixlangError(message, fix="give each the same `weights()`, or pass `rescor=False`")
    matrix = format_name(*names.allocate_parameter_name(names.allocate_column_name("rescor")))
    diagonal = f"diag({', '.join(sds)})"
    start = f"MVStudentT({format_expression(nus[0])}, " if nus else "MVNormal("
    right = parse_expression(f"{start}[{', '.join(means)}], {diagonal} * {matrix} * {diagonal})")
    left = ast.Vector(tuple(likelihood.left[0] for likelihood in likelihoods))
    distribution = priors.find_prior(PriorSelector("rescor")) or "LKJCorr(1)"
    return ast.Tilde((left,), right, likelihoods[0].clauses), (matrix, distribution)
