"""Resolves the right side of a `~`: a family, a wrapper or an MVNormal, with its arguments."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeGuard

from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import format_source_span
from mixlang.compiler.limits import MAX_EXPRESSION_DEPTH
from mixlang.compiler.resolve.declarations import DeclarationTarget, PriorDeclaration
from mixlang.compiler.resolve.dependence import is_residual_structure
from mixlang.compiler.resolve.expressions import FullSlice, ParameterReference, ResolvedCall, ResolvedExpr
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import ROW_SCOPE, SCALAR_SCOPE, ResolutionScope
from mixlang.distributions.spec import (
    DISTRIBUTION_SPECS,
    VECTOR_CONSTRAINTS,
    BoundArgument,
    DistributionSpec,
    bind_arguments,
    find_distribution_spec,
    normalize_distribution_name,
)
from mixlang.ir.data_expressions import make_literal
from mixlang.syntax import ast
from mixlang.syntax.identifiers import canonicalize_name, quote_string

_MVNORMAL_ALIASES = ("mvnormal", "multinormal", "mvn")
_MVSTUDENT_ALIASES = ("mvstudentt", "multistudentt", "mvt")
_MVSTUDENT_FIX = "write [y1[i], y2[i]] ~ MVStudentT(nu, [mu1[i], mu2[i]], Sigma)"
_WRAPPER_USAGE = {
    "ZeroInflated": "ZeroInflated(p, D)",
    "Hurdle": "Hurdle(p, D)",
    "Censored": "Censored(D, right=flag[i], left=flag[i], interval=flag[i], upper=limit[i]), with any flags",
    "Mixture": "Mixture([w, 1 - w], D1, D2)",
}
_WRAPPERS = {normalize_distribution_name(name): name for name in _WRAPPER_USAGE}
_COVARIANCE_SYNTAX = "diag(s1, s2) * R * diag(s1, s2)"


@dataclass(frozen=True)
class ResolvedDistribution:
    """A distribution call. `name` is that of a family or a wrapper, "Truncated" or "MVNormal"."""

    name: str
    args: Mapping[str, ResolvedExpr]
    span: Span | None
    children: tuple[ResolvedDistribution, ...] = ()
    bound_arguments: Mapping[str, BoundArgument[ast.Expr]] = field(default_factory=dict)
    correlation: ParameterReference | None = None
    implied_covariance: str | None = None  # the name of a covariance that the model leaves undefined

    @property
    def spec(self) -> DistributionSpec | None:
        """Return the spec of a family, or None for a wrapper or an MVNormal."""
        return DISTRIBUTION_SPECS.get(self.name)

    @property
    def support_kind(self) -> str | None:
        """Return the kind of the support of an unwrapped family."""
        return self.spec.support.kind if self.spec else None

    @property
    def is_multivariate_normal(self) -> bool:
        """Return whether the arguments are a mean vector, sds and a correlation matrix."""
        return self.correlation is not None

    @property
    def is_censored(self) -> bool:
        """Return whether the arguments are censoring flags."""
        return self.name == "Censored"

    @property
    def has_members(self) -> bool:
        """Return whether the children are the priors of ordered parameters, one for each."""
        return self.name == "Members"

    @property
    def has_zero_mass(self) -> bool:
        """Return whether this wrapper adds a point mass at 0."""
        return self.name in ("ZeroInflated", "Hurdle")

    def iter_arguments(self) -> Iterator[ResolvedExpr]:
        """Yield the arguments of this distribution and of those that it wraps."""
        yield from self.args.values()
        for child in self.children:
            yield from child.iter_arguments()

    def map_arguments(
        self, transform: Callable[[ResolvedDistribution, str], ResolvedExpr]
    ) -> ResolvedDistribution:
        """Return a copy with each argument, at any depth, replaced by `transform(distribution, name)`."""
        args = {name: transform(self, name) for name in self.args}
        return replace(
            self, args=args, children=tuple(child.map_arguments(transform) for child in self.children)
        )


def is_joint(expr: ast.Expr) -> bool:
    """Return whether `expr` is a call of MVNormal."""
    return isinstance(expr, ast.Call) and normalize_distribution_name(expr.function.id) in _MVNORMAL_ALIASES


def is_multivariate_student(expr: ast.Expr) -> TypeGuard[ast.Call]:
    """Return whether `expr` is a call of MVStudentT."""
    return isinstance(expr, ast.Call) and normalize_distribution_name(expr.function.id) in _MVSTUDENT_ALIASES


def is_censored(expr: ast.Expr) -> bool:
    """Return whether `expr` is a call of Censored."""
    return isinstance(expr, ast.Call) and normalize_distribution_name(expr.function.id) == "censored"


def resolve_distribution(resolver: Resolver, expr: ast.Expr, scope: ResolutionScope) -> ResolvedDistribution:
    """Resolve the distribution `expr` and its arguments in `scope`. An MVNormal is an error here."""
    if isinstance(expr, ast.Truncation):
        bounds = {"lower": expr.lower, "upper": expr.upper}
        args = {name: resolver.resolve_numeric(bound, scope) for name, bound in bounds.items() if bound}
        return ResolvedDistribution(
            "Truncated", args, expr.span, (resolve_distribution(resolver, expr.distribution, scope),)
        )
    if not isinstance(expr, ast.Call):
        if isinstance(expr, ast.Name) and (spec := find_distribution_spec(expr.id)):
            raise MixlangError(f"`{expr.id}` needs its arguments.", expr.span, f"write {spec.signature}")
        fix = "write one such as N(0, 1); to define a value, use ="
        raise MixlangError(f"`{format_source_span(expr.span)}` is not a distribution.", expr.span, fix)
    if is_joint(expr):
        fix = "write [u[.], v[.]] ~ MVNormal(0, Sigma), with nothing around it"
        raise MixlangError("An MVNormal cannot be truncated, censored or mixed.", expr.span, fix)
    _reject_multivariate_student(expr)
    name = expr.function.id
    if is_residual_structure(expr):
        message = f"`{name}` must be the outermost call on the right side of a likelihood."
        raise MixlangError(message, expr.span, f"write y[i] ~ {name}(N(mu[i], sigma), ...)")
    if name.endswith("+"):
        untruncated = replace(expr, function=ast.Name((name[:-1],), span=expr.function.span))
        zero = make_literal(0, expr.function.span)
        return ResolvedDistribution(
            "Truncated", {"lower": zero}, expr.span, (resolve_distribution(resolver, untruncated, scope),)
        )
    if wrapper := _WRAPPERS.get(normalize_distribution_name(name)):
        return _resolve_wrapper(resolver, wrapper, expr, scope)
    return _resolve_family(resolver, expr, scope)


def resolve_ordered_distribution(
    resolver: Resolver, declaration: PriorDeclaration, scope: ResolutionScope
) -> ResolvedDistribution:
    """Resolve the right side of an ordered `declaration`. Distinct or centred members give a "Members"."""
    right, targets = declaration.right, declaration.targets
    if not (isinstance(right, ast.Vector) or declaration.centered_indices):
        return resolve_distribution(resolver, right, scope)
    items = right.items if isinstance(right, ast.Vector) else (right,) * len(targets)
    if len(items) != len(targets) or any(target.index_variables for target in targets):
        message = "Only single numbers are ordered with centring, or with one distribution for each."
        raise MixlangError(message, declaration.span, "write ordered(m1, m2) ~ [N(0, 1), N(2, 1)]")
    return ResolvedDistribution(
        "Members", {}, right.span, tuple(resolve_distribution(resolver, item, scope) for item in items)
    )


def _collect_keywords(call: ast.Call) -> dict[str, ast.Expr]:
    keywords: dict[str, ast.Expr] = {}
    for name, value in call.keywords:
        if keywords.setdefault(name.id, value) is not value:
            raise MixlangError(f"`{name.id}=` is given twice.", name.span, "keep one of the two")
    return keywords


def _resolve_wrapper(
    resolver: Resolver, name: str, call: ast.Call, scope: ResolutionScope
) -> ResolvedDistribution:
    keywords, args = _collect_keywords(call), call.args
    has_flags = keywords and keywords.keys() - {"left", "right"} in (set(), {"interval", "upper"})
    if name == "Censored" and len(args) == 1 and has_flags:
        flags = {side: resolver.resolve_numeric(flag, scope) for side, flag in keywords.items()}
        return ResolvedDistribution(name, flags, call.span, (resolve_distribution(resolver, args[0], scope),))
    if name == "Mixture" and len(args) > 2 and not keywords:
        components = tuple(resolve_distribution(resolver, arg, scope) for arg in args[1:])
        return ResolvedDistribution(
            name, {"weights": _resolve_vector_argument(resolver, args[0], scope)}, call.span, components
        )
    is_pair = len(args) == 2 and not keywords and isinstance(args[1], ast.Call | ast.Truncation)
    if name in ("ZeroInflated", "Hurdle") and is_pair:
        base = resolve_distribution(resolver, args[1], scope)
        return ResolvedDistribution(name, {"p": resolver.resolve_numeric(args[0], scope)}, call.span, (base,))
    raise MixlangError(f"`{name}` has invalid arguments.", call.span, f"write {_WRAPPER_USAGE[name]}")


def _resolve_family(resolver: Resolver, call: ast.Call, scope: ResolutionScope) -> ResolvedDistribution:
    name, positional = call.function.id, call.args
    if normalize_distribution_name(name) == "dirichlet" and len(positional) > 1:
        positional = (ast.Vector(positional, span=call.span),)
    span = call.span if find_distribution_spec(name) else call.function.span
    spec, bound_arguments = bind_arguments(
        name, positional, _collect_keywords(call), span, is_zero=lambda e: e == ast.Number(0)
    )
    args = {}
    for bound in bound_arguments:
        expr: ResolvedExpr
        if bound.argument.choices:
            expr = _resolve_choice(bound)
        elif bound.argument.constraint == "concentrations":
            expr = resolver.resolve_expression(bound.value, scope)
        elif bound.argument.constraint in VECTOR_CONSTRAINTS:
            expr = _resolve_vector_argument(resolver, bound.value, scope)
        else:
            expr = resolver.resolve_numeric(bound.value, scope)
        args[bound.argument.name] = expr
    return ResolvedDistribution(
        spec.name, args, call.span, bound_arguments={bound.argument.name: bound for bound in bound_arguments}
    )


def _resolve_choice(bound: BoundArgument[ast.Expr]) -> ResolvedExpr:
    """Return the index of the string that `bound` is given, among the choices of its argument."""
    choices, value = bound.argument.choices, bound.value
    if not isinstance(value, ast.Text) or value.value not in choices:
        message = f"`{format_source_span(value.span)}` is not a valid `{bound.argument.name}`."
        raise MixlangError(message, value.span, "write one of " + ", ".join(map(quote_string, choices)))
    return make_literal(choices.index(value.value), value.span)


def _resolve_vector_argument(resolver: Resolver, expr: ast.Expr, scope: ResolutionScope) -> ResolvedExpr:
    name = expr.name if isinstance(expr, ast.Index) and expr.indices == (ast.Dot(),) else expr
    if isinstance(name, ast.Name) and canonicalize_name(name.parts) not in resolver.declarations.definitions:
        return ParameterReference(name.parts, FullSlice(), span=expr.span)
    return resolver.resolve_expression(expr, scope)


def resolve_joint_distribution(
    resolver: Resolver, call: ast.Expr, scope: ResolutionScope, entries: tuple[DeclarationTarget, ...]
) -> ResolvedDistribution:
    """Resolve the MVNormal `call`. An undefined covariance takes the names of its sds from `entries`."""
    if scope == ROW_SCOPE and is_multivariate_student(call):
        return _resolve_multivariate_student(resolver, call, entries)
    _reject_multivariate_student(call)
    if not (isinstance(call, ast.Call) and is_joint(call)):
        if isinstance(call, ast.Truncation) and is_joint(call.distribution):
            resolve_distribution(resolver, call, scope)
        fix = "write MVNormal(0, Sigma); for independent priors, drop the brackets: u[.], v[.] ~ ..."
        raise MixlangError("A stack in brackets takes a joint distribution.", call.span, fix)
    if len(call.args) != 2 or call.keywords:
        raise MixlangError("`MVNormal` takes a mean and a covariance.", call.span, "write MVNormal(0, Sigma)")
    mean = resolver.resolve_expression(call.args[0], scope)
    factors = list(_iter_matrix_factors(resolver, call.args[1], 0))
    name: str | None
    match factors:
        case [ast.Name((name,)) as matrix] if name.partition("_")[0] in ("Sigma", "Σ"):
            sds, correlation = _derive_covariance_names(resolver, name, entries, matrix.span)
        case [ast.Call(ast.Name(("diag",))) as left, ast.Name() as correlation, right] if left == right:
            only_argument = left.args[0] if len(left.args) == 1 else None
            sds, name = (
                list(only_argument.items if isinstance(only_argument, ast.Vector) else left.args),
                None,
            )
        case _:
            raise _make_covariance_error(factors, call.args[1])
    sd_scope = SCALAR_SCOPE if name else scope
    sd_vector = ResolvedCall(
        "vector", tuple(resolver.resolve_numeric(sd, sd_scope) for sd in sds), span=factors[0].span
    )
    reference = ParameterReference(correlation.parts, span=correlation.span)
    return ResolvedDistribution(
        "MVNormal",
        {"mean": mean, "sds": sd_vector},
        call.span,
        correlation=reference,
        implied_covariance=name,
    )


def _reject_multivariate_student(expr: ast.Expr) -> None:
    if is_multivariate_student(expr):
        message = "`MVStudentT` can only be the whole right side of a likelihood."
        raise MixlangError(message, expr.span, _MVSTUDENT_FIX)


def _resolve_multivariate_student(
    resolver: Resolver, call: ast.Call, entries: tuple[DeclarationTarget, ...]
) -> ResolvedDistribution:
    if len(call.args) != 3 or call.keywords:
        raise MixlangError(
            "`MVStudentT` takes `nu`, a location and a scale matrix.", call.span, _MVSTUDENT_FIX
        )
    normal_call = replace(call, function=replace(call.function, parts=("MVNormal",)), args=call.args[1:])
    normal = resolve_joint_distribution(resolver, normal_call, ROW_SCOPE, entries)
    return replace(normal, args={**normal.args, "nu": resolver.resolve_numeric(call.args[0], ROW_SCOPE)})


def _iter_matrix_factors(resolver: Resolver, expr: ast.Expr, depth: int) -> Iterator[ast.Expr]:
    """Yield the factors of the matrix product `expr`, inlining definitions up to the depth limit."""
    pending = [expr]
    while pending and (depth := depth + 1) < MAX_EXPRESSION_DEPTH:
        match pending.pop():
            case ast.Binary("*", left, right):
                pending += [right, left]
            case ast.Name(parts) if (
                definition := resolver.declarations.definitions.get(canonicalize_name(parts))
            ) and not (definition.target.index_variables or definition.inverse_link):
                resolver.matrix_definitions.add(definition.target.canonical_name)
                pending.append(definition.right)
            case factor:
                yield factor
    yield from pending


def _derive_covariance_names(
    resolver: Resolver, name: str, entries: tuple[DeclarationTarget, ...], span: Span | None
) -> tuple[list[ast.Expr], ast.Name]:
    if name in resolver.priors:
        fix = f"remove its prior, and give priors to the sds and to R in {name} = {_COVARIANCE_SYNTAX}"
        raise MixlangError(f"The covariance `{name}` cannot have a prior of its own.", span, fix)

    def derive_sd_name(entry: DeclarationTarget) -> ast.Name:
        first, *other_parts = entry.parts
        latin, greek = ((prefix + first, *other_parts) for prefix in ("sigma_", "σ_"))
        declared_names = resolver.priors.keys() | resolver.declarations.definitions.keys()
        is_greek = canonicalize_name(latin) not in declared_names and (
            canonicalize_name(greek) in declared_names or name[0] == "Σ"
        )
        return ast.Name(greek if is_greek else latin, span=span)

    return [derive_sd_name(entry) for entry in entries], ast.Name(
        ("R" + "".join(name.partition("_")[1:]),), span=span
    )


def _make_covariance_error(factors: list[ast.Expr], expr: ast.Expr) -> MixlangError:
    match factors:
        case [ast.Call(ast.Name(("diag",))) as factor]:
            return MixlangError(
                f"`{format_source_span(factor.span)}` has two readings as a covariance: variances, and sds.",
                factor.span,
                f"for independent effects give each its own N(0, sd); else write {_COVARIANCE_SYNTAX}",
            )
        case [ast.Name() as factor]:
            fix = f"define {factor.id} = {_COVARIANCE_SYNTAX}, or call it Sigma to have that implied"
            return MixlangError(f"The covariance `{factor.id}` is not defined.", factor.span, fix)
    fix = f"write {_COVARIANCE_SYNTAX}, with the same sds on both sides"
    return MixlangError(
        f"`{format_source_span(expr.span)}` is not a covariance.",
        factors[0].span if factors else expr.span,
        fix,
    )
