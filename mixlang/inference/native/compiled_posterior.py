"""The compiled posterior: its density, the transform to the parameters, and initial points."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytensor.tensor as pt

from mixlang.backends.pytensor.log_density import build_log_likelihood
from mixlang.codegen import CompiledTransform, Kernel, compile_density, compile_density_and_transform
from mixlang.common.arrays import Floats
from mixlang.common.tensors import Tensor, make_constant, sum_tensors
from mixlang.inference.native.compressed_likelihood import CompressedLikelihood
from mixlang.inference.native.compression import compress_rows
from mixlang.inference.native.correlation_warp import find_correlation_parents
from mixlang.inference.native.initialization import draw_initial_point, is_valid_point, jitter_point
from mixlang.inference.native.level_rotation import rotate_level_rows
from mixlang.inference.native.level_warp import find_level_warps
from mixlang.inference.native.marginal_warp import warp_marginals
from mixlang.inference.native.mode_search import find_mode_candidates
from mixlang.inference.native.mode_search_starts import is_nonlinear_model
from mixlang.inference.native.modes import (
    Chart,
    LocalMode,
    LogBias,
    describe_local_modes,
    find_local_modes,
    search_scales,
)
from mixlang.inference.posterior import ModeSearch
from mixlang.inference.reparameterization.approximation import build_normal_approximation
from mixlang.inference.reparameterization.mode_finder import ModeFinder
from mixlang.inference.reparameterization.partition import build_unwhitened_partition, partition_parameters
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.inference.reparameterization.whitening import Whitening, build_whitening
from mixlang.ir.model import CheckedModel
from mixlang.ir.row_weights import find_imputed_parameters

MIN_WARPED_ROWS = 500  # of a model without group effects
MIN_ROWS_PER_COORDINATE = 4  # of a non-linear model
MAX_PROFILED_COORDINATES = 100


@dataclass(frozen=True, eq=False)
class CompiledPosterior:
    """The posterior in coordinates that suit one mode."""

    density: Kernel
    transform: CompiledTransform  # in the model's order
    draw_start: Callable[[np.random.Generator], Floats]
    compile_biased: Callable[[LogBias], Kernel]  # `density` plus a function of the parameters
    center: Floats | None = None  # None unless the coordinates are whitened
    # Returns the same posterior with nearly normal marginals, if it can; see `marginal_warp`.
    warp: Callable[[], CompiledPosterior | None] | None = None


@dataclass(frozen=True, eq=False)
class SamplingPlan:
    """A compiled posterior for each mode, and the description of the modes."""

    targets: Sequence[CompiledPosterior]  # one for each mode, in descending order of weight
    modes: ModeSearch

    def assign_chains(self, chain_count: int) -> list[int]:
        """Return the index of a target for each of `chain_count` chains, in proportion to the weights."""
        weights = np.array([mode.weight for mode in self.modes.modes] or [1.0])
        counts, indices = np.zeros(len(weights)), []
        for _ in range(chain_count):
            indices.append(int(np.argmax(weights / (2 * counts + 1))))
            counts[indices[-1]] += 1
        return indices


def compile_posterior(model: CheckedModel, optimize: bool) -> CompiledPosterior:
    """Return the posterior of `model`, whitened at its dominant mode if `optimize`."""
    return plan_sampling(model, optimize).targets[0]


def plan_sampling(model: CheckedModel, optimize: bool) -> SamplingPlan:
    """Compile the posterior of `model`. If `optimize`, search for its modes and whiten it at each."""
    space = UnconstrainedSpace(
        model, partition_parameters(model) if optimize else build_unwhitened_partition(model)
    )
    likelihood = build_total_log_likelihood(space, optimize)
    if optimize:
        try:
            with np.errstate(all="ignore"):
                plan = _plan_whitened_sampling(space, likelihood)
        except np.linalg.LinAlgError:  # Hessian that is not finite, as at the edge of a support
            plan = None
        if plan:
            return plan
    logp = likelihood + space.non_block_log_prior + space.block_log_prior
    density, transform = compile_density_and_transform(space.inputs, logp, build_reported_tensors(space))
    draw_start = partial(draw_initial_point, space, [density], central=False)
    target = CompiledPosterior(
        density, transform, draw_start, partial(_compile_biased, space, space.inputs, logp, {})
    )
    return SamplingPlan([target], ModeSearch())


def _compile_biased(
    space: UnconstrainedSpace,
    inputs: Sequence[Tensor],
    logp: Tensor,
    givens: Mapping[Tensor, Tensor],
    bias: LogBias,
) -> Kernel:
    return compile_density(inputs, logp + bias(space), givens)


@dataclass(frozen=True, eq=False)
class InitialValues:
    """Starting points for another sampler, as values of the parameters."""

    values: tuple[dict[str, Floats], ...]  # for each chain, dispersed around its mode
    mode_indices: tuple[int, ...]  # for each chain
    mode_values: dict[str, Floats]  # at the dominant mode
    modes: ModeSearch


def find_initial_values(model: CheckedModel, chain_count: int, seed: int = 0) -> InitialValues:
    """Return starts for `chain_count` chains in the modes of `model`, dispersed by `seed`."""
    plan, rng = plan_sampling(model, optimize=True), np.random.default_rng(seed)
    indices, dominant = plan.assign_chains(chain_count), plan.targets[0]

    def get_values(target: CompiledPosterior, point: Floats) -> dict[str, Floats]:
        return dict(zip(model.parameters, target.transform(point), strict=True))

    values = tuple(get_values(plan.targets[k], plan.targets[k].draw_start(rng)) for k in indices)
    center = values[0] if dominant.center is None else get_values(dominant, dominant.center)
    return InitialValues(values, tuple(indices), center, plan.modes)


def build_total_log_likelihood(space: UnconstrainedSpace, optimize: bool) -> Tensor:
    """Build the log-likelihood summed over all rows in `space`, with compressed rows if `optimize`."""
    axis_data, parts = space.model.design.rows, []
    for likelihood in space.model.likelihoods:
        for rows in (
            rotate_level_rows(likelihood, axis_data, space.build_component_bases())
            or compress_rows(likelihood, axis_data)
            if optimize
            else [CompressedLikelihood(likelihood, axis_data)]
        ):
            pointwise = build_log_likelihood(rows.likelihood, rows.axis_data, space)
            parts.append((pointwise if rows.counts is None else pointwise * make_constant(rows.counts)).sum())
    return sum_tensors(parts)


def build_reported_tensors(space: UnconstrainedSpace) -> list[Tensor]:
    """Return the parameters of `space` as reported: a correlation matrix instead of its factor."""

    def build_correlation(factor: Tensor, size: int) -> Tensor:
        return pt.switch(np.eye(size, dtype=bool), make_constant(1.0), factor @ factor.T)

    return [
        build_correlation(space[name], space.model.get_shape(name)[0])
        if parameter.kind == "correlation"
        else space[name]
        for name, parameter in space.model.parameters.items()
    ]


def build_whitened_log_density(space: UnconstrainedSpace, likelihood: Tensor, whitening: Whitening) -> Tensor:
    """Build the log posterior in the coordinates of `whitening`, from `likelihood` in `space`."""
    return likelihood + space.non_block_log_prior + space.block_log_prior + whitening.log_jacobian


def _plan_whitened_sampling(space: UnconstrainedSpace, likelihood: Tensor) -> SamplingPlan | None:
    candidates = find_mode_candidates(space, likelihood)
    charts = list(_compile_charts(space, likelihood, candidates.mode_finders))
    points = [(chart, maximum.point) for chart in charts for maximum in search_scales(chart, space)]
    if not points:
        return None
    modes = find_local_modes(points, space.first_searched_index) if points[1:] else []
    search = ModeSearch(*describe_local_modes(space.model, modes)) if modes[1:] else ModeSearch()
    chart, center = (modes[0].chart, modes[0].maximum.point) if modes else points[0]
    target = _create_target(chart, center)
    if (marginal := candidates.dispersion_modes).modes and sum(each.is_relevant for each in search.modes) < 2:
        # Such a mode may have no maximum to whiten at, so the diagnostics judge whether the chains reach it.
        return SamplingPlan([target] * len(marginal.modes), replace(marginal, conflicts=candidates.conflicts))
    if search.modes:
        targets = [_create_target(mode.chart, mode.maximum.point, mode) for mode in modes]
        return SamplingPlan(targets, replace(search, conflicts=candidates.conflicts))
    if _is_warpable(space) and chart.density.is_native and chart.parameters.is_native:
        target = replace(target, warp=partial(_warp_target, space, target, center))
    return SamplingPlan([target], ModeSearch(conflicts=candidates.conflicts))


def _is_warpable(space: UnconstrainedSpace) -> bool:
    """Return whether the posterior in `space` is likely to be nearly normal, and costly enough to gain."""
    row_count = len(space.model.table)
    if space.partition.unsearched or not (space.blocks or row_count >= MIN_WARPED_ROWS):
        return False
    if row_count >= max(MIN_WARPED_ROWS, MIN_ROWS_PER_COORDINATE * space.size):
        return True
    # Given the other parameters, these are as normal as any group effect.
    latent = find_imputed_parameters(space.model).union(
        *(function.coefficients for function in space.model.functions if function.role == "gp"),
        *(prior.names for prior in space.model.priors if prior.dependence),
    )
    return not is_nonlinear_model(space.model, latent)


def _warp_target(
    space: UnconstrainedSpace, target: CompiledPosterior, center: Floats
) -> CompiledPosterior | None:
    profiled_indices: list[int] = []
    correlation_indices: list[int] = []
    for name in (*space.partition.unwhitened, *space.partition.dispersions):
        is_correlation = space.model.parameters[name].kind == "correlation"
        indices = range(space.slices[name].start, space.slices[name].stop)
        (correlation_indices if is_correlation else profiled_indices).extend(indices)
    if len(profiled_indices) > MAX_PROFILED_COORDINATES:
        return None
    pairs = zip(space.partition.blocks, space.block_slices, strict=True)
    blocks = [np.arange(part.start, part.stop).reshape(block.shape[::-1]) for block, part in pairs]
    kernels = warp_marginals(
        target.density,
        target.transform,
        center,
        profiled_indices,
        correlation_indices,
        find_correlation_parents(space),
        find_level_warps(target.density, center, blocks) if is_nonlinear_model(space.model) else (),
    )
    if kernels is None:
        return None
    draw_start = partial(jitter_point, np.zeros(space.size), kernels[0])
    return replace(target, density=kernels[0], transform=kernels[1], draw_start=draw_start, warp=None)


def _compile_charts(
    space: UnconstrainedSpace, likelihood: Tensor, finders: Sequence[ModeFinder]
) -> Iterator[Chart]:
    for finder in finders:
        try:
            approximation = build_normal_approximation(finder)
        except np.linalg.LinAlgError:
            continue
        whitening = build_whitening(space, approximation)
        inputs, givens = [whitening.point], whitening.givens
        logp = build_whitened_log_density(space, likelihood, whitening)
        density, transform = compile_density_and_transform(
            inputs, logp, build_reported_tensors(space), givens
        )
        if is_valid_point([density], np.zeros(space.size)):
            compile_biased = partial(_compile_biased, space, inputs, logp, givens)
            yield Chart(density, transform, compile_biased, approximation.dispersion_basis, finder.step)


def _create_target(chart: Chart, center: Floats, mode: LocalMode | None = None) -> CompiledPosterior:
    """Return `chart` with initial points around `center` or, to stay in its basin, drawn from `mode`."""

    def draw_start(rng: np.random.Generator) -> Floats:
        if mode and is_valid_point([chart.density], point := mode.draw_point(rng)):
            return point
        return jitter_point(center, chart.density, rng)

    return CompiledPosterior(chart.density, chart.parameters, draw_start, chart.compile_biased, center)
