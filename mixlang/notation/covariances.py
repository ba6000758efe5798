"""Rewrites covariance matrices that are written entry by entry as `diag(...) * R * diag(...)`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_source_span
from mixlang.distributions.spec import find_distribution_spec, normalize_distribution_name
from mixlang.notation.matrix_entries import (
    Matrix,
    find_blocks,
    parse_correlation_entries,
    parse_diagonal,
    parse_matrix,
    parse_variance,
)
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    get_factors,
    get_name,
    get_right_sides,
    is_matrix,
    iter_variables,
    select_equations,
)

_JOINT_NAMES = re.compile(r"n_?\d*|normal|gaussian|mvn|mvnormal|multinormal|multivariatenormal")
_CORE_NAMES = ("mvnormal", "multinormal", "mvn")
_CORRELATION_BOUNDS = ast.Unary("-", ast.Number(1)), ast.Number(1)
_MAX_FACTOR_COUNT = 20


def rewrite_covariances(statements: Sequence[ast.Statement]) -> Sequence[ast.Statement]:
    """Return `statements` with each stack as an `MVNormal` of standard deviations and a correlation."""
    if not any(map(_may_be_printed_covariance, statements)):
        return statements
    rewriter = _CovarianceRewriter(statements)
    rewritten = [new for each in statements for new in rewriter.rewrite_stack(each)]
    return statements if rewritten == list(statements) else rewriter.remove_entries(rewritten)


def _may_be_printed_covariance(statement: ast.Statement) -> bool:
    """Return whether `statement` has a matrix of entries, or is a stack whose distribution is `N`."""
    match statement:
        case ast.Definition(ast.Name(), right):
            return any(map(is_matrix, get_factors(right)))
        case ast.Tilde((ast.Vector(),), ast.Call(function, (_, covariance))):
            is_core_name = normalize_distribution_name(function.id) in _CORE_NAMES
            return not is_core_name or any(map(is_matrix, get_factors(covariance)))
    return False


def _is_normal_stack(statement: ast.Statement) -> bool:
    match statement:
        case ast.Tilde((ast.Vector(),), ast.Call(function, (_, scale), ())) if not isinstance(
            scale, ast.Number
        ):
            return bool(_JOINT_NAMES.fullmatch(normalize_distribution_name(function.id)))
    return False


def _create_call(name: str, *args: ast.Expr, span: Span | None) -> ast.Call:
    return ast.Call(ast.Name((name,), span=span), args, span=span)


class _CovarianceRewriter:
    """Rewrites the stacks of `statements`, and records the entries and definitions that they replace."""

    def __init__(self, statements: Sequence[ast.Statement]) -> None:
        equations = select_equations(statements)
        self._definitions = {each.left: each.right for each in equations if isinstance(each, ast.Definition)}
        self._priors = {left: each for each in equations if isinstance(each, ast.Tilde) for left in each.left}
        self._used_names = {get_name(node).id for node in iter_variables(*(each.right for each in equations))}
        stacks = [each for each in equations if _is_normal_stack(each)]
        self._has_one_stack = len(stacks) == 1
        self._inlined_names: set[ast.Expr] = set()
        self._matrices_by_entry: dict[ast.Expr, tuple[ast.Name, tuple[ast.Name, ...]]] = {}
        self._new_priors: list[ast.Statement] = []

    def rewrite_stack(self, statement: ast.Statement) -> Iterator[ast.Statement]:
        """Yield `statement`, or the priors that replace it if it is a stack with a printed covariance."""
        if not _is_normal_stack(statement):
            yield statement
            return
        assert isinstance(statement, ast.Tilde) and isinstance(statement.right, ast.Call)
        (stack,), call = statement.left, statement.right
        assert isinstance(stack, ast.Vector)
        if normalize_distribution_name(call.function.id) not in _CORE_NAMES:
            call = replace(call, function=ast.Name(("MVNormal",), span=call.function.span))
        mean, covariance = call.args
        factors, names = self._inline_factors(covariance)
        size, span = len(stack.items), covariance.span
        if not any(map(is_matrix, factors)):
            yield replace(statement, right=call)
            return
        self._inlined_names |= names.keys()
        if len(factors) == 1:
            yield from self._split_stack(statement, stack, call, parse_matrix(factors[0], size))
            return
        sds = [parse_diagonal(factor, size) for factor in factors[::2]]
        correlation = factors[1]
        if len(factors) != 3 or sds[0] != sds[1]:
            message = f"`{format_source_span(span)}` is not a covariance."
            raise MixlangError(
                message, span, "write S * R * S, with one diagonal matrix of sds on both sides"
            )
        if is_matrix(correlation):
            name = next((key for key, value in names.items() if value is correlation), None)
            entries = parse_correlation_entries(parse_matrix(correlation, size), None, range(size))
            correlation = self._name_correlation(entries, name, stack.items[0], covariance, is_whole=True)
        yield replace(statement, right=replace(call, args=(mean, _multiply_sds(sds[0], correlation, span))))

    def _inline_factors(self, expr: ast.Expr) -> tuple[list[ast.Expr], Mapping[ast.Name, ast.Expr]]:
        """Return the factors of `expr` with definitions substituted, and those definitions."""
        factors, definitions, pending = [], {}, [expr]
        for _ in range(_MAX_FACTOR_COUNT):
            if not pending:
                break
            if isinstance(factor := pending.pop(), ast.Name) and factor in self._definitions:
                definitions[factor] = self._definitions[factor]
                pending.append(definitions[factor])
            elif len(operands := get_factors(factor)) > 1:
                pending += reversed(operands)
            else:
                factors.append(factor)
        return [] if pending else factors, definitions

    def _split_stack(
        self, statement: ast.Tilde, stack: ast.Vector, call: ast.Call, matrix: Matrix
    ) -> Iterator[ast.Statement]:
        """Yield one distribution for each block of `matrix` that zeros separate from the others."""
        mean, covariance = call.args
        sds, blocks = [parse_variance(matrix[k][k]) for k in range(len(matrix))], find_blocks(matrix)
        if len(blocks) > 1 and isinstance(vector := self._definitions.get(mean, mean), ast.Vector):
            if len(vector.items) != len(matrix):
                message = f"The mean has {len(vector.items)} entries, but the stack has {len(matrix)}."
                raise MixlangError(message, mean.span, "give one mean for each entry, or one for all")
            self._inlined_names.add(mean)
            means = [tuple(vector.items[k] for k in block) for block in blocks]
            block_means = [ast.Vector(each, span=mean.span) if each[1:] else each[0] for each in means]
        else:
            block_means = [mean] * len(blocks)
        for block, block_mean in zip(blocks, block_means, strict=True):
            items = tuple(stack.items[k] for k in block)
            if len(block) == 1:
                keywords = ((ast.Name(("var",), span=call.span), matrix[block[0]][block[0]]),)
                if not isinstance(sds[block[0]], ast.Call):
                    keywords = ((ast.Name(("sd",), span=call.span), sds[block[0]]),)
                normal = replace(_create_call("N", block_mean, span=call.span), keywords=keywords)
                yield replace(statement, left=items, right=normal)
                continue
            entries = parse_correlation_entries(matrix, sds, block)
            is_whole = sum(len(each) > 1 for each in blocks) == 1
            correlation = self._name_correlation(entries, None, items[0], covariance, is_whole=is_whole)
            product = _multiply_sds([sds[k] for k in block], correlation, covariance.span)
            yield replace(
                statement,
                left=(replace(stack, items=items),),
                right=replace(call, args=(block_mean, product)),
            )

    def _name_correlation(
        self,
        entries: Sequence[tuple[tuple[ast.Name, ...], bool]],
        name: ast.Name | None,
        first_item: ast.Expr,
        covariance: ast.Expr,
        *,
        is_whole: bool,
    ) -> ast.Name:
        """Return the name of the correlation matrix with `entries`, and convert their priors into its own."""
        keys = tuple(spellings[0] for spellings, _ in entries)
        all_spellings = [each for spellings, _ in entries for each in spellings]
        for entry in all_spellings:
            earlier_name, earlier_keys = self._matrices_by_entry.get(entry, (None, keys))
            if earlier_keys != keys or entry in self._definitions:
                raise _make_entry_error(entry)
            if earlier_name:
                return earlier_name
        if name is None and len(entries) == 1 and keys[0] in self._priors and entries[0][1]:
            name = keys[0]
        if name is None:
            suffix = covariance.id.partition("_")[2] if isinstance(covariance, ast.Name) else ""
            text = f"R_{suffix}" if suffix else "R"
            if not is_whole or text in self._used_names or not (suffix or self._has_one_stack):
                text = "R_" + "_".join(get_name(next(iter_variables(first_item), keys[0])).parts)
            name = ast.Name((text,), span=keys[0].span)
        self._used_names.add(name.id)
        self._matrices_by_entry |= dict.fromkeys(all_spellings, (name, keys))
        if any(entry in self._priors for entry in all_spellings):
            self._new_priors.append(self._convert_priors(entries, name))
        return name

    def _convert_priors(
        self, entries: Sequence[tuple[tuple[ast.Name, ...], bool]], name: ast.Name
    ) -> ast.Tilde:
        """Return the prior of the matrix `name`. Uniform correlations are `LKJCorr(1)`."""
        fix = f"remove the priors of the entries, and write {name.id} ~ LKJCorr(2) for the correlations"
        distributions = []
        for spellings, is_correlation in entries:
            if not (priors := [self._priors[each] for each in spellings if each in self._priors]):
                message = f"`{spellings[0].id}` has no prior, but another entry of its matrix has one."
                raise MixlangError(message, spellings[0].span, fix)
            for prior in priors:
                if not is_correlation or (distribution := _convert_to_lkj(prior.right)) is None:
                    kind = (
                        "correlation takes only Uniform(-1, 1) or LKJCorr"
                        if is_correlation
                        else "covariance takes no prior"
                    )
                    message = f"`{spellings[0].id}` is an entry of a matrix, where a {kind}."
                    raise MixlangError(message, prior.span, fix)
                distributions.append(distribution)
        if len(set(distributions)) > 1:
            raise MixlangError("The correlations of one matrix have different priors.", prior.span, fix)
        return ast.Tilde((name,), distributions[0], span=prior.span)

    def remove_entries(self, statements: Sequence[ast.Statement]) -> list[ast.Statement]:
        """Return `statements` without the matrix definitions and the priors of the replaced entries."""

        def count_uses(equations: Sequence[ast.Statement]) -> Counter[ast.Expr]:
            exprs = (expr for each in select_equations(equations) for expr in get_right_sides(each))
            return Counter(iter_variables(*exprs))

        def is_inlined(statement: ast.Statement) -> bool:
            return isinstance(statement, ast.Definition) and statement.left in self._inlined_names

        uses = count_uses([each for each in statements if not is_inlined(each)])
        matrix_names = {name for name, _ in self._matrices_by_entry.values()}
        for node in uses:
            if node in self._matrices_by_entry and node not in matrix_names:
                assert isinstance(node, ast.Name)
                raise _make_entry_error(node)
        result: list[ast.Statement] = []
        for statement in statements:
            if isinstance(statement, ast.Tilde):
                left = tuple(item for item in statement.left if item not in self._matrices_by_entry)
                result += [replace(statement, left=left)] if left else []
            elif not is_inlined(statement) or (
                isinstance(statement, ast.Definition)
                and uses[statement.left]
                and statement.left not in matrix_names
            ):
                result.append(statement)
        return [*result, *self._new_priors]


def _make_entry_error(entry: ast.Name) -> MixlangError:
    return MixlangError(
        f"`{entry.id}` is an off-diagonal entry of one matrix, so it cannot be defined or used elsewhere.",
        entry.span,
        "give each entry its own name; `VarCorr` reports the correlations",
    )


def _convert_to_lkj(distribution: ast.Expr) -> ast.Expr | None:
    if not isinstance(distribution, ast.Call) or not (
        spec := find_distribution_spec(distribution.function.id)
    ):
        return None
    if spec.support.kind == "correlation":
        return distribution
    if spec.is_uniform and distribution.args == _CORRELATION_BOUNDS:
        return _create_call("LKJCorr", ast.Number(1.0, span=distribution.span), span=distribution.span)
    return None


def _multiply_sds(sds: Sequence[ast.Expr], correlation: ast.Expr, span: Span | None) -> ast.Expr:
    diagonal = _create_call("diag", *sds, span=span)
    return ast.Binary("*", ast.Binary("*", diagonal, correlation, span=span), diagonal, span=span)
