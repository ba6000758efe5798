"""Rewrites an equation with an error term, or for a probability, as a likelihood."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_source_span
from mixlang.distributions.spec import find_distribution_spec
from mixlang.functions.registry import INVERSE_LINKS
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ERROR_NAME,
    get_name,
    get_right_sides,
    get_summands,
    is_row_value,
    iter_variables,
    select_equations,
)

_PROBABILITY_FUNCTIONS = ("Pr", "P", "Prob")


def select_error_term(names: Sequence[str]) -> str:
    """Return which of the random summands `names` is the error. The others become latent values."""
    return next((name for name in reversed(names) if ERROR_NAME.match(name)), names[-1])


def rewrite_probability(statement: ast.Statement) -> ast.Statement:
    """Return `Pr(y = 1) = p` as `y ~ Bernoulli(p)`, and any other `statement` unchanged."""
    if not (isinstance(statement, ast.Definition) and isinstance(left := statement.left, ast.Call)):
        return statement
    probability = statement.right
    if left.function.id in INVERSE_LINKS and len(left.args) == 1 and isinstance(left.args[0], ast.Call):
        inverse_link = ast.Name((INVERSE_LINKS[left.function.id],), span=left.function.span)
        left, probability = left.args[0], ast.Call(inverse_link, (probability,), span=probability.span)
    if left.function.id.lower() in ("var", "cov"):
        message = f"`{format_source_span(left.span)}` gives a moment, but no distribution."
        fix = "write `u_j ~ N(0, var=tau_00)`, or `[u_j, v_j] ~ N(0, [[tau_00, tau_01], [tau_01, tau_11]])`"
        raise MixlangError(message, left.span, fix)
    if left.function.id not in _PROBABILITY_FUNCTIONS:
        return statement
    outcome: ast.Expr
    match left:
        case ast.Call(_, (), ((outcome, value),)) | ast.Call(_, (ast.Binary("==", outcome, value),), ()):
            if isinstance(value, ast.Text):
                outcome = ast.Binary("==", outcome, value, span=left.span)
            if isinstance(value, ast.Text) or value == ast.Number(1):
                right = ast.Call(
                    ast.Name(("Bernoulli",), span=left.span), (probability,), span=probability.span
                )
                return ast.Tilde((outcome,), right, (), statement.ranges, span=statement.span)
    message = f"`{format_source_span(left.span)}` is not the probability that an outcome is 1 or one label."
    raise MixlangError(message, left.span, "write `Pr(y_i = 1) = ...`, or `y_i ~` and a distribution")


def rewrite_error_terms(
    statements: Sequence[ast.Statement], columns: Collection[str]
) -> Sequence[ast.Statement]:
    """Merge each `y[i] = mu + e[i]` in `statements` with its `e[i] ~ N(0, s)` into `y[i] ~ N(mu, s)`."""
    distributions = {
        left: statement
        for statement in statements
        if isinstance(statement, ast.Tilde)
        for left in statement.left
        if is_row_value(left)
    }
    definitions = [each for each in statements if isinstance(each, ast.Definition)]
    for definition in definitions:
        distributions.pop(definition.left, None)
    replacements: dict[int, ast.Statement | None] = {}
    use_counts: Counter[str] | None = None
    for definition in definitions:
        terms = [term for _, term in get_summands(definition.right) if isinstance(term, ast.Index)]
        if not (terms := [term for term in terms if term in distributions]):
            continue
        use_counts = use_counts or _count_uses(statements)
        name = select_error_term([term.name.id for term in terms])
        term = next(term for term in terms if term.name.id == name)
        tilde = distributions[term]
        if _is_error_equation(definition, term, tilde, columns, use_counts):
            replacements[id(definition)] = _merge_error_term(definition, term, tilde)
            remainder = replacements.get(id(tilde), tilde)
            assert isinstance(remainder, ast.Tilde)
            left = tuple(item for item in remainder.left if item != term)
            replacements[id(tilde)] = replace(remainder, left=left) if left else None
    if not replacements:
        return statements
    return [new for statement in statements if (new := replacements.get(id(statement), statement))]


def _count_uses(statements: Sequence[ast.Statement]) -> Counter[str]:
    exprs = [expr for equation in select_equations(statements) for expr in get_right_sides(equation)]
    exprs += (left for each in statements if isinstance(each, ast.Tilde) for left in each.left)
    return Counter(get_name(node).id for node in iter_variables(*exprs))


def _is_error_equation(
    definition: ast.Definition,
    term: ast.Index,
    tilde: ast.Tilde,
    columns: Collection[str],
    use_counts: Counter[str],
) -> bool:
    """Return whether `definition` has an outcome on its left, so that `term` is its error term."""
    targets = [get_name(node).id for node in iter_variables(definition.left) if is_row_value(node)]
    text = format_source_span(term.span)
    if not any(target in columns for target in targets):  # in a simulation, the outcome is no column
        is_unused = bool(targets) and not any(use_counts[target] for target in targets)
        is_centered = isinstance(tilde.right, ast.Call) and ast.Number(0) in tilde.right.args
        return is_unused and is_centered and term.name.id not in columns and use_counts[term.name.id] == 2
    if term.name.id in columns:
        message = f"`{text}` has two readings: an error term, and the column `{term.name.id}`."
        raise MixlangError(message, term.span, "give the error term another name")
    if use_counts[term.name.id] > 2:
        message = f"The error term `{text}` occurs more than once."
        raise MixlangError(
            message, term.span, "give each outcome its own error term, and use it nowhere else"
        )
    return True


def _merge_error_term(definition: ast.Definition, term: ast.Index, tilde: ast.Tilde) -> ast.Tilde:
    text, call = format_source_span(term.span), tilde.right
    spec = find_distribution_spec(call.function.id) if isinstance(call, ast.Call) else None
    if not (isinstance(call, ast.Call) and spec and spec.location):
        message = f"The error term `{text}` needs a distribution with a location, such as N or t."
        raise MixlangError(message, call.span, "write the distribution of the outcome itself: y_i ~ ...")
    summands = get_summands(definition.right)
    if ("-", term) in summands and not spec.is_symmetric:
        raise MixlangError(f"The skewed error term `{text}` is subtracted.", term.span, "add it")
    summands = [(sign, each) for sign, each in summands if each != term]
    index = [argument.name for argument in spec.arguments].index(spec.location)
    if index >= len(call.args):
        message = f"The error term `{text}` needs its location as a positional argument."
        raise MixlangError(message, call.span, f"write, say, {text} ~ N(0, sigma)")
    if call.args[index] != ast.Number(0) or not summands:
        summands.append(("+", call.args[index]))
        if ("-", term) in get_summands(definition.right):
            summands[-1] = "-", call.args[index]
    signs, terms = zip(*summands, strict=True)
    first = terms[0] if signs[0] == "+" else ast.Unary("-", terms[0], span=terms[0].span)
    location = (
        ast.Sum((first, *terms[1:]), ("+", *signs[1:]), span=definition.right.span) if terms[1:] else first
    )
    right = replace(call, args=(*call.args[:index], location, *call.args[index + 1 :]))
    return ast.Tilde((definition.left,), right, tilde.clauses, span=definition.span)
