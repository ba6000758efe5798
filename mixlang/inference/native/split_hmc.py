"""One chain of split HMC with short trajectories, for a posterior that is nearly standard normal.

Its iterations are one compiled loop. In such a posterior nutpie's own work costs more than the gradients.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from time import perf_counter

import numpy as np

from mixlang.codegen.routines import Routine, VectorDensity, VectorTransform, compile_routine
from mixlang.common.arrays import Floats
from mixlang.inference.native import split_hmc_routine as routine
from mixlang.inference.native.chain_config import ChainConfig, ChainTrace, DivergenceError
from mixlang.inference.native.split_hmc_routine import SplitChain

# The end of each window as a fraction of the warm-up, and the adaptation rate of its step limit.
WINDOWS = ((0.1, 1.0), (0.25, 0.5), (0.75, 0.3), (1.0, 0.1))
PRIOR_DRAW_COUNT = 3.0  # the weight of the previous scales in a window's estimate
MAX_DENSE_SIZE = 40  # of the first coordinates, which are the scales and the coefficients
MAX_BATCH_SIZE, MAX_BATCH_ELEMENTS = 256, 2**16  # a batch of draws is transposed within the cache
MAX_BATCH_SECONDS = 0.05  # between two checks for an interruption


def compile_transitions() -> Routine[SplitChain]:
    """Return the machine code of the transitions, which is compiled once in a process."""
    return compile_routine(routine.run_transitions)


def run_split_chain(
    config: ChainConfig, report_progress: Callable[[int], None], stop: threading.Event
) -> ChainTrace:
    """Run `config`, passing its iteration count to `report_progress`. Setting `stop` aborts it."""
    chain = _create_chain(config)
    run_batch = compile_transitions().bind(chain, 6 * config.density.size)
    run_batches = partial(_run_batches, run_batch, len(chain.draws), stop)
    start = 0
    for fraction, rate in WINDOWS:
        end = round(fraction * config.warmup)
        chain.state[routine.ADAPTATION_RATE] = rate
        chain.sums[:] = chain.squares[:] = chain.products[:] = 0.0
        for batch in run_batches(end - start):
            report_progress(start + batch.stop)
        if start and end < config.warmup:
            _update_normal(chain, end - start)
        start = end
    chain.state[routine.ADAPTATION_RATE] = 0.0
    draws = np.empty((config.draws, config.transform.out_size), order="F")
    stats = np.empty((config.draws, chain.stats.shape[1]), order="F")
    for batch in run_batches(config.draws):
        count = batch.stop - batch.start
        draws[batch], stats[batch] = chain.draws[:count], chain.stats[:count]
        if config.raises_on_divergence and stats[batch, routine.DIVERGING].any():
            raise DivergenceError
        report_progress(config.warmup + batch.stop)
    return ChainTrace(
        draws,
        {
            "diverging": stats[:, routine.DIVERGING] > 0,
            "depth": np.zeros(config.draws, np.uint64),  # there is no tree
            "maxdepth_reached": np.zeros(config.draws, bool),
            "n_steps": stats[:, routine.STEP_COUNT].astype(np.uint64),
            "step_size": stats[:, routine.STEP_SIZE],
            "energy": stats[:, routine.ENERGY],
            "logp": stats[:, routine.LOGP],
        },
    )


def _create_chain(config: ChainConfig) -> SplitChain:
    size, out_size = config.density.size, config.transform.out_size
    dense_size = min(size, MAX_DENSE_SIZE)
    durations, weights = _tabulate_quadratures()
    logp, gradient = config.density(config.start)
    state = np.zeros(routine.LOG_DENSITY + 1)
    state[[routine.STEP_LIMIT, routine.MAX_STEP_LIMIT]] = config.short_step_limit
    state[routine.TARGET_ACCEPT], state[routine.LOG_DENSITY] = config.target_accept, logp
    batch_size = int(np.clip(MAX_BATCH_ELEMENTS // out_size, 8, MAX_BATCH_SIZE))
    return SplitChain(
        VectorDensity(config.density),
        VectorTransform(config.transform),
        np.random.Generator(np.random.SFC64(config.seed)),
        center=np.zeros(size),
        scales=np.ones(size),
        root=np.eye(dense_size),
        durations=durations,
        weights=weights,
        position=config.start.copy(),
        force=gradient + config.start,
        state=state,
        values=np.array([config.start, gradient]),
        sums=np.zeros((2, size)),
        squares=np.zeros((2, size)),
        products=np.zeros((2, dense_size, dense_size)),
        draws=np.empty((batch_size, out_size)),
        stats=np.empty((batch_size, routine.LOGP + 1)),
    )


@cache
def _tabulate_quadratures() -> tuple[Floats, Floats]:
    """Return the intervals and the weights of a Gauss-Lobatto rule on [0, 1] for each number of steps.

    The energy error of a small force is mostly that of its quadrature (Laskar and Robutel 2001), so these
    nodes need fewer gradients than evenly spaced ones. Their symmetry makes a trajectory reversible.
    """
    durations, weights = np.zeros((2, routine.MAX_STEP_COUNT + 1, routine.MAX_STEP_COUNT + 1))
    for count in range(1, routine.MAX_STEP_COUNT + 1):
        polynomial = np.polynomial.Legendre.basis(count)
        nodes = np.r_[-1, polynomial.deriv().roots().real, 1]
        nodes = (nodes - nodes[::-1]) / 2
        durations[count, :count] = np.diff(nodes) / 2
        weights[count, : count + 1] = 1 / (count * (count + 1) * polynomial(nodes) ** 2)
    return durations, weights


def _run_batches(
    run_batch: Callable[[int], None], max_size: int, stop: threading.Event, count: int
) -> Iterator[slice]:
    """Run `count` iterations, and yield the range of each batch. The draws do not depend on the sizes."""
    start, size = 0, 2
    while start < count:
        if stop.is_set():
            raise InterruptedError
        size, start_time = min(size, count - start), perf_counter()
        run_batch(size)
        seconds = max(perf_counter() - start_time, 1e-9)
        yield slice(start, start := start + size)
        size = max(1, min(max_size, int(size * MAX_BATCH_SECONDS / seconds)))


def _update_normal(chain: SplitChain, count: int) -> None:
    """Fit the normal of `chain` to its last `count` points and gradients, by Fisher divergence."""
    means, size, weight = chain.sums / count, len(chain.root), PRIOR_DRAW_COUNT / count
    variances = np.maximum(chain.squares / count - means**2, 0) + weight * chain.scales ** np.array(
        [[2], [-2]]
    )
    scales = (variances[0] / variances[1]) ** 0.25
    units = scales[:size] ** np.array([[-1], [1]])
    covariances = chain.products / count - means[:, :size, None] * means[:, None, :size]
    covariances = covariances * units[:, :, None] * units[:, None, :] + weight * np.eye(size)
    # The geometric mean of the points' covariance and the inverse of the gradients'.
    outer, inverse = _compute_power(covariances[1], 0.5), _compute_power(covariances[1], -0.5)
    root = _compute_power(inverse @ _compute_power(outer @ covariances[0] @ outer, 0.5) @ inverse, 0.5)
    shift = scales * means[1]
    shift[:size] = root @ root @ shift[:size]
    chain.center[:], chain.scales[:], chain.root[:] = means[0] + scales * shift, scales, root
    chain.position[:] = (chain.values[0] - chain.center) / scales
    chain.position[:size] = np.linalg.solve(root, chain.position[:size])
    routine.evaluate_force(chain, chain.position, chain.values, chain.force)


def _compute_power(matrix: Floats, exponent: float) -> Floats:
    """Return the positive definite `matrix` to the power `exponent`."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-12) ** exponent) @ vectors.T)
