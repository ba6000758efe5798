"""The map from the sampler's space, where the posterior is nearly standard normal, to unconstrained space.

With the likelihood's Hessian held constant and the variances free, the deviations and coefficients are about
normal, and this map is that distribution's mean plus a square root of its covariance. It is triangular:

1. Each level is whitened given its ancestors (Tan 2021), which is exact for nested factors. A level with
   little data is effectively non-centred, and one with much data centred. The levels of a latent
   series are whitened jointly.
2. A low-rank correction rescales the directions that crossed factors and group-level predictors share.
3. The coefficients are whitened given the deviations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.pytensor.expressions import lower_expression
from mixlang.common.arrays import Floats, Ints
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.inference.reparameterization.approximation import NormalApproximation
from mixlang.inference.reparameterization.low_rank_correction import LowRankCorrection
from mixlang.inference.reparameterization.low_rank_root import LowRankRoot, find_low_rank_root
from mixlang.inference.reparameterization.series_precision import SeriesRoot, build_series_precision
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.expressions import AxisData

type _BlockFactor = tuple[Callable[[Tensor], Tensor], Tensor, Tensor | None]
"""For a block's inverse root K: the product with K', K times the gradient, and K times the Hessian with the
ancestors."""


@dataclass(frozen=True, eq=False)
class Whitening:
    """The inputs of an `UnconstrainedSpace` as functions of the sampler's `point`."""

    point: Tensor  # laid out like an unconstrained point
    givens: dict[Tensor, Tensor]  # each of the unconstrained inputs
    log_jacobian: Tensor


def build_whitening(space: UnconstrainedSpace, approximation: NormalApproximation) -> Whitening:
    """Build the whitening of `space` from the constants in `approximation`."""
    return _WhiteningBuilder(space, approximation).build_whitening()


def _multiply_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(-1)


def _multiply_transposed(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None]).sum(-2)


class _WhiteningBuilder:
    def __init__(self, space: UnconstrainedSpace, approximation: NormalApproximation) -> None:
        self.space, self.approximation = space, approximation
        self.z = pt.tensor("z", shape=(space.size,))
        self.log_jacobians: list[Tensor] = []
        self.shapes = [block.shape for block in space.partition.blocks]
        self.precisions = [space.build_prior_precision(block) for block in space.partition.blocks]
        pairs = zip(space.partition.blocks, self.precisions, strict=True)
        self.series = [build_series_precision(space, block, precision) for block, precision in pairs]
        self.likelihood_weight = self._build_likelihood_weight()
        self.centers = self._split_blocks(approximation.point[space.deviation_slice])
        self.gradients = [
            self.likelihood_weight * make_constant(gradient)
            - self._multiply_prior(k, make_constant(self.centers[k]))
            for k, gradient in enumerate(self._split_blocks(approximation.gradient))
        ]
        coefficients, weight = approximation.coefficients, self.likelihood_weight
        prior_precision, prior_gradient = coefficients.prior_precision, coefficients.prior_gradient
        self.coefficient_precision = weight * make_constant(coefficients.information) + make_constant(
            prior_precision
        )
        self.coefficient_gradient = weight * make_constant(coefficients.gradient) + make_constant(
            prior_gradient
        )

    def _multiply_prior(self, index: int, deviations: Tensor) -> Tensor:
        """Return the prior precision of the block `index` times its `deviations`."""
        series = self.series[index]
        return (
            series.multiply(deviations) if series else _multiply_vectors(self.precisions[index], deviations)
        )

    def _project_prior(self, index: int, basis: Floats) -> Tensor:
        """Project the prior precision of the block `index` onto `basis`, as (vector, vector, term, term)."""
        if series := self.series[index]:
            return (make_constant(basis.T) @ series.multiply(make_constant(basis)))[..., None, None]
        if (precision := self.precisions[index]).ndim == 2:
            return make_constant((basis.T @ basis)[..., None, None]) * precision
        products = basis[:, :, None, None, None] * basis[:, None, :, None, None]
        return (make_constant(products) * precision[:, None, None]).sum(0)

    def _build_likelihood_weight(self) -> Tensor:
        """Build the factor by which the likelihood's Hessian changes with the residual scale."""
        if self.space.partition.residual_scale is None:
            return make_constant(1.0)
        scale = lower_expression(self.space.partition.residual_scale, AxisData(1), self.space)
        (scale_at_mode,) = self.space.evaluate_at(self.approximation.point, [scale])
        return pt.square(make_constant(scale_at_mode) / scale)

    def _split_blocks(self, array: Floats) -> list[Floats]:
        """Split `array`, whose first axis runs over all deviations, into (levels, terms, ...) per block."""
        pieces = np.split(array, np.cumsum([levels * term_count for levels, term_count in self.shapes]))
        return [
            piece.reshape(shape + array.shape[1:]) for piece, shape in zip(pieces, self.shapes, strict=False)
        ]

    def _project_deviations(self, array: Floats, blocks: Sequence[Tensor]) -> Tensor:
        """Return `array.T` times the concatenated `blocks`."""
        pairs = zip(self._split_blocks(array), blocks, strict=True)
        return sum_tensors([(make_constant(piece) * block[..., None]).sum((0, 1)) for piece, block in pairs])

    def _build_inverse_root(self, precision: Tensor, size: int, sign: float = 1.0) -> Tensor:
        """Return lower triangular `K` with `K'K` the inverse of `precision`, and record its log-Jacobian."""
        root = pt.linalg.solve_triangular(
            pt.linalg.cholesky(precision), make_constant(np.eye(size)), lower=True
        )
        self.log_jacobians.append(sign * pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum())
        return root

    def build_whitening(self) -> Whitening:
        space, correction = self.space, self.approximation.low_rank_correction
        if correction and correction.is_complete:
            displacements = self._whiten_jointly(correction)
        elif correction:
            displacements = self._apply_low_rank_correction(correction, self._whiten_levels())
        else:
            displacements = self._whiten_levels()
        givens = {space.outer: self._whiten_outer()} if space.dispersion_slice.stop else {}
        if space.partition.coefficients:
            givens[space.coefficients] = self._whiten_coefficients(displacements)
        for matrix, center, displacement in zip(space.blocks, self.centers, displacements, strict=True):
            givens[matrix] = make_constant(center) + displacement
        return Whitening(self.z, givens, sum_tensors(self.log_jacobians))

    def _apply_basis(self, basis: Floats, vector: Tensor) -> Tensor:
        self.log_jacobians.append(make_constant(np.linalg.slogdet(basis).logabsdet))
        return _multiply_vectors(make_constant(basis), vector)

    def _whiten_outer(self) -> Tensor:
        space, point = self.space, self.approximation.point
        displacements = [self.z[space.unwhitened_slice]] if space.partition.unwhitened else []
        if space.partition.dispersions:
            displacements.append(
                self._apply_basis(self.approximation.dispersion_basis, self.z[space.dispersion_slice])
            )
        return make_constant(point[: space.dispersion_slice.stop]) + pt.concatenate(displacements)

    def _factor_block(self, index: int, hessian_block: Tensor, gradient: Tensor) -> _BlockFactor:
        """Factor the precision of the block `index`, whose levels have `hessian_block` and `gradient`."""
        term_count, has_parent = self.shapes[index][1], self.space.partition.blocks[index].parent is not None
        if series := self.series[index]:
            inverse = SeriesRoot(series, hessian_block[:, 0, :1])
            self.log_jacobians.append(inverse.log_determinant)
            cross = inverse.multiply(hessian_block[:, 0, 1:])[:, None] if has_parent else None
            return inverse.multiply_transposed, inverse.multiply(gradient), cross
        root = self._build_inverse_root(hessian_block[..., :term_count] + self.precisions[index], term_count)
        cross = root @ hessian_block[..., term_count:] if has_parent else None
        return partial(_multiply_transposed, root), _multiply_vectors(root, gradient), cross

    def _whiten_levels(self) -> list[Tensor]:
        """Factor the blocks from the innermost outwards, then substitute inwards."""
        partition = self.space.partition
        steps: dict[int, _BlockFactor] = {}
        child_contributions: dict[int, tuple[Tensor, Tensor]] = {}
        for k in reversed(range(len(self.shapes))):
            block, term_count = partition.blocks[k], self.shapes[k][1]
            hessian_block, gradient = (
                self.likelihood_weight * make_constant(self.approximation.hessian_blocks[k]),
                self.gradients[k],
            )
            if k in child_contributions:
                hessian_block, gradient = (
                    hessian_block - child_contributions[k][0][:, :term_count],
                    gradient - child_contributions[k][1][:, :term_count],
                )
            _, shift, cross = steps[k] = self._factor_block(k, hessian_block, gradient)
            if block.parent is not None and cross is not None:
                matrix, vector = cross.mT @ cross, _multiply_transposed(cross, shift)
                if k in child_contributions:
                    matrix += child_contributions[k][0][:, term_count:, term_count:]
                    vector += child_contributions[k][1][:, term_count:]
                shape = (
                    self.shapes[block.parent][0],
                    self.approximation.hessian_blocks[block.parent].shape[-1],
                )
                child_contributions[block.parent] = (
                    make_constant(np.zeros((*shape, shape[1])))[block.parent_indices].inc(matrix),
                    make_constant(np.zeros(shape))[block.parent_indices].inc(vector),
                )
        displacements: list[Tensor] = []
        for k, part in enumerate(self.space.block_slices):
            color, shift, cross = steps[k]
            standardized = self.z[np.arange(part.start, part.stop).reshape(self.shapes[k][::-1]).T] + shift
            if cross is not None:
                ancestor_displacements = [
                    displacements[ancestor][levels] for ancestor, levels in partition.iter_ancestors(k)
                ]
                standardized -= _multiply_vectors(cross, pt.concatenate(ancestor_displacements, axis=1))
            displacements.append(color(standardized))
        return displacements

    def _apply_low_rank_correction(
        self, correction: LowRankCorrection, displacements: Sequence[Tensor]
    ) -> list[Tensor]:
        """Rescale the component of `displacements` in the span of `correction` to its marginal covariance."""
        count, index_blocks = len(correction.projected_hessian), self._index_directions(correction)

        def project_blocks(blocks: Sequence[Tensor]) -> Tensor:
            pairs = zip(correction.bases, blocks, strict=True)
            return pt.concatenate([(make_constant(basis.T) @ block).ravel() for basis, block in pairs])

        prior = self._assemble_prior(correction)
        negative_prior_gradients = [self._multiply_prior(k, each) for k, each in enumerate(displacements)]
        precision_product = self.likelihood_weight * self._project_deviations(
            correction.block_hessian_product, displacements
        ) + project_blocks(negative_prior_gradients)
        gradient = project_blocks(self.gradients)

        block_root = self._build_inverse_root(
            self.likelihood_weight * make_constant(correction.projected_block_hessian) + prior, count, -1.0
        )
        component = _multiply_transposed(block_root, _multiply_vectors(block_root, precision_product))
        standardized = _multiply_vectors(block_root, precision_product - gradient)

        change = self._whiten_marginal(correction, prior, gradient, standardized) - component
        return [
            displacement + make_constant(basis) @ change[indices]
            for displacement, basis, indices in zip(
                displacements, correction.bases, index_blocks, strict=True
            )
        ]

    def _whiten_marginal(
        self, correction: LowRankCorrection, prior: Tensor, gradient: Tensor, standardized: Tensor
    ) -> Tensor:
        """Map `standardized` to the span of `correction`, with the coefficients integrated out."""
        precision = self.likelihood_weight * make_constant(correction.projected_hessian) + prior
        if self.space.partition.coefficients:
            cross = self.likelihood_weight * make_constant(correction.coupling)
            regression_weights = cross / self.coefficient_precision
            precision -= regression_weights @ cross.T
            gradient -= _multiply_vectors(regression_weights, self.coefficient_gradient)
        root = self._build_inverse_root(precision, len(correction.projected_hessian))
        return _multiply_transposed(root, standardized + _multiply_vectors(root, gradient))

    def _whiten_jointly(self, correction: LowRankCorrection) -> list[Tensor]:
        """Whiten all deviations, which `correction` spans, by one factorisation instead of three."""
        if len(self.shapes) == self.shapes[0][0] == 1:
            prior = self.precisions[0].reshape(2 * self.shapes[0][1:])
        else:
            prior = self._assemble_prior(correction)
        gradient = pt.concatenate([gradient.ravel() for gradient in self.gradients])
        values = self._whiten_marginal(correction, prior, gradient, self.z[self.space.deviation_slice])
        return [values[indices] for indices in self._index_directions(correction)]

    def _index_directions(self, correction: LowRankCorrection) -> list[Ints]:
        """Return the indices of each block's directions in `correction`, as (basis vector, term)."""
        sizes = [
            basis.shape[1] * shape[1] for basis, shape in zip(correction.bases, self.shapes, strict=True)
        ]
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        return [part.reshape(-1, shape[1]) for part, shape in zip(parts, self.shapes, strict=True)]

    def _assemble_prior(self, correction: LowRankCorrection) -> Tensor:
        """Return the prior precision among the directions of `correction`."""
        prior = make_constant(np.zeros_like(correction.projected_hessian))
        for k, indices in enumerate(self._index_directions(correction)):
            prior = prior[indices[:, None, :, None], indices[None, :, None, :]].inc(
                self._project_prior(k, correction.bases[k])
            )
        return prior

    def _whiten_coefficients(self, displacements: Sequence[Tensor]) -> Tensor:
        approximation, part = self.approximation.coefficients, self.space.coefficient_slice
        if root := find_low_rank_root(approximation.basis):
            return self._whiten_many_coefficients(root, displacements)
        gradient, precision = self.coefficient_gradient, self.coefficient_precision
        if displacements:
            gradient -= self.likelihood_weight * self._project_deviations(
                approximation.coupling, displacements
            )
        self.log_jacobians.append(-0.5 * pt.log(precision).sum())
        displacement = gradient / precision + self.z[part] / pt.sqrt(precision)
        return make_constant(self.approximation.point[part]) + self._apply_basis(
            approximation.basis, displacement
        )

    def _whiten_many_coefficients(self, root: LowRankRoot, displacements: Sequence[Tensor]) -> Tensor:
        """Return the coefficients' conditional mean at the mode's residual scale, plus `root` times `z`."""
        approximation, part = self.approximation.coefficients, self.space.coefficient_slice
        step = approximation.basis @ (approximation.gradient + approximation.prior_gradient)
        mean = make_constant(self.approximation.point[part] + step)
        if displacements:
            mean -= self._project_deviations(approximation.coupling @ approximation.basis.T, displacements)
        fraction = approximation.information.mean()
        precision = self.likelihood_weight * make_constant(fraction) + make_constant(1 - fraction)
        self.log_jacobians.append(
            make_constant(root.log_determinant) - make_constant(len(root.scales) / 2) * pt.log(precision)
        )
        z, vectors = self.z[part], make_constant(root.vectors)
        change = _multiply_vectors(
            vectors, make_constant(root.factors - 1) * _multiply_transposed(vectors, z)
        )
        return mean + make_constant(root.scales) * (z + change) / pt.sqrt(precision)
