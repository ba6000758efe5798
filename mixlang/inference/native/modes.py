"""The modes of a whitened density, their weights by Laplace's method, and their description."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixlang.codegen import CompiledTransform, Kernel
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor
from mixlang.inference.posterior import Mode, ParameterElement
from mixlang.inference.reparameterization.hessian import (
    compute_hessian_vector_product,
    compute_whitened_basis,
)
from mixlang.inference.reparameterization.optimizer import (
    Maximum,
    Subspace,
    maximize_density,
    maximize_in_subspace,
    select_distinct,
)
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.model import CheckedModel

SCALE_OFFSET = 4.0  # in log units, between the starts of the search over the scales
MAX_SEARCHED_SCALES = 6  # that each get a start of their own
MAX_SCALE_COORDINATES = 6000
MAX_STATIONARY_GRADIENT = 100.0
MODE_RADIUS = 4.0  # in sds
MIN_SEPARATION = 2.0  # in sds; the sampler moves freely between closer modes
MAX_DENSE_SIZE = 500  # coordinates with a full Hessian; the others are taken to be independent
MAX_MEASURED_SIZE = 24  # directions whose widths are measured, not taken from the Hessian
MIN_RELEVANT_WEIGHT = 0.01
MIN_RELEVANT_VARIANCE = 0.05  # that a mode adds to an element, as a fraction of its variance without it
NEGLIGIBLE_WEIGHT = 1e-4  # independent draws would mostly miss such a mode too
MAX_DESCRIBED_ELEMENTS = 4

type LogBias = Callable[[Mapping[str, Tensor]], Tensor]


@dataclass(frozen=True, eq=False)
class Chart:
    """A whitened density, and the map from its coordinates to the parameters in the model's order."""

    density: Kernel
    parameters: CompiledTransform
    compile_biased: Callable[[LogBias], Kernel]
    dispersion_basis: Floats
    hessian_step: float


@dataclass(frozen=True, eq=False)
class LocalMode:
    """A local maximum of a chart's density over all coordinates from `first_index` on."""

    chart: Chart
    maximum: Maximum
    first_index: int

    @cached_property
    def _dense_part(self) -> slice:
        return slice(self.first_index, min(self.chart.density.size, self.first_index + MAX_DENSE_SIZE))

    @cached_property
    def _basis(self) -> Floats:
        part, density = self._dense_part, self.chart.density
        basis = compute_whitened_basis(
            density, self.maximum.point, part, np.eye(part.stop - part.start), self.chart.hessian_step
        )
        # The basis is triangular, so its first columns are those of the scales and the coefficients.
        directions = np.pad(basis.T[:MAX_MEASURED_SIZE], ((0, 0), (part.start, density.size - part.stop)))
        basis[:, :MAX_MEASURED_SIZE] *= [
            (self._measure_width(direction) + self._measure_width(-direction)) / 4 for direction in directions
        ]
        return basis

    def _measure_width(self, direction: Floats) -> float:
        """Return the distance along `direction` at which the log density has fallen by 2, or stops falling.

        That is 2 for a normal mode. Unlike the Hessian it is also right for a kink or a plateau.
        """
        point, maximum, length, previous = self.maximum.point, self.maximum.log_density, 2.0, 0.0

        def get_drop(length: float) -> float:
            return float(
                np.nan_to_num(maximum - self.chart.density(point + length * direction)[0], nan=np.inf)
            )

        while length > 1e-9 and not 0 <= get_drop(length) < 0.5:
            length /= 4
        while length < 1e9 and previous <= (drop := get_drop(length * 1.2)) < 2:
            length, previous = length * 1.2, drop
        return length * 1.1

    @cached_property
    def _remaining_sd(self) -> float:
        direction = np.random.default_rng(0).choice(np.array([-1.0, 1.0]), self.chart.density.size)
        direction[: self._dense_part.stop] = 0.0
        if not (count := np.count_nonzero(direction)):
            return 1.0
        product = (
            compute_hessian_vector_product(
                self.chart.density, self.maximum.point, direction, self.chart.hessian_step
            )
            @ direction
        )
        return float(np.abs(product / count) ** -0.5)

    @cached_property
    def log_evidence(self) -> float:
        remaining_count = self.chart.density.size - self._dense_part.stop
        log_volume = np.linalg.slogdet(self._basis).logabsdet + remaining_count * np.log(self._remaining_sd)
        return float(self.maximum.log_density + log_volume)

    def draw_point(self, rng: np.random.Generator) -> Floats:
        """Return a draw from the normal approximation at this mode."""
        part, noise = self._dense_part, rng.normal(size=self.chart.density.size)
        noise[: part.start] = 0.0
        noise[part] = self._basis @ noise[part]
        noise[part.stop :] *= self._remaining_sd
        return self.maximum.point + noise

    @cached_property
    def quantiles(self) -> Floats:
        """The 16, 50 and 84% points of every element of every parameter, as elements by points."""
        transform, rng = self.chart.parameters, np.random.default_rng(0)
        points = [self.draw_point(rng) for _ in range(np.clip(10**7 // transform.out_size, 4, 100))]
        points += [2 * self.maximum.point - point for point in points]
        values = [np.concatenate([x.ravel() for x in transform(point)]) for point in points]
        return np.asarray(np.nanquantile(values, [0.16, 0.5, 0.84], axis=0).T)

    @property
    def sds(self) -> Floats:
        return np.asarray(np.maximum((self.quantiles[:, 2] - self.quantiles[:, 0]) / 2, 1e-150))


def search_scales(chart: Chart, space: UnconstrainedSpace) -> list[Maximum]:
    """Return the maxima over the group sds and the dispersions, with the whitened effects at 0.

    The whitening makes that nearly their marginal posterior. It has several modes if a residual sd, a
    group sd and a population effect can each explain the same variation.
    """
    origin, part = np.zeros(space.size), slice(space.first_searched_index, space.dispersion_slice.stop)
    if not space.blocks or not 0 < part.stop - part.start <= MAX_SCALE_COORDINATES:
        return [Maximum(origin, chart.density(origin)[0])]
    is_searched = np.ones(space.size, bool)
    for name, indices in space.slices.items():
        is_searched[indices] = space.model.parameters[name].kind != "correlation"
    basis = np.eye(part.stop - part.start)[:, is_searched[part]]
    maxima = [
        maximize_in_subspace(chart.density, Subspace(start, part, basis), 50)
        for start in _generate_scale_starts(chart, space)
    ]
    return select_distinct(chart.density, maxima)


def _generate_scale_starts(chart: Chart, space: UnconstrainedSpace) -> Iterator[Floats]:
    scales = [
        part.start
        for name, part in space.slices.items()
        if space.first_searched_index <= part.start < space.unwhitened_slice.stop
        and not space.model.get_shape(name)
    ]
    offsets = np.zeros((2, space.size))
    offsets[0, scales] = SCALE_OFFSET
    offsets[1, space.dispersion_slice] = np.linalg.inv(chart.dispersion_basis).sum(axis=1) * SCALE_OFFSET
    group, residual = offsets
    yield from (0 * group, group, -group)
    if residual.any():
        yield from (residual - group, group - residual / 2)
    for index in scales[:MAX_SEARCHED_SCALES] if scales[1:] else ():
        start = -group / 2
        start[index] = SCALE_OFFSET
        yield start


def find_local_modes(starts: Sequence[tuple[Chart, Floats]], first_index: int) -> list[LocalMode]:
    """Return the distinct modes that `starts` lead to, the most probable first."""
    log_densities = [chart.density(point)[0] for chart, point in starts]
    # A whitening that was built at another mode can be off by about a unit of log density in each coordinate.
    limit = max(log_densities) - 50 - 2 * starts[0][0].density.size
    modes: list[LocalMode] = []
    for (chart, point), log_density in zip(starts, log_densities, strict=True):
        if log_density >= limit:  # they are equal if rounding absorbs the difference
            mode = _maximize_from(chart, point, first_index, modes)
            modes += [mode] if not modes or np.isfinite(mode.maximum.log_density) else []
    # Rounding can stop the optimiser on a steep slope at an extreme scale. That is no mode.
    limit = max(mode.maximum.log_density for mode in modes) - 50
    modes = [mode for mode in modes if mode.maximum.log_density > limit or _is_stationary(mode)]
    if not modes[1:]:
        return modes
    distinct: list[LocalMode] = []
    # Of the charts that contain one mode, that whose origin is nearest whitens it best.
    for mode in sorted(modes, key=_measure_displacement):
        if any(_is_distorted_copy(mode, other) for other in distinct) or not _has_evidence(mode):
            continue
        if all(_compute_separations(mode, other).max() > MIN_SEPARATION for other in distinct):
            distinct.append(mode)
    return sorted(distinct, key=lambda mode: -mode.log_evidence)


def _measure_displacement(mode: LocalMode) -> float:
    return float(np.abs(mode.maximum.point).mean())


def _is_stationary(mode: LocalMode) -> bool:
    gradient = mode.chart.density(mode.maximum.point)[1][mode.first_index :]
    return bool(np.abs(gradient).max(initial=0.0) < MAX_STATIONARY_GRADIENT)


def _is_distorted_copy(mode: LocalMode, other: LocalMode) -> bool:
    """Return whether `mode` lies within `other`, and too far from its chart's origin for a true width."""
    point = mode.maximum.point
    values = np.concatenate([value.ravel() for value in mode.chart.parameters(point)])
    is_inside = np.abs(values - other.quantiles[:, 1]) <= MODE_RADIUS * other.sds
    is_displaced = len(point) > MAX_DENSE_SIZE // 10 and np.median(np.abs(point)) > 0.25
    is_distorted = mode.chart is other.chart or is_displaced or np.abs(point).max() > MODE_RADIUS
    return bool(is_inside.all() and is_distorted)


def _maximize_from(chart: Chart, start: Floats, first_index: int, known: Sequence[LocalMode]) -> LocalMode:
    """Maximise `chart` from `start`. The log density is -inf if that leads into the best of `known`."""

    def is_known(point: Floats) -> bool:
        # A chart from another mode is ill-conditioned there, so converging would take many iterations.
        best = max(known, key=lambda mode: mode.maximum.log_density)
        current = LocalMode(chart, Maximum(point, chart.density(point)[0]), first_index)
        is_worse = current.maximum.log_density < best.maximum.log_density
        is_worse = is_worse and _measure_displacement(current) > _measure_displacement(best)
        return is_worse and _has_evidence(best) and _is_distorted_copy(current, best)

    def evaluate_free(point: Floats) -> tuple[float, Floats]:
        value, gradient = chart.density(point)
        gradient[:first_index] = 0.0
        return value, gradient

    return LocalMode(
        chart, maximize_density(evaluate_free, start, 1000, is_known if known else None), first_index
    )


def _has_evidence(mode: LocalMode) -> bool:
    try:
        return bool(np.isfinite(mode.maximum.log_density) and np.isfinite(mode.log_evidence))
    except np.linalg.LinAlgError:
        return False


def _compute_separations(mode: LocalMode, other: LocalMode) -> Floats:
    """Return, for each element, the distance between the modes in sds plus the log ratio of their sds."""
    distances = np.abs(mode.quantiles[:, 1] - other.quantiles[:, 1]) / np.maximum(mode.sds, other.sds)
    return np.asarray(np.nan_to_num(distances + np.abs(np.log(mode.sds / other.sds))))


def describe_local_modes(
    model: CheckedModel, modes: Sequence[LocalMode]
) -> tuple[tuple[ParameterElement, ...], tuple[Mode, ...]]:
    """Return the elements of `model` that best separate `modes`, and each mode as a mode in those."""
    dominant = modes[0]
    weights = np.exp([mode.log_evidence - dominant.log_evidence for mode in modes])
    weights /= weights.sum()
    ends = np.cumsum([np.prod(model.get_shape(name), dtype=int) for name in model.parameters])
    starts, names = np.r_[0, ends[:-1]], list(model.parameters)
    preference = np.repeat([1.0 if model.get_shape(name) else 3.0 for name in names], ends - starts)
    ranked = [np.argsort(-preference * _compute_separations(mode, dominant))[:2] for mode in modes[1:]]
    indices = list(dict.fromkeys(np.transpose(ranked).ravel().tolist()))[:MAX_DESCRIBED_ELEMENTS]
    parameter_indices = np.searchsorted(ends, indices, side="right")
    elements = tuple(
        ParameterElement(names[k], int(index - starts[k]))
        for index, k in zip(indices, parameter_indices, strict=True)
    )
    descriptions = tuple(
        Mode(
            float(weight),
            _is_relevant(mode, dominant, weight),
            tuple(map(tuple, mode.quantiles[indices].tolist())),
        )
        for mode, weight in zip(modes, weights, strict=True)
    )
    return elements, descriptions


def _is_relevant(mode: LocalMode, dominant: LocalMode, weight: float) -> bool:
    variances = ((mode.quantiles[:, 1] - dominant.quantiles[:, 1]) ** 2 + mode.sds**2) / dominant.sds**2
    changes_variance = weight * np.nanmax(variances) > MIN_RELEVANT_VARIANCE
    return bool(weight > MIN_RELEVANT_WEIGHT or (weight > NEGLIGIBLE_WEIGHT and changes_variance))
