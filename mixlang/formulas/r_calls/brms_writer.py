"""Writes a formula model as R code: its factors' levels and contrasts, and a call of `brm`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mixlang.common.errors import MixlangError
from mixlang.formulas.families import FormulaFamily
from mixlang.formulas.name_allocator import NameAllocator
from mixlang.formulas.priors import PriorSelector, get_constant_value
from mixlang.formulas.r_calls.r_printer import RPrinter, format_r_vector, quote_r_name, quote_r_string
from mixlang.formulas.r_calls.record import FormulaRecord, RecordedPrior
from mixlang.formulas.r_calls.row_numbers import ROW_NUMBER_COLUMN
from mixlang.formulas.r_functions import iter_value_names
from mixlang.formulas.response_groups import ResponseGroup, group_formulas, resolve_rescor
from mixlang.formulas.variables import get_r_suffixes
from mixlang.ir.contrasts import Coding
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label
from mixlang.syntax.parser import parse_expression, parse_program
from mixlang.syntax.printer import format_expression, format_number

# By the name in lower case without underscores. Positional arguments are in Stan's order already.
_STAN_DISTRIBUTIONS = {
    name.replace("_", ""): names[0]
    for names in (
        ("normal", "n"),
        ("student_t", "t"),
        ("double_exponential", "laplace"),
        ("exponential", "exp"),
        ("lkj", "lkjcorr", "lkj_corr_cholesky"),
        ("inv_gamma", "inversegamma"),
        *(
            (name,)
            for name in ("cauchy", "logistic", "gumbel", "uniform", "gamma", "lognormal", "weibull", "beta")
        ),
        *((name,) for name in ("dirichlet", "von_mises", "skew_normal")),
    )
    for name in names
}
_HALF_DISTRIBUTIONS = {"halfnormal": "normal", "halfcauchy": "cauchy", "halft": "student_t"}
_SHRINKAGE_PRIORS = {"horseshoe": "horseshoe", "r2d2": "R2D2"}

type _StanPrior = tuple[str, str, str]  # the distribution, and its lower and upper bound


def write_brms_call(record: FormulaRecord, settings: Mapping[str, Any]) -> str:
    """Return R code that fits the model of `record` to a data frame `d`, with the `settings` of `fit`."""
    options = record.options
    groups = group_formulas(
        record.formulas, record.columns, options["family"], options["link"], nl=bool(options["nl"])
    )
    if any(
        isinstance(node, ast.Call) and node.function.id == "gr" and ast.Name(("rank",)) in dict(node.keywords)
        for group in groups
        for formula in group.formulas
        for node in ast.list_nodes(formula.terms)
    ):
        raise MixlangError("brms has no `rank` of a group term.", fix="check the model with glmmTMB's `rr()`")
    if any("cmc(" in text for text in record.formulas):
        raise MixlangError("`to_brms` does not write `cmc(FALSE)`.", fix="write the coded columns as terms")
    if any("`lag(" in text for text in record.formulas):
        raise MixlangError("`to_brms` does not write `lag()`.", fix="compute it as a column of the data")
    names = NameAllocator(record.columns)
    # `factor(x)` would discard contrasts, so each such term becomes a column.
    derived_columns: dict[ast.Expr, str] = {
        expr: names.allocate_column_name("".join(filter(str.isalnum, format_expression(expr))))
        for expr in record.codings
        if not isinstance(expr, ast.Name)
    }
    response_names = {
        name.id
        for expr in filter(
            None, (groups[0].response, groups[0].formulas[0].additions, *groups[0].rows.expressions)
        )
        for name in iter_value_names(expr)
    }
    printer = RPrinter(derived_columns, [name for name in record.columns if name not in response_names])
    formulas = [_write_formula(group, record, printer) for group in groups]
    if groups[1:]:
        formulas.append(f"set_rescor({str(resolve_rescor(options['rescor'], groups)).upper()})")
    arguments = [" +\n    ".join(formulas), "data = d"]
    if record.matrix_names:
        arguments.append(
            "data2 = list({})".format(", ".join(f"{x} = {x}" for x in map(quote_r_name, record.matrix_names)))
        )
    if priors := list(_write_priors([_restore_nlpar(item, groups[0]) for item in record.priors], printer)):
        arguments.append("prior = c(\n    " + ",\n    ".join(priors) + "\n  )")
    data_lines = list(_write_data_steps(record, groups, derived_columns))
    if any(group.family.response_kind == "ordinal" for group in groups):
        arguments.append("drop_unused_levels = FALSE")
    arguments += _write_settings(settings)
    return "\n".join(["library(brms)", *data_lines, "fit <- brm(", "  " + ",\n  ".join(arguments), ")", ""])


def _write_data_steps(
    record: FormulaRecord, groups: Sequence[ResponseGroup], derived_columns: Mapping[ast.Expr, str]
) -> Iterator[str]:
    printer = RPrinter({})
    if any(name.id == ROW_NUMBER_COLUMN for each in record.conditions for name in iter_value_names(each)):
        yield f'if (is.null(d[["{ROW_NUMBER_COLUMN}"]])) d${ROW_NUMBER_COLUMN} <- seq_len(nrow(d))'
    for condition in record.conditions:
        yield f"d <- subset(d, {printer.format_expr(condition)})"
    declared_levels = {
        statement.column: [item.value for item in statement.levels if isinstance(item, ast.Text)]
        for statement in parse_program(record.source).statements
        if isinstance(statement, ast.Factor) and statement.levels
    }
    for group in groups:
        if isinstance(name := group.response, ast.Name) and name in declared_levels:
            levels = format_r_vector(list(map(quote_r_string, declared_levels[name])))
            function, column = (
                "ordered" if group.family.response_kind == "ordinal" else "factor",
                f"d${quote_r_name(name.id)}",
            )
            if name.id in record.categorical_columns or function == "ordered":
                yield f"{column} <- {function}({column}, levels = {levels})"
    # Derived columns come first, since they read the original ones.
    for expr in sorted(record.codings, key=lambda expr: expr not in derived_columns):
        column = "d$" + quote_r_name(expr.id if isinstance(expr, ast.Name) else derived_columns[expr])
        value = column if isinstance(expr, ast.Name) else f"with(d, {printer.format_expr(expr)})"
        yield from _write_factor(
            column,
            value,
            record.codings[expr],
            is_text=isinstance(expr, ast.Name) and expr.id in record.categorical_columns,
        )


def _write_factor(column: str, value: str, coding: Coding, *, is_text: bool) -> Iterator[str]:
    levels = format_r_vector(list(map(quote_r_string, coding.levels)))
    if set(coding.levels) == {"0", "1"} and not is_text:  # the column may be logical in R
        aliases = [quote_r_string("TRUE" if level == "1" else "FALSE") for level in coding.levels]
        levels = f"c({levels}, {', '.join(aliases)}), labels = rep({levels}, 2)"
    yield f"{column} <- factor({value}, levels = {levels}, ordered = FALSE)"
    vectors = [
        f"{quote_r_string(suffix)} = "
        + format_r_vector([format_number(weight + 0.0) for weight in coding.get_weights(index)])
        for index, suffix in enumerate(get_r_suffixes(coding))
    ]
    how_many = f", {len(vectors)}" * (len(vectors) < len(coding.levels) - 1)
    yield f"contrasts({column}{how_many}) <- cbind({', '.join(vectors)})"


def _write_formula(group: ResponseGroup, record: FormulaRecord, printer: RPrinter) -> str:
    main = group.formulas[0]
    rows = group.rows
    if rows.has_measurement_error:
        raise MixlangError(
            "`to_brms` does not write `mi()` with a standard error.", fix="write it with `se()`"
        )
    row_additions = {"weights": rows.weight, "rate": rows.exposure, "subset": rows.subset}
    additions = [printer.format_expr(main.additions)] if main.additions else []
    additions += (f"{name}({printer.format_expr(expr)})" for name, expr in row_additions.items() if expr)
    additions += ["mi()"] * rows.is_imputed
    left = " | ".join(filter(None, [printer.format_expr(main.response), " + ".join(additions)]))
    right = (
        RPrinter({}, is_stan=True).format_expr(group.expression)
        if group.expression
        else printer.format_expr(main.terms)
    )
    parts = [f"{left} ~ {right}"]
    parts += (
        f"{printer.format_expr(item.response)} ~ {printer.format_expr(item.terms)}"
        for item in group.formulas[1:]
    )
    for item in record.priors:
        if item.selector.resp in (None, group.name) and (value := _get_fixed_value(item)):
            parts.append(f"{quote_r_name(item.selector.cls)} = {printer.format_expr(value)}")
    parts += ["nl = TRUE"] * bool(group.expression)
    return f"bf({', '.join([*dict.fromkeys(parts), f'family = {_write_family(group.family)}'])})"


def _get_fixed_value(item: RecordedPrior) -> ast.Expr | None:
    """Return the value that `item` fixes a family's parameter at, which brms takes as an argument of `bf`."""
    is_fixable = item.selector.cls not in ("ar", "ma", "cosy", "b", "sd", "Intercept")
    return get_constant_value(parse_expression(item.text)) if is_fixable else None


def _write_family(family: FormulaFamily) -> str:
    if family.components:
        order = quote_r_string("mu" if family.is_ordered else "none")
        return f"mixture({', '.join(map(_write_family, family.components))}, order = {order})"
    if not family.is_in_brms:
        raise MixlangError(f"brms has no family `{family.name}`.", fix="check the model with glmmTMB")
    threshold = f", threshold = {quote_r_string(family.threshold)}" * (family.threshold != "flexible")
    links = "".join(
        f", link_{x.name} = {quote_r_string(x.link)}" for x in family.auxiliaries if not x.has_default_link
    )
    return (
        f"brmsfamily({quote_r_string(family.name)}, link = {quote_r_string(family.link)}{links}{threshold})"
    )


def _restore_nlpar(item: RecordedPrior, group: ResponseGroup) -> RecordedPrior:
    """Return `item` with `nlpar` for a `dpar` that is a non-linear parameter of `group`."""
    if item.selector.dpar not in group.nonlinear_parameters:
        return item
    return replace(item, selector=replace(item.selector, dpar=None, nlpar=item.selector.dpar))


def _write_priors(priors: Sequence[RecordedPrior], printer: RPrinter) -> Iterator[str]:
    """Yield a `set_prior` for each class whose coefficients share a prior, else for each coefficient."""
    classes: dict[PriorSelector, dict[str | None, _StanPrior]] = {}
    for item in priors:
        # The default `Uniform(0, min(y))` reads the data, and is brms's own.
        is_implicit = item.is_default and "min(" in item.text
        if not is_implicit and not _get_fixed_value(item):
            label = (
                item.selector.coef
                if item.label_parts is None
                else ":".join(
                    format_brms_label((printer.format_expr(expr) if expr else "") + suffix)
                    for expr, suffix in item.label_parts
                )
            )
            classes.setdefault(replace(item.selector, coef=None), {})[label] = _convert_prior(item.text)
    for selector, by_label in classes.items():
        distinct_priors = set(by_label.values())
        bounds = {(lower, upper) for _, lower, upper in distinct_priors}
        if len(distinct_priors) == 1 and (selector.cls in ("b", "sd") or None in by_label):
            yield _write_prior(selector, *distinct_priors.pop())
            continue
        if len(bounds) > 1:
            message = f"brms gives one pair of bounds to all parameters of ({selector}), and these differ."
            raise MixlangError(message, fix="give them the same `lb` and `ub`")
        if None in by_label or bounds != {("", "")}:
            yield _write_prior(selector, *by_label.get(None, ("", *bounds.pop())))
        for label, (text, _, _) in by_label.items():
            if label and text:
                yield _write_prior(replace(selector, coef=label), text, "", "")
            elif label and selector.cls != "b":  # an empty prior would inherit brms's default
                raise MixlangError(f"brms cannot give a flat prior to one parameter of ({selector}).")


def _write_prior(selector: PriorSelector, text: str, lower: str, upper: str) -> str:
    fields = {"class" if key == "cls" else key: value for key, value in vars(selector).items()}
    arguments = [f"{key} = {quote_r_string(value)}" for key, value in fields.items() if value]
    arguments += (f"{key} = {value}" for key, value in (("lb", lower), ("ub", upper)) if value)
    return f"set_prior({', '.join([quote_r_string(text), *arguments])})"


def _convert_prior(text: str) -> _StanPrior:
    """Return the mixlang distribution `text` in the spelling of brms."""
    call, printer, lower, upper = parse_expression(text, "prior"), RPrinter({}), "", ""
    if isinstance(call, ast.Truncation):
        lower, upper = (printer.format_expr(bound) if bound else "" for bound in (call.lower, call.upper))
        call = call.distribution
    assert isinstance(call, ast.Call)
    key = call.function.id.lower().replace("_", "")
    args = [_format_stan_number(arg, printer) for arg in call.args]
    if key.endswith("+") or key in _HALF_DISTRIBUTIONS:
        key, lower = key.removesuffix("+"), lower or "0"
    if key == "flat":
        return "", lower, upper
    if key in _SHRINKAGE_PRIORS:
        return (
            printer.format_expr(replace(call, function=ast.Name(("c",)))).replace(
                "c", _SHRINKAGE_PRIORS[key], 1
            ),
            lower,
            upper,
        )
    if key in _HALF_DISTRIBUTIONS:
        args.insert(-1, "0")
    name = (_STAN_DISTRIBUTIONS | _HALF_DISTRIBUTIONS | {"constant": "constant"}).get(key)
    if name is None or call.keywords or any(iter_value_names(call)):
        message = f"The prior `{text}` has no spelling in brms."
        raise MixlangError(
            message, fix="use a distribution of Stan, with its arguments in Stan's order and unnamed"
        )
    return f"{name}({', '.join(args)})", lower, upper


def _format_stan_number(expr: ast.Expr, printer: RPrinter) -> str:
    """Format `expr` for Stan, which would round `1 / 2` down."""
    return re.sub(r"/ (\d+)(?![\d.e])", r"/ \1.0", printer.format_expr(expr))


def _write_settings(settings: Mapping[str, Any]) -> Iterator[str]:
    if "draws" in settings:
        iteration_count = settings["warmup"] + settings["draws"] * settings["thin"]
        yield f"chains = {settings['chains']}, iter = {iteration_count}"
        yield f"warmup = {settings['warmup']}, thin = {settings['thin']}"
    if "seed" in settings:
        yield f"seed = {settings['seed']}"
    names = {"target_accept": "adapt_delta", "max_depth": "max_treedepth"}
    if control := [f"{name} = {settings[key]}" for key, name in names.items() if key in settings]:
        yield f"control = list({', '.join(control)})"
    if settings.get("prior_only"):
        yield 'sample_prior = "only"'
