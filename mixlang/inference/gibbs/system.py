"""The cross-products of a linear mixed model, which are all that the sampler reads of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mixlang.common.arrays import Floats, Ints
from mixlang.inference.gibbs.priors import ConstantPrior, get_constant_prior
from mixlang.inference.gibbs.structure import (
    CovarianceTerms,
    GroupingFactor,
    LinearMixedModel,
    require_property,
)

MAX_DENSE_COUNT = 48  # coefficients that always stay in the dense block
MAX_DENSE_FLOPS = 400_000  # in a sweep, beyond which further coefficients are diagonalized
MAX_CONDITION_NUMBER = 1e9  # of a Gram matrix scaled to a unit diagonal

type Sparse = sparse.csr_array[np.float64, tuple[int, int]]


@dataclass(frozen=True, eq=False)
class FactorSystem:
    """The effects `part` of a grouping factor or, without `covariances`, the diagonalized coefficients."""

    part: slice  # of the effects, in C order of (terms, levels)
    gram: Floats  # (terms, terms, levels)
    covariances: tuple[CovarianceTerms, ...]

    @property
    def size(self) -> int:
        return int(self.part.stop - self.part.start)

    @property
    def term_slices(self) -> list[slice]:
        """The terms of each covariance."""
        stops = np.cumsum([len(covariance.sds) for covariance in self.covariances]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]


@dataclass(frozen=True, eq=False)
class Diagonalization:
    """The coefficients `indices` as `means + basis @ v`: v is standard normal, with orthogonal columns."""

    indices: Ints
    means: Floats
    basis: Floats


@dataclass(frozen=True, eq=False)
class MixedSystem:
    """The cross-products of the dense columns X, the effects' columns Z and the outcome y.

    The dense coefficients are measured from `offsets`, their least-squares estimates, and y is the residual.
    """

    model: LinearMixedModel
    priors: dict[str, ConstantPrior]
    dense_indices: Ints  # in `model.coefficients`
    offsets: Floats
    diagonalization: Diagonalization | None
    factors: tuple[FactorSystem, ...]
    xx: Floats
    zx: Floats
    zz: Sparse
    xy: Floats
    zy: Floats
    yy: float
    z: Sparse | None  # None if the effects include diagonalized coefficients

    @property
    def row_count(self) -> int:
        return len(self.model.outcome)

    @cached_property
    def coefficient_priors(self) -> list[ConstantPrior]:
        """The prior of each of `model.coefficients`."""
        return [self.priors[ref.name] for ref in self.model.coefficients]

    def compute_residual_sum(self, coefficients: Floats) -> float:
        """Return the residual sum of squares at `coefficients`: the dense ones, then the effects."""
        dense, effects = np.split(coefficients, [len(self.xx)])
        total = self.yy + dense @ (self.xx @ dense - 2 * self.xy)
        return float(total + effects @ (self.zz @ effects + 2 * (self.zx @ dense - self.zy)))


def build_system(model: LinearMixedModel) -> MixedSystem:
    """Return the cross-products of `model`. Ill-conditioned ones raise an `UnsuitableModelError`."""
    priors = {name: get_constant_prior(distribution) for name, distribution in model.priors.items()}
    coefficient_priors = [priors[ref.name] for ref in model.coefficients]
    x, z = model.columns, _build_effect_columns(model.factors, len(model.outcome))
    xx, zx, zz = x @ x.T, z.T @ x.T, (z.T @ z).tocsr()
    is_dense = _select_dense_coefficients(model, coefficient_priors, z.shape[1])
    dense, bulk = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    dense_gram = xx[np.ix_(dense, dense)]
    validate_conditioning(dense_gram)
    surrogates = np.array([prior.normal_surrogate for prior in coefficient_priors]).reshape(-1, 2)
    offsets = surrogates[:, 0] * ~is_dense
    offsets[dense] = np.linalg.solve(dense_gram, x[dense] @ (model.outcome - offsets @ x))
    y = model.outcome - offsets @ x
    xy, zy, factors, start = x @ y, z.T @ y, [], 0
    for factor in model.factors:
        part = slice(start, start := start + len(factor.columns) * factor.level_count)
        factors.append(FactorSystem(part, _extract_level_grams(zz[part, part], factor), factor.covariances))
    diagonalization, dense_zx = None, zx[:, dense]
    if len(bulk):
        sds = surrogates[bulk, 1] ** -0.5
        values, vectors = np.linalg.eigh(xx[np.ix_(bulk, bulk)] * sds * sds[:, None])
        require_property(
            np.ptp(np.log10(np.diag(xx)[bulk] * sds**2)) < 6, "priors of similar weight on many columns"
        )
        values, basis = values.clip(0), vectors * sds[:, None]
        diagonalization, cross = (
            Diagonalization(bulk, offsets[bulk], basis),
            sparse.csr_array(zx[:, bulk] @ basis),
        )
        zz = sparse.block_array([[zz, cross], [cross.T, sparse.diags_array(values)]], format="csr")
        dense_zx, zy = np.vstack([dense_zx, basis.T @ xx[np.ix_(bulk, dense)]]), np.r_[zy, xy[bulk] @ basis]
        factors.append(FactorSystem(slice(start, start + len(bulk)), values[None, None], ()))
    return MixedSystem(
        *(model, priors, dense, offsets[dense], diagonalization, tuple(factors)),
        *(dense_gram, dense_zx, zz, xy[dense], zy, float(y @ y)),
        None if diagonalization else z,
    )


def validate_conditioning(gram: Floats) -> None:
    """Raise an `UnsuitableModelError` if the columns with the cross-products `gram` are nearly collinear."""
    require_property(
        compute_least_eigenvalue(gram) > 1 / MAX_CONDITION_NUMBER, "columns that are not collinear"
    )


def compute_least_eigenvalue(gram: Floats) -> float:
    """Return the least eigenvalue of `gram` scaled to a unit diagonal, or 0 if it cannot be scaled."""
    norms = np.sqrt(gram.diagonal())
    if not (np.isfinite(gram).all() and norms.all()):
        return 0.0
    return float(np.linalg.eigvalsh(gram / norms / norms[:, None]).min(initial=1.0))


def _build_effect_columns(factors: Sequence[GroupingFactor], row_count: int) -> Sparse:
    terms = [(factor, column) for factor in factors for column in factor.columns]
    starts = np.cumsum([0, *(factor.level_count for factor, _ in terms)])
    indices, values = np.empty((row_count, len(terms)), np.int64), np.empty((row_count, len(terms)))
    for index, (factor, column) in enumerate(terms):
        indices[:, index], values[:, index] = starts[index] + factor.codes, column
    arrays = values.ravel(), indices.ravel(), np.arange(row_count + 1) * len(terms)
    matrix: Sparse = sparse.csr_array(arrays, shape=(row_count, int(starts[-1])))
    matrix.eliminate_zeros()
    return matrix


def _extract_level_grams(gram: Sparse, factor: GroupingFactor) -> Floats:
    entries, result = gram.tocoo(), np.zeros((len(factor.columns), len(factor.columns), factor.level_count))
    terms, levels = np.divmod(entries.row, factor.level_count)
    result[terms, entries.col // factor.level_count, levels] = entries.data
    return result


def _select_dense_coefficients(
    model: LinearMixedModel, priors: Sequence[ConstantPrior], effect_count: int
) -> np.ndarray[tuple[int], np.dtype[np.bool]]:
    """Return whether each coefficient is in the dense block. The others have proper normal priors."""

    def is_cheap(count: int) -> bool:
        return count <= MAX_DENSE_COUNT or count**2 * (count / 6 + effect_count / 2) <= MAX_DENSE_FLOPS

    if is_cheap(len(priors)):
        return np.ones(len(priors), bool)
    varying = {column.tobytes() for factor in model.factors for column in factor.columns}
    is_dense = np.array(
        [
            not prior.distribution.is_normal or index in model.shifts or column.tobytes() in varying
            for index, (prior, column) in enumerate(zip(priors, model.columns, strict=True))
        ]
    )
    require_property(is_cheap(int(is_dense.sum())), "normal priors on most of many coefficients")
    return is_dense
