"""A normal approximation to the posterior, by a few sweeps of Newton steps and EM.

The joint mode of a multilevel model has every group effect at zero. So the likelihood is averaged over two
points, one posterior sd to either side of each effect, and each block's covariance is estimated as in EM.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.inference.reparameterization.hessian import (
    LogDensityFunction,
    compute_hessian_matrix_product,
    compute_hessian_vector_product,
    compute_inverse_root,
    compute_whitened_basis,
    make_positive_definite,
    run_line_search,
    select_step,
)
from mixlang.inference.reparameterization.optimizer import Subspace, maximize_in_subspace, restrict_basis
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace

MAX_SWEEPS = 60
CONVERGENCE_TOLERANCE = 0.05  # gain in log density over a sweep
MAX_NEWTON_SIZE = 50  # directions; with more, L-BFGS from the first Hessian costs less than further Hessians


@dataclass
class BlockState:
    """The current estimate of one block's prior precision and posterior covariance."""

    point_slice: slice
    precision: Floats  # of the prior, for each level or for all
    is_scale_unknown: bool  # whether the prior's scale is unknown
    signs: Floats  # (levels, terms), at random
    root: Floats  # of each level's covariance
    has_bases: bool = False  # one level cannot inform a covariance among its basis coefficients

    def get_view(self, point: Floats) -> Floats:
        """Return this block's part of `point`, as a writable array of levels by terms."""
        return point[self.point_slice].reshape(self.signs.shape)

    def compute_negative_prior_gradient(self, point: Floats) -> Floats:
        """Return the negative gradient of this block's log prior at `point`."""
        return np.asarray(np.matvec(self.precision, self.get_view(point)))

    @property
    def term_count(self) -> int:
        return int(self.signs.shape[1])

    @property
    def sds(self) -> Floats:
        return np.asarray(np.linalg.norm(self.root, axis=-1))


class ModeFinder:
    """An optimiser that, after `run`, holds a mode and the covariance around it."""

    def __init__(
        self,
        space: UnconstrainedSpace,
        likelihood: LogDensityFunction,
        prior: LogDensityFunction,
        start: Floats,
        precisions: list[Floats],
    ):
        """Start at `start`. `prior` excludes the blocks, whose initial prior precisions are `precisions`."""
        self.space, self.point = space, start.copy()
        self.unaveraged_likelihood, self.prior = likelihood, prior
        self.step = select_step(space.model)
        rng = np.random.default_rng(0)
        self.blocks = [
            BlockState(
                part,
                precision,
                any(block_prior.scale_dependencies for block_prior in block.priors),
                rng.choice(np.array([-1.0, 1.0]), block.shape),
                np.broadcast_to(compute_inverse_root(precision), (*block.shape, block.shape[1])),
                any(block_prior.width for block_prior in block.priors),
            )
            for block, part, precision in zip(
                space.partition.blocks, space.block_slices, precisions, strict=True
            )
        ]
        self._perturbation, self._has_hessian = np.zeros(space.size), False
        self._slices = space.coefficient_slice, space.dispersion_slice
        self.bases = [np.eye(part.stop - part.start) for part in self._slices]

    def evaluate_likelihood(self, point: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood and gradient at `point`, averaged over the group effects' uncertainty."""
        if not (self.blocks and self._perturbation.any()):
            return self.unaveraged_likelihood(point)
        above, below = (
            self.unaveraged_likelihood(point + self._perturbation),
            self.unaveraged_likelihood(point - self._perturbation),
        )
        return (above[0] + below[0]) / 2, (above[1] + below[1]) / 2

    def evaluate_without_block_priors(self, point: Floats) -> tuple[float, Floats]:
        """Return the log density and gradient at `point`, without the blocks' priors."""
        likelihood, prior = self.evaluate_likelihood(point), self.prior(point)
        return likelihood[0] + prior[0], likelihood[1] + prior[1]

    def evaluate_log_density(self, point: Floats) -> float:
        """Return the log density at `point`, with the blocks' priors at their current precisions."""
        return self.evaluate_without_block_priors(point)[0] - sum(
            float(np.vdot(b.get_view(point), b.compute_negative_prior_gradient(point))) / 2
            for b in self.blocks
        )

    def estimate_log_evidence(self) -> float:
        """Return the log probability of this mode, up to a constant, by Laplace's method."""
        roots = [*self.bases, *(block.root.mT @ np.linalg.cholesky(block.precision) for block in self.blocks)]
        return self.evaluate_log_density(self.point) + sum(
            float(np.linalg.slogdet(root).logabsdet.sum()) for root in roots
        )

    @property
    def scalar_basis(self) -> Floats:
        """A square root of the covariance of the dispersions and the coefficients, in that order."""
        coefficients, dispersions = self.bases
        corner = np.zeros((len(dispersions), len(coefficients)))
        return np.block([[dispersions, corner], [corner.T, coefficients]])

    @property
    def design_effect(self) -> float:
        """An upper bound on the factor by which the group effects inflate a coefficient's variance."""
        ratios = (np.diagonal(np.linalg.inv(b.precision), 0, -2, -1) / b.sds**2 for b in self.blocks)
        return 1 + sum(float(ratio.mean(axis=0).max()) for ratio in ratios)

    def run(self, constraints: Floats | None = None) -> None:
        """Find a mode, without changing any row of `constraints` times the coefficients."""
        if constraints is not None:
            self.bases[0] = restrict_basis(self.bases[0], constraints)
        gain = np.inf
        for _ in range(MAX_SWEEPS):
            if (gain := self._step_scalars(gain)) < (1.0 if self.blocks else CONVERGENCE_TOLERANCE / 100):
                break
        for block in self.blocks:
            self._initialize_precision(block)
        self._run_sweeps(gain)
        if constraints is not None:
            self.bases[0] = np.eye(constraints.shape[1])
        self._refresh_bases()

    def restart_at(self, point: Floats) -> ModeFinder:
        """Return a finder that has converged from `point`, starting with this one's variances."""
        other = self._copy_at(point)
        other._run_sweeps(np.inf)
        other._refresh_bases()
        return other

    def fix_dispersions(self, point: Floats) -> ModeFinder:
        """Return a finder that has converged from `point` without changing its dispersions.

        The group effects and their scales start afresh, because EM is slow to shrink them.
        """
        other = self._copy_at(point)
        other.point[self.space.deviation_slice] = other._perturbation[:] = 0.0
        other.bases = [self.bases[0], np.zeros((0, 0))]
        other._slices = self._slices[0], slice(0, 0)
        other._refresh_bases()
        for _ in range(MAX_SWEEPS):
            if (gain := other._step_scalars(0.0)) < CONVERGENCE_TOLERANCE:
                break
        for block in other.blocks:
            other._initialize_precision(block)
        other._run_sweeps(gain)
        other._refresh_bases()
        return other

    def _copy_at(self, point: Floats) -> ModeFinder:
        other = copy(self)
        other.point, other.blocks = point.copy(), list(map(copy, self.blocks))
        other._perturbation = self._perturbation.copy()
        return other

    def _run_sweeps(self, gain: float) -> None:
        for _ in range(MAX_SWEEPS // 2 if self.blocks else 0):
            block_gain = sum(map(self._step_block, self.blocks))
            gain = self._step_scalars(gain + block_gain)
            if gain + block_gain < CONVERGENCE_TOLERANCE * (1 + self.space.size / 100):
                break

    def _refresh_bases(self, max_size: float = np.inf) -> None:
        """Whiten each basis of at most `max_size` directions at the current point."""
        self.bases = [
            compute_whitened_basis(self.evaluate_without_block_priors, self.point, part, basis, self.step)
            if 0 < basis.shape[1] <= max_size
            else basis
            for part, basis in zip(self._slices, self.bases, strict=True)
        ]

    def _step_scalars(self, last_gain: float) -> float:
        if last_gain > 2:
            self._refresh_bases(MAX_NEWTON_SIZE if self._has_hessian else np.inf)
            self._has_hessian = True
        total_gain = 0.0
        for part, basis in zip(self._slices, self.bases, strict=True):
            if basis.shape[1] > MAX_NEWTON_SIZE:
                total_gain += self._run_quasi_newton(Subspace(self.point, part, basis))
                continue
            step = np.zeros(self.space.size)
            step[part] = basis @ (basis.T @ self.evaluate_without_block_priors(self.point)[1][part])
            self.point, gain = run_line_search(self.evaluate_log_density, self.point, step)
            total_gain += gain
        return total_gain

    def _run_quasi_newton(self, subspace: Subspace) -> float:
        """Maximise over `subspace`, which holds no block, and return the gain."""
        initial_value = self.evaluate_without_block_priors(self.point)[0]
        maximum = maximize_in_subspace(self.evaluate_without_block_priors, subspace, MAX_NEWTON_SIZE // 2)
        self.point = maximum.point
        return max(0.0, maximum.log_density - initial_value)

    def multiply_hessian(self, part: slice, directions: Floats) -> Floats:
        """Return the likelihood's negative Hessian times `directions`, which span `part` of the point."""
        return compute_hessian_matrix_product(
            self.evaluate_likelihood, self.point, part, directions, self.step
        )

    def compute_hessian_vector_products(self, block: BlockState) -> tuple[Floats, Floats]:
        """Return the Hessian times a displacement of each term of `block`, and the displacements.

        Levels of one block seldom share a row, so these few directions give every level's matrix. Where
        they do share rows, the random signs make the excess cancel.
        """
        displacements = block.signs * block.sds
        result = np.empty((self.space.size, displacements.shape[1]))
        for term in range(displacements.shape[1]):
            direction = np.zeros(self.space.size)
            block.get_view(direction)[:, term] = displacements[:, term]
            result[:, term] = compute_hessian_vector_product(
                self.evaluate_likelihood, self.point, direction, self.step
            )
        return result, displacements

    def _compute_information(self, block: BlockState) -> Floats:
        products, displacements = self.compute_hessian_vector_products(block)
        return make_positive_definite(
            np.nan_to_num(
                products[block.point_slice].reshape(*displacements.shape, -1) / displacements[:, None, :]
            ),
            0.0,
        )

    def _initialize_precision(self, block: BlockState) -> None:
        """Set an unknown prior precision of `block` to a level's information, which has the right units."""
        for _ in range(3 if block.is_scale_unknown else 0):
            information = np.diagonal(self._compute_information(block).mean(axis=0))
            prior = np.diagonal(block.precision.reshape(-1, *block.root.shape[1:]).mean(axis=0))
            block.precision = np.diag(np.where(information > 0, information, prior))
            block.root = np.broadcast_to(compute_inverse_root(block.precision), block.root.shape)

    def _step_block(self, block: BlockState) -> float:
        block.root = compute_inverse_root(self._compute_information(block) + block.precision)
        covariances = block.root @ block.root.mT
        block.get_view(self._perturbation)[:] = np.matvec(block.root, block.signs)
        step = np.zeros(self.space.size)
        gradient = block.get_view(self.evaluate_likelihood(self.point)[1])
        gradient = gradient - block.compute_negative_prior_gradient(self.point)
        block.get_view(step)[:] = np.matvec(covariances, gradient)
        self.point, gain = run_line_search(self.evaluate_log_density, self.point, step)
        if block.is_scale_unknown:
            deviations = block.get_view(self.point)
            scatter = deviations.T @ deviations / len(deviations) + covariances.mean(axis=0)
            scatter = np.diag(np.diag(scatter)) if block.has_bases else scatter
            block.precision = np.linalg.inv(make_positive_definite(scatter, 1e-4))
        return gain
