"""The factor by which the sampler inflates the coefficients of an `R2D2` prior.

A Dirichlet with a small concentration puts shares far below 1e-30. Whitening a coefficient with so small a
variance would lose every digit to cancellation, so its product with this factor is whitened instead.
"""

from mixlang.ir.design_spec import LEVEL_INDEX_KEY
from mixlang.ir.expressions import Apply, Const, Expr, Ref
from mixlang.ir.model import Shrinkage

MIN_SHARE = 1e-7  # of the total variance, for an inflated coefficient


def build_inflation(shrinkage: Shrinkage, name: str | None = None) -> Expr | None:
    """Return the factor of the coefficient `name`, or of all along the dimension of `shrinkage`, if any."""
    if shrinkage.shares is None:
        return None
    share = Ref(shrinkage.shares, LEVEL_INDEX_KEY if name is None else shrinkage.names.index(name))
    return Apply("sqrt", (Apply("+", (Const(1.0), Apply("/", (Const(MIN_SHARE), share)))),))


def build_inflated_sd(shrinkage: Shrinkage) -> Expr:
    """Return the sds of the inflated coefficients of `shrinkage`, along its dimension."""
    inflation = build_inflation(shrinkage)
    return shrinkage.sd if inflation is None else Apply("*", (shrinkage.sd, inflation))
