"""Validates the matrix of a prior, and matches its labels to the levels of a dimension."""

from collections.abc import Iterable, Mapping

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError, Span
from mixlang.common.labelled_matrix import LabelledMatrix
from mixlang.common.messages import find_closest_name
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.resolve.level_covariance import MatrixReference
from mixlang.data.levels import find_level_indices
from mixlang.ir.expressions import find_refs, is_scalar
from mixlang.ir.level_covariance import LevelCovariance, get_normal_means
from mixlang.ir.model import Prior

ICAR_MEAN_SD = 0.001  # the soft sum-to-zero constraint: the sd of the effects' mean, as in brms
MIN_RELATIVE_PIVOT = 1e-12  # a smaller conditional variance is rounding error


class LevelCovarianceBuilder:
    """Builds one `LevelCovariance` for each matrix and dimension."""

    def __init__(self, matrices: Mapping[str, LabelledMatrix], dimensions: DimensionResolver) -> None:
        self._matrices, self._dimensions = matrices, dimensions
        self._cache: dict[tuple[str, str, str], LevelCovariance] = {}

    def build_covariance(
        self, reference: MatrixReference | None, dimension: str | None
    ) -> LevelCovariance | None:
        """Return the covariance that `reference` gives to the levels of `dimension`, if there is one."""
        if reference is None or dimension is None:
            return None
        if (key := (reference.name, reference.kind, dimension)) not in self._cache:
            self._cache[key] = self._match_levels(reference, dimension)
        return self._cache[key]

    def _match_levels(self, reference: MatrixReference, dimension: str) -> LevelCovariance:
        name, span = reference.name, reference.span
        if (matrix := self._matrices.get(name)) is None:
            fix = f'write matrix {name} "file.csv", or pass data2={{"{name}": ...}}'
            raise MixlangError(f"The matrix `{name}` has no values.", span, fix)
        labels = self._dimensions.get_labels(dimension)
        indices = find_level_indices(labels, matrix.labels)
        if (indices < 0).any():
            label = labels[int(indices.argmin())]
            closest_label = find_closest_name(label, set(matrix.labels) - set(labels))
            fix = f'is it "{closest_label}"?' if closest_label else "add its row and column"
            message = f'The matrix `{name}` lacks the level "{label}" of `{dimension}`.'
            raise MixlangError(message, span, fix)
        if reference.kind == "adjacency":
            covariance = invert_laplacian(name, matrix, span) + ICAR_MEAN_SD**2
            matrix = LabelledMatrix(matrix.labels, covariance)
        _factorize_covariance(name, matrix, span)
        fitted = LabelledMatrix(labels, matrix.values[np.ix_(indices, indices)])
        factor = _factorize_covariance(name, fitted, span)
        return LevelCovariance(name, reference.kind, matrix, indices, factor)


def _factorize_covariance(name: str, matrix: LabelledMatrix, span: Span | None) -> Floats:
    """Return the lower Cholesky factor of `matrix`, or raise an error that names the first failing row."""
    from scipy.linalg.lapack import dpotrf  # slow to import

    factor, failing_order = dpotrf(matrix.values, lower=True)
    variances = np.diagonal(matrix.values)
    is_singular = np.diagonal(factor) ** 2 <= MIN_RELATIVE_PIVOT * variances
    if not (failing_order or is_singular.any()):
        return np.ascontiguousarray(factor)
    row = int(failing_order - 1 if failing_order else is_singular.argmax())
    cause = matrix.format_entry(name, row, row)
    if variances[row] > 0:
        column = int((matrix.values[row, :row] ** 2 / variances[:row]).argmax())
        cause = (
            f'the row "{matrix.labels[row]}" has no variance left given the rows before it; its strongest '
            f'correlation is with "{matrix.labels[column]}", where {matrix.format_entry(name, row, column)}'
        )
    fix = "pass a covariance or correlation matrix, not distances or a precision; merge identical levels"
    raise MixlangError(f"The matrix `{name}` is not positive definite: {cause}.", span, fix)


def invert_laplacian(name: str, adjacency: LabelledMatrix, span: Span | None) -> Floats:
    """Return the pseudo-inverse of the graph Laplacian of `adjacency`, the matrix called `name`."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    values, size = adjacency.values, len(adjacency.labels)
    if (is_invalid := (values != 0) & ((values != 1) | np.eye(size, dtype=bool))).any():
        row, column = map(int, np.argwhere(is_invalid)[0])
        raise MixlangError(
            f"`{name}` is not an adjacency matrix: {adjacency.format_entry(name, row, column)}.",
            span,
            "put 1 for each pair of neighbours, and 0 elsewhere and on the diagonal",
        )
    component_count, components = connected_components(values, directed=False)
    if component_count > 1 or size < 2:
        first, second = (adjacency.labels[index] for index in (0, int(components.argmax())))
        raise MixlangError(
            f'The graph `{name}` is not connected: no path leads from "{first}" to '
            f"{f'"{second}"' if size > 1 else 'another level'}, so its ICAR prior would be improper.",
            span,
            "make each island a neighbour of its nearest area",
        )
    return np.asarray(np.linalg.inv(np.diag(values.sum(axis=1)) - values + 1 / size) - 1 / size)


def validate_correlated_priors(priors: Iterable[Prior]) -> None:
    """Raise if one of `priors` has a covariance between levels and arguments that cannot have one."""
    for prior in priors:
        if prior.covariance is None:
            continue
        subject = f"`{prior.names[0]}` has the matrix `{prior.covariance.name}` in its prior"
        entries = prior.distribution.marginals or (prior.distribution,)
        if not all(entry.is_normal for entry in entries):
            raise MixlangError(f"{subject}, so it cannot be a scale.", prior.span, "use its exp as the scale")
        if not all(entry.scale is not None and is_scalar(entry.scale) for entry in entries):
            raise MixlangError(f"{subject}, so its sd must be one number.", prior.span, "remove the index")
        if any(isinstance(ref.index, str) for ref in find_refs(*get_normal_means(prior.distribution))):
            fix = "give it the mean 0, and add the other vector to the predictor"
            raise MixlangError(f"{subject}, so its mean cannot hold another vector.", prior.span, fix)
