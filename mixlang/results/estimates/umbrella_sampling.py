"""Draws from the posterior times a normal window on one scalar, which moves the draws into its tail."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import pytensor.tensor as pt
from threadpoolctl import threadpool_limits

from mixlang.backends.pytensor.expressions import lower_expression
from mixlang.common.arrays import Floats
from mixlang.common.parallel import count_available_cores
from mixlang.common.rng import derive_rng
from mixlang.common.tensors import Tensor
from mixlang.inference.native.attempts import Attempt, compute_min_quantile_ess, configure_chains
from mixlang.inference.native.chain_config import ChainTrace
from mixlang.inference.native.chains import run_chains
from mixlang.inference.native.compiled_posterior import CompiledPosterior, compile_posterior
from mixlang.inference.native.initialization import is_valid_point
from mixlang.inference.native.short_runs import try_short_trajectories
from mixlang.inference.posterior import Settings
from mixlang.ir.expressions import AxisData, Expr, find_refs
from mixlang.ir.model import CheckedModel
from mixlang.results.estimates.getters import evaluate_scalar

WARMUP = 300
START_ATTEMPTS = 50  # for each chain
MIN_DRAWS = 2000  # over all chains
MAX_DIVERGENT_FRACTION = 0.002
MIN_LINEAR_FRACTION = 0.9  # of a scalar's variance; a function with one root is nearly linear in a window
MIN_ESS_RATIO = 0.5  # of the parameters of a function with several roots, to the function's own


@dataclass(frozen=True, eq=False)
class UmbrellaSampler:
    """Samples `model` with the chains and draws of `settings`. The posterior is compiled on first use."""

    model: CheckedModel
    settings: Settings

    @cached_property
    def _compiled_posterior(self) -> CompiledPosterior:
        with threadpool_limits(1, "blas"):
            return compile_posterior(self.model, self.settings.optimize)

    def sample(self, expr: Expr, center: float, width: float, window_index: int) -> Floats | None:
        """Return `expr` as chains by draws, under the log bias `-((expr - center) / width)^2 / 2`.

        Return None if the biased density is not finite at any start, or has modes that the chains mix poorly.
        """
        settings, compiled = self.settings, self._compiled_posterior
        density = compiled.compile_biased(
            lambda values: -0.5 * pt.square((self._lower_scalar(expr, values) - center) / width)
        )
        chain_count = max(2, settings.chains)
        draw_count = max(settings.draws, MIN_DRAWS // chain_count)
        rng = derive_rng(settings.seed, "umbrella", str(window_index))
        candidates = (compiled.draw_start(rng) for _ in range(START_ATTEMPTS * chain_count))
        starts = list(
            islice((point for point in candidates if is_valid_point([density], point)), chain_count)
        )
        if len(starts) < chain_count:
            return None
        start_cycle = cycle(starts)
        window = replace(compiled, density=density, draw_start=lambda _: next(start_cycle))
        run_settings = replace(settings, chains=chain_count, draws=draw_count, thin=1)
        traces = self._sample_window(window, run_settings, rng)
        names = self.model.parameters
        chain_draws = [
            dict(zip(names, compiled.transform.split(trace.draws), strict=True)) for trace in traces
        ]
        values, *inputs = (
            np.stack([evaluate_scalar(each, draws) for draws in chain_draws])
            for each in (expr, *dict.fromkeys(find_refs(expr)))
        )
        return None if _has_unmixed_roots(values, np.array(inputs)) else values

    def _sample_window(
        self, window: CompiledPosterior, settings: Settings, rng: np.random.Generator
    ) -> list[ChainTrace]:
        settings = replace(settings, warmup=WARMUP, is_warmup_adaptive=False)
        # Only a posterior that is likely to be nearly normal has a warp.
        if window.warp and (short_traces := try_short_trajectories(window, settings, rng)):
            return short_traces
        for target_accept in [settings.target_accept] if settings.target_accept else [0.8, 0.95]:
            chains = configure_chains(
                [window] * settings.chains, settings, rng, Attempt(target_accept, WARMUP)
            )
            traces = run_chains(chains, count_available_cores(), lambda *_: None)
            if np.mean([trace.stats["diverging"] for trace in traces]) <= MAX_DIVERGENT_FRACTION:
                break
        return traces

    def _lower_scalar(self, expr: Expr, values: Mapping[str, Tensor]) -> Tensor:
        inputs = {ref.name: values[ref.name] for ref in find_refs(expr)}
        inputs |= {name: (factor @ factor.T).ravel() for name, factor in inputs.items() if factor.ndim == 2}
        return lower_expression(expr, AxisData(1), inputs)


def _has_unmixed_roots(values: Floats, inputs: Floats) -> bool:
    """Return whether `values`, a function of `inputs`, hide slow moves between its roots, as `abs(b)` can.

    The window then has a mode at each root, and the error of `values` omits that of their weights.
    """
    if not (np.isfinite(values).all() and np.ptp(values)):
        return False
    columns, outcome = inputs.reshape(len(inputs), -1).T, values.ravel() - values.mean()
    columns = (columns - columns.mean(axis=0)) / np.where(np.ptp(columns, axis=0), columns.std(axis=0), 1.0)
    is_linear = np.var(columns @ np.linalg.lstsq(columns, outcome)[0]) > MIN_LINEAR_FRACTION * outcome.var()
    return not is_linear and compute_min_quantile_ess(inputs) < MIN_ESS_RATIO * compute_min_quantile_ess(
        values[None]
    )
