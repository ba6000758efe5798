"""One chain: its state vector, and the compiled routine that advances it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixlang.codegen.routines import compile_routine
from mixlang.common.arrays import Floats
from mixlang.inference.gibbs.blocks import BlockArrays
from mixlang.inference.gibbs.routines.records import (
    LOG_DENSITY,
    RESIDUAL_SUM,
    SHIFT,
    SIGMA,
    Block,
    Chain,
    Correction,
    Covariance,
    Factor,
    Nesting,
    Partner,
    Population,
    ScalarPrior,
)
from mixlang.inference.gibbs.routines.sweeps import advance_chain
from mixlang.inference.gibbs.shift import build_outcome_shift, estimate_shift_cost
from mixlang.inference.gibbs.structure import CovarianceTerms, require_property
from mixlang.inference.gibbs.system import FactorSystem, MixedSystem

BATCH_NANOSECONDS = 4e7  # between two checks for an interrupt
MAX_BATCH_VALUES = 1 << 19
MAX_BATCH_SIZE = 256
MAX_SIGNAL_RATIO = 1e11  # of the total sum of squares to sigma squared; rounding is 1e-16 of the former
MAX_RESIDUAL_DRIFT = 0.01  # in units of sigma squared, where the posterior sd is the root of twice the rows


@dataclass(frozen=True, eq=False)
class StateLayout:
    """The parts of a state vector: dense coefficients, effects, scalars and the covariances' roots."""

    system: MixedSystem

    @property
    def coefficient_count(self) -> int:
        return len(self.system.xx) + len(self.system.zy)

    @cached_property
    def root_slices(self) -> dict[CovarianceTerms, slice]:
        slices, start = {}, self.coefficient_count + LOG_DENSITY + 1
        for covariance in (covariance for factor in self.system.factors for covariance in factor.covariances):
            slices[covariance] = slice(start, start := start + len(covariance.sds) ** 2)
        return slices

    @property
    def size(self) -> int:
        return max(
            [self.coefficient_count + LOG_DENSITY + 1, *(part.stop for part in self.root_slices.values())]
        )

    def get_effects(self, states: Floats, factor: FactorSystem) -> Floats:
        """Return a view of the effects of `factor` in `states`, whose first axis becomes (terms, levels)."""
        return states[len(self.system.xx) :][factor.part].reshape(*factor.gram.shape[1:], *states.shape[1:])

    def get_root(self, states: Floats, covariance: CovarianceTerms) -> Floats:
        """Return a view of the root of `covariance` in `states`, whose first axis becomes (terms, terms)."""
        size = len(covariance.sds)
        return states[self.root_slices[covariance]].reshape(size, size, *states.shape[1:])

    def get_scales(self, states: Floats) -> dict[str, Floats]:
        """Return the residual sd, the group sds and the outcome's shift in `states`, by name."""
        scales = {self.system.model.sigma: states[self.coefficient_count + SIGMA]}
        if shifted := self.system.model.shifted_outcome:
            scales[shifted.name] = states[self.coefficient_count + SHIFT]
        for covariance in self.root_slices:
            scales |= zip(
                covariance.sds, np.linalg.norm(self.get_root(states, covariance), axis=1), strict=True
            )
        return scales

    def get_coefficients(self, states: Floats) -> Floats:
        """Return the population coefficients in `states` on the first axis, each plus its prior's shift."""
        system, flat = self.system, states.reshape(len(states), -1)
        values = np.empty((len(system.model.coefficients), flat.shape[1]))
        values[system.dense_indices] = flat[: len(system.xx)] + system.offsets[:, None]
        if bulk := system.diagonalization:
            values[bulk.indices] = (
                bulk.basis @ self.get_effects(flat, system.factors[-1])[0] + bulk.means[:, None]
            )
        return values.reshape(len(values), *states.shape[1:])


@dataclass(frozen=True, eq=False)
class ChainPriors:
    """The priors that a chain samples under."""

    scales: Mapping[str, ScalarPrior]  # of the sds and the outcome's shift
    population: Population  # without `values`
    diagonalized_sd: float = 1.0


def build_model_priors(system: MixedSystem) -> ChainPriors:
    """Return the priors that the model of `system` states."""
    dense = [system.coefficient_priors[index] for index in system.dense_indices]
    means, precisions = np.array([prior.normal_surrogate for prior in dense]).reshape(-1, 2).T
    corrections = tuple(
        Correction(index, system.offsets[index], prior.log_density)
        for index, prior in enumerate(dense)
        if prior.needs_correction
    )
    layout = StateLayout(system)
    return ChainPriors(
        {name: system.priors[name].log_density for name in layout.get_scales(np.zeros(layout.size))},
        Population(means - system.offsets, precisions.copy(), corrections, np.zeros(0)),
    )


class GibbsChain:
    """A chain on `blocks` under `priors`, started with the sds `scales` and uncorrelated effects."""

    def __init__(
        self,
        layout: StateLayout,
        blocks: Sequence[BlockArrays],
        priors: ChainPriors,
        scales: Mapping[str, float],
        rng: np.random.Generator,
    ) -> None:
        system, state = layout.system, np.zeros(layout.size)
        factors = [
            _create_factor(layout, state, factor, arrays, priors, scales)
            for factor, arrays in zip(system.factors, blocks, strict=True)
        ]
        coefficients, scalars = np.split(state, [layout.coefficient_count])
        scalars[[SIGMA, RESIDUAL_SUM]] = scales[system.model.sigma], system.yy
        self._system, self.cost = system, sum(arrays.cost for arrays in blocks)
        responses, shifts = [arrays.response for arrays in blocks], []
        if shifted := system.model.shifted_outcome:
            shifts.append(build_outcome_shift(system, blocks, priors.scales[shifted.name]))
            responses = np.split(shifts[0].responses, np.cumsum(list(map(len, responses)))[:-1])
            scalars[SHIFT] = scales[shifted.name]
            self.cost += estimate_shift_cost(system)
        self._record = Chain(
            system.row_count,
            replace(priors.population, values=state[: len(system.xx)]),
            tuple(_create_block(*parts, factors) for parts in zip(factors, blocks, responses, strict=True)),
            tuple(shifts),
            priors.scales[system.model.sigma],
            rng,
            np.zeros(3),
            *(state, coefficients, scalars, np.ones(1)),
            np.empty((np.clip(MAX_BATCH_VALUES // len(state), 1, MAX_BATCH_SIZE), len(state))),
        )
        self._advance = compile_routine(advance_chain).bind(
            self._record,
            max(map(_count_scratch, blocks)) + 8 * len(state) + 2 * system.row_count * len(shifts),
        )
        # The first draws of the effects are conditional on `scales`, so that the chain does start there.
        self._record.options[:] = 3, False, False
        self._advance(1)

    def run_batch(self, max_count: int, sweep_count: int, *, is_tuning: bool) -> Floats:
        """Run at most `max_count` iterations of `sweep_count` sweeps, and return a view of their states."""
        record = self._record
        count = min(max_count, len(record.trace), 1 + int(BATCH_NANOSECONDS / (self.cost * sweep_count)))
        record.options[:] = sweep_count, is_tuning, True
        self._advance(count)
        require_property(np.isfinite(record.state).all(), "finite densities")
        variance = record.scalars[SIGMA] ** 2
        require_property(
            self._system.yy < MAX_SIGNAL_RATIO * variance, "a residual sd above the rounding error"
        )
        if record.shifts:  # each sweep then recomputes the residuals
            return record.trace[:count]
        residual_sum = self._system.compute_residual_sum(record.coefficients)
        require_property(
            abs(residual_sum - record.scalars[RESIDUAL_SUM]) < MAX_RESIDUAL_DRIFT * variance, "accurate sums"
        )
        record.scalars[RESIDUAL_SUM] = residual_sum
        return record.trace[:count]


def _count_scratch(arrays: BlockArrays) -> int:
    """Return an upper bound on the local arrays of the update of a block, besides those of its partners."""
    size, term_count, level_count = arrays.coupling.shape
    by_level = term_count * (term_count + size + 4) + 16
    return int(level_count * by_level + 4 * (size + term_count + 8) ** 2 + len(arrays.inner.starts))


def _create_factor(
    layout: StateLayout,
    state: Floats,
    factor: FactorSystem,
    arrays: BlockArrays,
    priors: ChainPriors,
    scales: Mapping[str, float],
) -> Factor:
    covariances = []
    for terms, part, directions in zip(
        factor.covariances, factor.term_slices, arrays.directions, strict=True
    ):
        root = layout.get_root(state, terms)
        root[:] = np.diag([scales[name] for name in terms.sds])
        covariances.append(
            Covariance(
                part.start,
                terms.eta,
                tuple(priors.scales[name] for name in terms.sds),
                tuple(replace(direction, widths=direction.widths.copy()) for direction in directions),
                root,
                np.zeros_like(root),
            )
        )
    fixed = Covariance(0, 1.0, (), (), np.full((1, 1), priors.diagonalized_sd), np.zeros((1, 1)))
    precision = np.zeros(factor.gram.shape[:2])
    return Factor(factor.gram, tuple(covariances or [fixed]), layout.get_effects(state, factor), precision)


def _create_block(factor: Factor, arrays: BlockArrays, response: Floats, factors: Sequence[Factor]) -> Block:
    partners, start = [], len(arrays.dense_gram) - sum(map(len, arrays.bases.values()))
    for index, basis in arrays.bases.items():
        parts = basis.reshape(len(basis), *factors[index].effects.shape)
        overlaps = np.einsum("akj,blj->klab", parts, parts).reshape(-1, len(basis), len(basis)).copy()
        partners.append(Partner(factors[index], start, basis, overlaps, np.ones(parts.shape[1])))
        start += len(basis)
    nestings = tuple(
        Nesting(factors[index], levels.astype(np.int32), np.ones(2))
        for index, levels in arrays.parent_levels.items()
    )
    return Block(
        factor,
        tuple(partners),
        nestings,
        response,
        arrays.outer,
        arrays.inner,
        arrays.coupling,
        arrays.dense_gram,
    )
