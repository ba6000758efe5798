"""Resolves the priors that shrink a list of coefficients together: `Horseshoe` and `R2D2`."""

from dataclasses import dataclass

from mixlang.common.errors import MixlangError
from mixlang.compiler.resolve.declarations import PriorDeclaration
from mixlang.compiler.resolve.distributions import ResolvedDistribution
from mixlang.compiler.resolve.expressions import FullSlice, ParameterReference, ResolvedExpr
from mixlang.compiler.resolve.resolver import Resolver
from mixlang.compiler.resolve.scopes import SCALAR_SCOPE
from mixlang.syntax import ast


@dataclass(frozen=True)
class _Signature:
    name: str
    arguments: tuple[str, ...]  # the first is a vector with one element for each coefficient
    required_count: int


_SIGNATURES = {
    "horseshoe": _Signature("Horseshoe", ("local", "global", "slab"), 2),
    "r2d2": _Signature("R2D2", ("shares", "var"), 2),
}
SHRINKAGE_NAMES = frozenset(signature.name for signature in _SIGNATURES.values())


def resolve_shrinkage_prior(resolver: Resolver, declaration: PriorDeclaration) -> ResolvedDistribution | None:
    """Resolve the right side of `declaration` if it is a shrinkage prior, and otherwise return None."""
    call = declaration.right
    if not isinstance(call, ast.Call) or (signature := _SIGNATURES.get(call.function.id.lower())) is None:
        return None
    name, arguments = signature.name, signature.arguments
    fix = f"write b1, b2, b3 ~ {name}({', '.join(arguments)}), and give `{arguments[0]}` a prior"
    if declaration.kind != "independent" or declaration.targets[0].index_variables:
        raise MixlangError(f"`{name}` is the prior of a list of coefficients.", declaration.span, fix)
    values = dict(zip(arguments, call.args, strict=False)) | {key.id: value for key, value in call.keywords}
    vector = values.get(arguments[0])
    if isinstance(vector, ast.Index) and vector.indices == (ast.Dot(),):
        vector = vector.name
    if not (
        len(values) == len(call.args) + len(call.keywords)
        and set(arguments[: signature.required_count]) <= values.keys() <= set(arguments)
        and isinstance(vector, ast.Name)
    ):
        fix += "; in a formula, it does not apply to the slopes of s(), cs(), me() or mi()"
        raise MixlangError(f"`{name}` has invalid arguments.", call.span, fix)
    args: dict[str, ResolvedExpr] = {
        arguments[0]: ParameterReference(vector.parts, FullSlice(), span=vector.span)
    }
    args |= {
        key: resolver.resolve_numeric(values[key], SCALAR_SCOPE) for key in arguments[1:] if key in values
    }
    return ResolvedDistribution(name, args, call.span)
