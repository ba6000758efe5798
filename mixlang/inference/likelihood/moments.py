"""ANOVA estimates of the group covariances from least-squares residuals, as starting values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.effects import GroupEffects, PairArrays
from mixlang.inference.likelihood.factors import GroupFactor

_MIN_EXCESS = 0.25  # of a mean square over the residual variance: a start at 0 would be a stationary point
_FALLBACK_RESIDUAL_SHARE = 0.1
_MIN_RESIDUAL_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class LevelMoments:
    """The sums of squares and products between the levels of `factor`, on `df` degrees of freedom."""

    factor: GroupFactor
    squares: Floats
    df: int
    information: Floats  # of each term in an average level

    def estimate_root(self, variance: float) -> Floats:
        """Return the factor's T, relative to the residual `variance`."""
        factor = self.factor
        excess = self.squares / (self.df * variance)
        diagonal = np.sqrt(factor.pool_terms(np.maximum(excess.diagonal() - 1, _MIN_EXCESS)))
        root = np.diag(diagonal)
        for columns in (block.columns for block in factor.blocks if block.correlation):
            values, vectors = np.linalg.eigh(excess[columns, columns])
            clipped = np.maximum(values - 1, _MIN_EXCESS + 1e-8 * values[-1])
            root[columns, columns] = np.linalg.cholesky(vectors * clipped @ vectors.T)
        return np.asarray(root / np.sqrt(factor.pool_terms(self.information))[:, None])


def compute_level_moments(
    effects: GroupEffects, cross_products: PairArrays, scores: Floats, reml: bool
) -> list[LevelMoments]:
    """Return the moments of each factor of `effects`, from Z'WZ and the `scores` Z'W times the residuals."""
    moments, blocks = [], effects.get_diagonal_blocks(cross_products)
    for factor, positions, block in zip(effects.factors, effects.layout.positions, blocks, strict=True):
        information = block.diagonal().T
        standardized = scores[positions] / np.sqrt(np.where(information > 0, information, np.inf))
        df = max(factor.level_count - reml, 1)
        average = information.sum(axis=1) / factor.level_count
        moments.append(LevelMoments(factor, standardized @ standardized.T, df, average))
    return moments


def estimate_residual_variance(moments: Sequence[LevelMoments], total: float, df: int) -> float:
    """Return the variance that is left of the sum of squares `total` on `df` degrees of freedom.

    Factors that are not orthogonal explain the same variation twice, which may leave nothing.
    """
    remainder = total - sum(float(each.squares.trace()) for each in moments)
    remaining_df = df - sum(each.df * each.factor.term_count for each in moments)
    if remaining_df > 0 and remainder > _MIN_RESIDUAL_SHARE * total:
        return remainder / remaining_df
    return _FALLBACK_RESIDUAL_SHARE * total / df
