"""The normal proposal of bridge sampling, fitted to draws in whitened coordinates."""

from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats

MAX_DENSE_SIZE = 30  # leading coordinates (the scales and the coefficients) with a full covariance
DRAWS_PER_DENSE_COORDINATE = 50


@dataclass(frozen=True, eq=False)
class NormalProposal:
    """The distribution of `mean + sds * (root @ z)`, where `root` applies to the leading coordinates."""

    mean: Floats
    sds: Floats
    root: Floats  # the Cholesky factor of their correlations

    def draw_displacement(self, rng: np.random.Generator) -> Floats:
        """Draw a point minus `mean` from `rng`."""
        values = rng.standard_normal(len(self.mean))
        values[: len(self.root)] = self.root @ values[: len(self.root)]
        return values * self.sds

    def compute_log_densities(self, displacements: Floats) -> Floats:
        """Return the normalised log density at `mean` plus each row of `displacements`."""
        values, size = displacements / self.sds, len(self.root)
        values[:, :size] = np.linalg.solve(self.root, values[:, :size].T).T
        log_volume = np.log(self.sds * np.sqrt(2 * np.pi)).sum() + np.log(self.root.diagonal()).sum()
        return np.asarray(-0.5 * np.einsum("ij,ij->i", values, values) - log_volume)


def fit_proposal(draws: Floats) -> NormalProposal:
    """Return the proposal for `draws`, which have axes (chain, draw, coordinate).

    The noise of thousands of estimated moments would remove all overlap with the posterior, so those of the
    trailing coordinates are shrunk to their average.
    """
    flat = draws.reshape(-1, draws.shape[2])
    size = min(flat.shape[1], MAX_DENSE_SIZE, max(1, len(flat) // DRAWS_PER_DENSE_COORDINATE))
    mean, variances = flat.mean(axis=0), flat.var(axis=0)
    if flat.shape[1] - size >= MAX_DENSE_SIZE:
        chain_variances = np.square(draws[..., size:] - mean[size:]).mean(axis=1)
        mean[size:] = _shrink_estimates(draws[..., size:].mean(axis=1))
        variances[size:] = np.exp(_shrink_estimates(np.log(chain_variances)))
    correlations = np.atleast_2d(np.corrcoef(flat[:, :size].T))
    return NormalProposal(mean, np.sqrt(variances), np.linalg.cholesky(correlations))


def _shrink_estimates(chain_estimates: Floats) -> Floats:
    """Average `chain_estimates` (chains by coordinates), with James-Stein shrinkage that spares outliers."""
    estimates = chain_estimates.mean(axis=0)
    noise_variance = chain_estimates.var(axis=0, ddof=1).mean() / len(chain_estimates)
    deviations = estimates - np.median(estimates)
    limit = 4 * np.sqrt(noise_variance)
    fraction = min(1.0, noise_variance / np.square(deviations.clip(-limit, limit)).mean())
    return np.asarray(np.where(np.abs(deviations) > limit, estimates, estimates - fraction * deviations))
