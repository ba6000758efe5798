"""The latent factors of a reduced-rank term, whose scale trades off against all their loadings.

Only the priors bound that curved ridge. The sampler's coordinates are therefore each factor times its
positive loading, and the other loadings divided by that one. The likelihood depends on those alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Apply, Const, Expr, Linear, Ref, find_refs, walk_expression
from mixlang.ir.model import CheckedModel


@dataclass(frozen=True)
class Loadings:
    """The expression by which a parameter is multiplied to give its coordinate."""

    of_factors: dict[str, Expr]
    of_loadings: Mapping[str, Expr]


def find_loadings(model: CheckedModel) -> Loadings:
    """Return the multipliers of the vectors of `model` that have several scalar loadings, one positive."""
    exprs = [expr for each in model.likelihoods for expr in iter_argument_exprs(each.distribution)]
    names = [ref.name for ref in find_refs(*exprs)]
    scales: dict[str, list[Ref]] = {}
    for node in (node for expr in exprs for node in walk_expression(expr) if isinstance(node, Linear)):
        for term in node.terms:
            if isinstance(term.ref.index, str) and isinstance(term.scale, Ref) and term.scale.index is None:
                scales.setdefault(term.ref.name, []).append(term.scale)
    of_factors: dict[str, Expr] = {}
    of_loadings: dict[str, Expr] = {}
    for factor, refs in scales.items():
        bounds = {ref: (model.parameters[ref.name].lower, model.parameters[ref.name].upper) for ref in refs}
        positive = [ref for ref in bounds if bounds[ref] == (Const(0.0), None)]
        free = [ref for ref in bounds if bounds[ref] == (None, None)]
        is_exclusive = names.count(factor) == len(refs) == sum(names.count(ref.name) for ref in bounds)
        if is_exclusive and free and len(positive) == 1 == len(bounds) - len(free):
            of_factors[factor] = positive[0]
            of_loadings |= {ref.name: Apply("reciprocal", (positive[0],)) for ref in free}
    return Loadings(of_factors, of_loadings)
