"""Expands a shrinkage prior into one normal prior for each coefficient."""

from collections.abc import Iterator, Mapping, Sequence

from mixlang.common.errors import MixlangError
from mixlang.compiler.elaborate.arguments import DeferredConstraint, DistributionBuilder
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.elaborate.symbol_table import SymbolTable
from mixlang.compiler.resolve.expressions import ParameterReference
from mixlang.compiler.resolve.program import ResolvedPrior
from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.expressions import Apply, Const, Expr, Ref
from mixlang.ir.model import Prior, Shrinkage


def build_shrinkage_priors(
    prior: ResolvedPrior,
    names: Sequence[str],
    symbols: SymbolTable,
    dimensions: DimensionResolver,
    builder: DistributionBuilder,
) -> Iterator[Prior]:
    """Yield the prior of each coefficient in `names` under the shrinkage `prior`."""
    distribution = prior.distribution
    (vector_argument, reference), *others = distribution.args.items()
    assert isinstance(reference, ParameterReference)
    builder.subject, builder.dimension = f"`{names[0]}`", None
    if reference.canonical_name in symbols.by_canonical_name:
        message = f"`{reference.name}` has one element for each coefficient here, but another use elsewhere."
        raise MixlangError(message, reference.span, "use two names, or list all coefficients on one line")
    vector = symbols.resolve_symbol(reference, None).name
    dimension = dimensions.ensure_dimension(reference.canonical_name, f"{vector}_term", names)
    if dimensions.get_labels(dimension) != tuple(names):
        message = f"`{vector}` must have one element for each of the {len(names)} coefficients."
        raise MixlangError(message, reference.span, "give it a prior with single numbers as arguments")
    if vector_argument == "shares":
        if len(names) < 2:
            fix = f"write {names[0]} ~ N(0, var=...)"
            raise MixlangError("`R2D2` needs two or more coefficients, got 1.", distribution.span, fix)
        symbols.roles[vector] = "simplex"
    else:
        description = f"The `{vector_argument}` of `{distribution.name}`"
        builder.deferred_constraints.append(
            DeferredConstraint("scale", (Ref(vector, 0),), description, reference.span, None)
        )
    arguments = {
        key: builder.build_argument(value, "scale", f"The `{key}` of `{distribution.name}`", None)
        for key, value in others
    }
    shrinkage = Shrinkage(
        tuple(names),
        dimension,
        _build_sd(Ref(vector, LEVEL_INDEX_KEY), arguments),
        vector if vector_argument == "shares" else None,
    )
    for index, name in enumerate(names):
        normal = DistributionCall(
            "Normal", {"mu": Const(0.0), "sd": _build_sd(Ref(vector, index), arguments)}
        )
        yield Prior((name,), normal, prior.declaration.span, shrinkage=shrinkage)


def _build_sd(element: Ref, arguments: Mapping[str, Expr]) -> Expr:
    """Return the sd of a coefficient from its `element` of the vector and the scalar `arguments`."""
    if "var" in arguments:
        return Apply("sqrt", (Apply("*", (element, arguments["var"])),))
    sd = Apply("*", (element, arguments["global"]))
    if "slab" not in arguments:
        return sd
    # The regularised horseshoe of Piironen and Vehtari (2017).
    ratio = Apply("^", (Apply("/", (sd, arguments["slab"])), Const(2.0)))
    return Apply("/", (sd, Apply("sqrt", (Apply("+", (Const(1.0), ratio)),))))
