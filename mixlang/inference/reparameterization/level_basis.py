"""Bases in which the levels of a prior with a known covariance are independent.

The basis also diagonalises the row counts of the levels. It then separates the likelihood too, exactly for a
normal one, so each component can be whitened like a level of an ordinary group effect.
"""

from collections.abc import Sequence

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.ir.expressions import is_scalar
from mixlang.ir.model import CheckedModel, Prior


def get_component_name(name: str) -> str:
    """Return the key in an unconstrained space of the independent components of the vector `name`."""
    return f"{name}\0components"


def is_rotation_invariant(prior: Prior) -> bool:
    """Return whether the deviations under `prior` keep their density when its levels are rotated."""
    return not (prior.covariance or prior.dependence) and all(
        entry.is_normal and entry.scale is not None and is_scalar(entry.scale)
        for entry in prior.distribution.marginals or (prior.distribution,)
    )


def compute_level_bases(model: CheckedModel, priors: Sequence[Prior]) -> list[Floats]:
    """Return, for each of `priors`, the matrix from independent components to its deviations by level.

    The `priors` share a dimension. Each has one and the same covariance, or is rotation invariant.
    """
    covariance = next(prior.covariance for prior in priors if prior.covariance)
    factor, has_independent_prior = covariance.factor, not all(prior.covariance for prior in priors)
    # An independent prior needs an orthogonal basis, which only equal weights give.
    weights = np.ones(len(factor)) if has_independent_prior else _count_rows(model, priors[0])
    basis = factor @ np.linalg.eigh((factor.T * weights) @ factor).eigenvectors
    if not has_independent_prior:
        return [basis] * len(priors)
    rotation = np.asarray(np.linalg.qr(basis[:, ::-1]).Q[:, ::-1])
    rotation *= np.where((rotation * basis).sum(axis=0) < 0, -1, 1)
    return [basis if prior.covariance else rotation for prior in priors]


def _count_rows(model: CheckedModel, prior: Prior) -> Floats:
    """Return the number of rows that index each level of the dimension of `prior`."""
    dimension, (level_count,) = model.parameters[prior.names[0]].dimension, model.get_shape(prior.names[0])
    counts = np.zeros(level_count)
    for key, codes in model.design.rows.codes.items():
        if (spec := model.design_spec.index_specs.get(key)) and spec.dimension == dimension:
            counts += np.bincount(codes, minlength=level_count)
    return counts if counts.any() else np.ones(level_count)


def find_block_dimension(model: CheckedModel, prior: Prior) -> str | None:
    """Return the dimension whose block holds `prior`: its own, or one with a covariance that it copies.

    `(1 | gr(phylo, cov = A)) + (1 | species)` puts two effects on the same levels, under two column names.
    """
    dimension, codes = model.parameters[prior.names[0]].dimension, model.design.rows.codes
    if dimension and dimension in codes and is_rotation_invariant(prior):
        for name in (other.names[0] for other in model.priors if other.covariance):
            candidate = str(model.parameters[name].dimension)
            has_same_size = model.get_shape(name) == model.get_shape(prior.names[0])
            if candidate in codes and has_same_size and np.array_equal(codes[candidate], codes[dimension]):
                return candidate
    return dimension
