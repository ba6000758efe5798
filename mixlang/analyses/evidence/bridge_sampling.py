"""The log marginal likelihood, by bridge sampling between the whitened posterior and a normal proposal.

A fit keeps parameter values and the whitening has no inverse, so new chains are run in its coordinates. The
posterior is averaged with its reflection about the proposal's mean, which removes its skewness (Meng and
Schilling 2002).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from mixlang.analyses.evidence.proposal import NormalProposal, fit_proposal
from mixlang.analyses.evidence.requirements import validate_evidence_model, validate_mode_coverage
from mixlang.analyses.evidence.results import MarginalLikelihood
from mixlang.codegen import Kernel, compile_transform
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.common.parallel import count_available_cores
from mixlang.common.rng import derive_rng
from mixlang.common.validation import resolve_seed, validate_integer
from mixlang.inference.chain_rng import derive_chain_rng
from mixlang.inference.native.attempts import configure_chains, list_attempts
from mixlang.inference.native.chain_config import ChainTrace
from mixlang.inference.native.chains import run_chains
from mixlang.inference.native.compiled_posterior import CompiledPosterior, SamplingPlan, plan_sampling
from mixlang.inference.native.short_runs import try_short_trajectories
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.model import CheckedModel
from mixlang.ir.row_weights import compute_row_weights
from mixlang.results.criteria.observations import DENSITY_MEASURE, classify_row_measures, collect_observations
from mixlang.results.diagnostics.convergence import compute_convergence_table
from mixlang.results.estimates.bridge import solve_bridge
from mixlang.results.estimates.density_ratio import compute_mcse

CHAIN_COUNT, WARMUP, MIN_DRAWS = 4, 400, 150
DEFAULT_DRAW_RANGE = (1000, 2100)  # the error grows with the number of parameters
DRAWS_PER_PARAMETER = 50
MAX_DIVERGENT_FRACTION = 0.002
MAX_RHAT = 1.1  # of any coordinate; chains in different modes are far beyond it
MAX_ERROR = 0.05
_BATCH_SIZE = 128


def compute_marginal_likelihood(
    model: CheckedModel, posterior: Posterior, *, draws: int | None = None, seed: int | None = None
) -> MarginalLikelihood:
    """Estimate the log marginal likelihood of `model` from new chains of `draws` draws each.

    `posterior` supplies the sampler's settings and the default `seed`.
    """
    validate_evidence_model(model, posterior)
    for likelihood in filter(lambda each: each.is_auxiliary, model.likelihoods):
        message = f"The marginal likelihood would include the density of the predictor `{likelihood.name}`."
        raise MixlangError(
            message, likelihood.span, "compare with `loo`, or remove `auxiliary` in each model"
        )
    size = sum(math.prod(model.get_shape(name)) for name in model.parameters)
    default_draws = int(np.clip(DRAWS_PER_PARAMETER * size, *DEFAULT_DRAW_RANGE))
    settings = replace(
        posterior.settings,
        chains=CHAIN_COUNT,
        warmup=WARMUP,
        is_warmup_adaptive=False,
        draws=default_draws if draws is None else validate_integer("draws", draws, MIN_DRAWS),
        seed=posterior.settings.seed if seed is None else resolve_seed(seed),
    )
    # The errors of two models add in a Bayes factor only if their random streams differ.
    model_key = (
        str(derive_chain_rng(model, 0).integers(2**63)),
        *(repr(p.distribution) for p in model.priors),
    )
    rng = derive_rng(settings.seed, "marginal likelihood", *model_key)
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        plan = plan_sampling(model, optimize=True)
        target, traces = _sample_coordinates(plan, settings, rng)
        points = np.stack([trace.draws[settings.thin - 1 :: settings.thin] for trace in traces])
        _validate_chains(model, plan, settings, points)
        estimate, error = _bridge_to_proposal(target.density, points, rng)
    warnings = tuple(_find_warnings(traces, error, settings.draws))
    return MarginalLikelihood(
        estimate + _sum_log_jacobians(model), error, collect_observations(model), warnings
    )


def _sample_coordinates(
    plan: SamplingPlan, settings: Settings, rng: np.random.Generator
) -> tuple[CompiledPosterior, list[ChainTrace]]:
    """Run chains at the dominant mode of `plan`. Return their target, and their draws in its coordinates."""
    point = pt.tensor("point", shape=(plan.targets[0].density.size,))
    identity, warp = compile_transform([point], [point]), plan.targets[0].warp
    if warp and (warped := warp()):  # a plan with several modes has no warp
        target = replace(warped, transform=identity)
        if short_traces := try_short_trajectories(target, settings, rng):
            return target, short_traces
    target = replace(plan.targets[0], transform=identity)
    for attempt in list_attempts(target, settings):
        chains = configure_chains([target] * settings.chains, settings, rng, attempt)
        traces = run_chains(chains, count_available_cores(), lambda *_: None)
        if _compute_divergent_fraction(traces) <= MAX_DIVERGENT_FRACTION:
            break
    return target, traces


def _compute_divergent_fraction(traces: Sequence[ChainTrace]) -> float:
    return float(np.mean([trace.stats["diverging"] for trace in traces]))


def _validate_chains(model: CheckedModel, plan: SamplingPlan, settings: Settings, points: Floats) -> None:
    """Raise unless `points` (chains by draws by coordinates) have converged and cover the modes of `plan`."""
    flat = points.reshape(-1, points.shape[2])
    if plan.modes.modes:
        values = zip(*map(plan.targets[0].transform, flat), strict=True)
        arrays = [np.reshape(value, (*points.shape[:2], *value[0].shape)) for value in values]
        posterior = Posterior(dict(zip(model.parameters, arrays, strict=True)), {}, settings, {}, plan.modes)
        validate_mode_coverage(model, posterior)
    rhats = compute_convergence_table([flat], list(map(str, range(flat.shape[1]))), len(points))["Rhat"]
    if not (rhat := rhats.max(skipna=False)) <= MAX_RHAT:
        message = f"The chains of the marginal likelihood did not converge: the largest R-hat is {rhat:.2f}."
        raise MixlangError(message, fix="read the fit's diagnostics(), or raise `draws`")


def _bridge_to_proposal(density: Kernel, points: Floats, rng: np.random.Generator) -> tuple[float, float]:
    """Return the log integral of `density` and its error. The first third of `points` fits the proposal."""
    start = points.shape[1] // 3
    proposal, target_points = fit_proposal(points[:, :start]), points[:, start:]
    displacements = (point - proposal.mean for chain in target_points for point in chain)
    target_ratios = _compute_log_ratios(density, proposal, displacements).reshape(len(points), -1)
    displacements = (proposal.draw_displacement(rng) for _ in range(target_ratios.size))
    bridge = solve_bridge(_compute_log_ratios(density, proposal, displacements), target_ratios)
    if bridge is None:
        message = (
            "The posterior is too far from normal for bridge sampling to estimate its marginal likelihood."
        )
        raise MixlangError(message, fix="raise `draws`, or compare the models with loo_compare")
    proposal_error = bridge.base_influence.std() / np.sqrt(bridge.base_influence.size)
    return bridge.log_ratio, float(np.hypot(proposal_error, compute_mcse(bridge.target_influence)))


def _compute_log_ratios(density: Kernel, proposal: NormalProposal, displacements: Iterable[Floats]) -> Floats:
    """Return the log of the symmetrised `density` over `proposal`, at `displacements` from its mean."""
    ratios = []
    for batch in batched(displacements, _BATCH_SIZE, strict=False):
        values = np.array([[density(proposal.mean + sign * x)[0] for x in batch] for sign in (1, -1)])
        values[~np.isfinite(values)] = -np.inf  # outside the support, as for the sampler
        ratios.append(np.logaddexp(*values) - np.log(2) - proposal.compute_log_densities(np.array(batch)))
    return np.concatenate(ratios)


def _sum_log_jacobians(model: CheckedModel) -> float:
    """Return the constant that the sampler omits for transformed outcomes, such as `log(rt)`."""
    rows, total = model.design.rows, 0.0
    for likelihood in model.likelihoods:
        if likelihood.log_jacobian is not None:
            measures = classify_row_measures(
                likelihood.distribution, rows.values[likelihood.outcomes[0]], rows
            )
            weights = compute_row_weights(likelihood, rows)
            terms = rows.values[likelihood.log_jacobian] * (1.0 if weights is None else weights)
            total += float(terms[measures == DENSITY_MEASURE].sum())
    return total


def _find_warnings(traces: Sequence[ChainTrace], error: float, draw_count: int) -> Iterator[Diagnostic]:
    if (fraction := _compute_divergent_fraction(traces)) > MAX_DIVERGENT_FRACTION:
        message = f"{fraction:.1%} of the draws for the marginal likelihood diverged, so it may be biased."
        yield Diagnostic(message, fix="fit again with a higher `target_accept`")
    if error > MAX_ERROR:
        message = f"The Monte Carlo error of the log marginal likelihood is {error:.2f}."
        yield Diagnostic(message, fix=f"give draws={4 * draw_count} to halve it")
