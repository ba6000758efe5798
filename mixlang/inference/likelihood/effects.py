"""Linear algebra of the group effects: Z, the covariance factor L, and the precision H = I + L'Z'WZL.

`roots` are the factors' matrices T, which L repeats for each level. A coefficient array has one element or
row per position of the layout. Row weights W are keyed by pairs of predictors that have group effects.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from mixlang.common.arrays import Floats
from mixlang.inference.likelihood.cholesky import BlockedCholesky, BlockLayout
from mixlang.inference.likelihood.factors import GroupFactor

_MAX_DENSE_ELEMENTS = 20_000  # of Z: up to here, a sparse product costs more in overhead

type RowWeights = Mapping[tuple[int, int], Floats]
type PairArrays = Sequence[Floats]
"""For each pair of the layout, an array of (terms, terms, combinations of levels)."""


@dataclass(frozen=True, eq=False)
class ConditionalModes:
    """The normal approximation to u: its mean is `spherical` and its covariance is `variance * inv(H)`."""

    roots: Sequence[Floats]
    spherical: Floats
    cross_products: PairArrays
    factor: BlockedCholesky
    inverse: PairArrays
    variance: float = 1.0


class GroupEffects:
    def __init__(self, factors: Sequence[GroupFactor], row_count: int) -> None:
        self.factors, self.layout = factors, BlockLayout(factors)
        self.parameter_count = len(factors[0].basis) if factors else 0
        self._row_count = row_count
        self.matrices = [
            self._build_matrix(index) for index in range(len(factors[0].values) if factors else 1)
        ]
        self._factor_indices = None  # of each position, if L is diagonal; padding has the last index
        if all(factor.term_count == 1 for factor in factors):
            self._factor_indices = np.full(self.layout.size, len(factors))
            for index, positions in enumerate(self.layout.positions):
                self._factor_indices[positions] = index
        self.transposes = [matrix.T for matrix in self.matrices]

    def _build_matrix(self, predictor_index: int) -> Floats | sparse.csr_array[np.float64]:
        shape = self._row_count, self.layout.size
        if not self.factors:
            return np.zeros(shape)
        pairs = zip(self.factors, self.layout.positions, strict=True)
        columns = np.vstack([positions[:, factor.codes] for factor, positions in pairs]).T
        values = np.vstack([factor.values[predictor_index] for factor in self.factors]).T
        if shape[0] * shape[1] <= _MAX_DENSE_ELEMENTS:
            matrix = np.zeros(shape)
            matrix[np.arange(shape[0])[:, None], columns] = values
            return matrix
        pointers = np.arange(self._row_count + 1) * columns.shape[1]
        return sparse.csr_array((values.ravel(), columns.ravel(), pointers), shape)

    def replace_factors(self, factors: Sequence[GroupFactor]) -> GroupEffects:
        """Return these effects for `factors`, which differ from the current ones only in their `basis`."""
        result = copy(self)
        result.factors = factors
        vars(result).pop("_stacked_basis", None)
        return result

    def build_roots(self, theta: Floats) -> list[Floats]:
        """Return each factor's T at the covariance parameters `theta`."""
        return [factor.build_root(theta) for factor in self.factors]

    def apply_roots(self, roots: Sequence[Floats], array: Floats, *, transpose: bool = False) -> Floats:
        """Return L, or its transpose, times the coefficient array `array`."""
        if self._factor_indices is not None:
            diagonal = np.array([*(root.item() for root in roots), 0.0])[self._factor_indices]
            return np.asarray(array * (diagonal if array.ndim == 1 else diagonal[:, None]))
        result = np.zeros(array.shape)
        for root, positions in zip(roots, self.layout.positions, strict=True):
            part = array.take(positions, axis=0)
            if root.size == 1:
                result[positions] = part * root.item()
            else:
                flat = part.reshape(len(root), -1)
                result[positions] = np.dot(root.T if transpose else root, flat).reshape(part.shape)
        return result

    def compute_cross_products(self, weights: RowWeights) -> PairArrays:
        """Return Z'WZ for the row `weights`."""
        arrays = []
        for pair in self.layout.pairs:
            first, second = self.factors[pair.first].values, self.factors[pair.second].values
            if first.shape[:2] == second.shape[:2] == (1, 1) and len(weights) == 1:
                terms = first[0, 0] * weights[0, 0] * second[0, 0]
                arrays.append(np.bincount(pair.codes, terms, pair.indices.size).reshape(1, 1, -1))
                continue
            array = np.zeros(pair.indices.shape)
            for (left, right), weight in weights.items():
                weighted = first[left] * weight
                if array.shape[2] == 1:  # two smooths
                    array[:, :, 0] += weighted @ second[right].T
                    continue
                for row, column in product(*map(range, array.shape[:2])):
                    terms = weighted[row] * second[right, column]
                    array[row, column] += np.bincount(pair.codes, terms, array.shape[2])
            arrays.append(array)
        return arrays

    def factor_precision(self, roots: Sequence[Floats], cross_products: PairArrays) -> BlockedCholesky:
        """Return the Cholesky factor of H."""
        products = [
            _transform_pair(roots[pair.first].T, array, roots[pair.second].T)
            for pair, array in zip(self.layout.pairs, cross_products, strict=True)
        ]
        return BlockedCholesky(self.layout, products)

    def differentiate_log_determinant(
        self, roots: Sequence[Floats], cross_products: PairArrays, inverse: PairArrays
    ) -> list[Floats]:
        """Return the gradient of log det H for each of `roots`, given the selected `inverse` of H."""
        gradients = [np.zeros(root.shape) for root in roots]
        for pair, array, selected in zip(self.layout.pairs, cross_products, inverse, strict=True):
            first, second = roots[pair.first], roots[pair.second]
            if first.size == second.size == 1:
                total = 2 * float(np.vdot(array, selected))
                gradients[pair.first] += total * second
                if pair.first != pair.second:
                    gradients[pair.second] += total * first
                continue
            scaled = second.T @ array
            gradients[pair.first] += 2 * scaled.reshape(len(first), -1) @ selected.reshape(len(first), -1).T
            if pair.first != pair.second:
                scaled = (first.T @ array.reshape(len(first), -1)).reshape(array.shape)
                gradients[pair.second] += 2 * (scaled @ selected.mT).sum(axis=0)
        return gradients

    def add_outer_products(self, gradients: Sequence[Floats], left: Floats, right: Floats) -> None:
        """Add to `gradients` the gradient of the sum of `left * (L @ right)` for each T."""
        for gradient, positions in zip(gradients, self.layout.positions, strict=True):
            shape = len(gradient), -1
            gradient += left.take(positions, 0).reshape(shape).dot(right.take(positions, 0).reshape(shape).T)

    def project_gradients(self, gradients: Sequence[Floats]) -> Floats:
        """Return the gradient for the covariance parameters, from the `gradients` for each T."""
        if not gradients:
            return np.empty(0)
        return np.asarray(self._stacked_basis @ np.concatenate(gradients, axis=None))

    @cached_property
    def _stacked_basis(self) -> Floats:
        return np.hstack([factor.basis.reshape(self.parameter_count, -1) for factor in self.factors])

    def compute_row_covariance(
        self, roots: Sequence[Floats], inverse: PairArrays, left: int, right: int
    ) -> Floats:
        """Return the diagonal of ZL inv(H) L'Z', with the Z of the predictors `left` and `right`."""
        total = np.zeros(self._row_count)
        for pair, selected in zip(self.layout.pairs, inverse, strict=True):
            first, second = self.factors[pair.first].values, self.factors[pair.second].values
            covariance = _transform_pair(roots[pair.first], selected, roots[pair.second])
            if pair.first == pair.second or left == right:
                orders, count = [(left, right)], 1 if pair.first == pair.second else 2
            else:
                orders, count = [(left, right), (right, left)], 1
            if covariance.shape[:2] == (1, 1) and left == right:
                total += (count * covariance.ravel())[pair.codes] * first[left, 0] * second[left, 0]
                continue
            if covariance.shape[2] == 1:  # two smooths
                for a, b in orders:
                    total += count * np.einsum("kn,kn->n", first[a], covariance[:, :, 0] @ second[b])
                continue
            for (a, b), (term, row) in product(orders, enumerate(covariance)):
                total += (
                    count * first[a, term] * np.einsum("kn,kn->n", row.take(pair.codes, axis=1), second[b])
                )
        return total

    def compute_directions(self, roots: Sequence[Floats], score: Floats) -> Floats:
        """Return the derivative of LL' for each covariance parameter, times the vector `score`."""
        directions = np.zeros((self.layout.size, self.parameter_count))
        for factor, root, positions in zip(self.factors, roots, self.layout.positions, strict=True):
            half = factor.basis @ root.T
            directions[positions] = ((half + half.mT) @ score[positions]).transpose(1, 2, 0)
        return directions

    def compute_root_curvature(self, roots: Sequence[Floats], gradients: Sequence[Floats]) -> Floats:
        """Return the part of a Hessian that is due to TT' being quadratic in the covariance parameters."""
        total = np.zeros((self.parameter_count, self.parameter_count))
        for factor, root, gradient in zip(self.factors, roots, gradients, strict=True):
            slope = gradient @ _compute_pseudoinverse(root)  # its diagonal blocks: twice the gradient for TT'
            scaled = (slope + slope.T) / 2 @ factor.basis
            total += factor.basis.reshape(len(total), -1) @ scaled.reshape(len(total), -1).T
        return total

    def get_diagonal_blocks(self, arrays: PairArrays) -> list[Floats]:
        """Return the diagonal blocks of `arrays`, as (terms, terms, levels) per factor."""
        return [
            each for pair, each in zip(self.layout.pairs, arrays, strict=True) if pair.first == pair.second
        ]


def _compute_pseudoinverse(matrix: Floats) -> Floats:
    """Return the pseudoinverse of `matrix`. NumPy's wrapper takes longer than a small decomposition."""
    if matrix.size == 1:
        return 1 / matrix if matrix.item() else matrix
    left, values, right, _ = lapack.dgesdd(matrix)
    is_nonzero = values > 1e-13 * values[0]
    return np.asarray((right[is_nonzero].T / values[is_nonzero]) @ left[:, is_nonzero].T)


def _transform_pair(left: Floats, array: Floats, right: Floats) -> Floats:
    """Return `left @ block @ right.T` for each block along the last axis of `array`."""
    if left.size == right.size == 1:
        return array * (left.item() * right.item())
    return right @ (left @ array.reshape(len(left), -1)).reshape(array.shape)
