"""The transitions of split HMC (Shahbaba et al. 2014), in the subset of Python of `codegen.routines`.

The dynamics of a normal with `center` and `scales` are a rotation, which is exact. Only the remainder of the
gradient is integrated numerically. A quarter period then gives a nearly independent proposal.
"""

from dataclasses import dataclass

import numpy as np

from mixlang.codegen.routines import Cube, Matrix, Vector, VectorDensity, VectorTransform

# The integration time is uniform in this range. Exceeding a quarter period offsets the rejections.
MIN_TIME, MAX_TIME = 1.6, 2.2
MAX_STEP_COUNT = 16
MAX_ENERGY_ERROR = 1000.0  # a larger one is a divergence, as in Stan and nutpie
STEP_LIMIT, ADAPTATION_RATE, TARGET_ACCEPT, MAX_STEP_LIMIT, LOG_DENSITY = range(5)  # indices in `state`
DIVERGING, STEP_COUNT, STEP_SIZE, ENERGY, LOGP = range(5)  # columns of `stats`


@dataclass(frozen=True, eq=False)
class SplitChain:
    """The kernels, the state and the output buffers of one chain.

    A point is `center + scales * position`, after `root` has multiplied the first elements of `position`.
    """

    density: VectorDensity
    transform: VectorTransform
    rng: np.random.Generator
    center: Vector
    scales: Vector
    root: Matrix  # symmetric
    # By the number of steps: the fraction of the time in each rotation, and the weight of each force.
    durations: Matrix
    weights: Matrix
    position: Vector
    force: Vector  # the gradient by `position`, minus that of a standard normal
    state: Vector
    values: Matrix  # the point and the gradient of the density
    # While adapting: for both `values`, their sums, their squares, and products of their first elements.
    sums: Matrix
    squares: Matrix
    products: Cube
    draws: Matrix  # otherwise: the transformed point of each iteration
    stats: Matrix


def run_transitions(chain: SplitChain, count: int) -> None:
    """Advance `chain` by `count` iterations, which fill the first rows of its buffers."""
    for index in range(count):
        acceptance = run_transition(chain, chain.stats[index])
        if chain.state[ADAPTATION_RATE] > 0:
            update_adaptation(chain, acceptance)
        else:
            chain.transform(chain.values[0], chain.draws[index])


def run_transition(chain: SplitChain, stats: Vector) -> float:
    """Propose a point of `chain` and accept or reject it. Fill `stats`, and return the acceptance rate."""
    size, state = len(chain.position), chain.state
    position, momentum, force, values = np.empty(size), np.empty(size), np.empty(size), np.empty((2, size))
    for index in range(size):
        momentum[index] = chain.rng.standard_normal()
    time, count = MIN_TIME + (MAX_TIME - MIN_TIME) * chain.rng.random(), 1
    while count * state[STEP_LIMIT] < time and count < MAX_STEP_COUNT:
        count += 1
    if time > count * state[STEP_LIMIT]:
        time = count * state[STEP_LIMIT]
    logp, durations, weights = state[LOG_DENSITY], chain.durations[count], chain.weights[count]
    energy = momentum @ momentum / 2 - logp
    stats[DIVERGING], stats[STEP_COUNT], stats[STEP_SIZE] = 0.0, count, time / count
    position[:] = chain.position
    momentum += time * weights[0] * chain.force
    for index in range(count):
        cosine, sine = np.cos(time * durations[index]), np.sin(time * durations[index])
        force[:] = momentum  # as a temporary
        momentum[:] = cosine * force - sine * position
        position[:] = cosine * position + sine * force
        logp = evaluate_force(chain, position, values, force)
        if not abs(logp) < np.inf:
            break
        momentum += time * weights[index + 1] * force
    error = momentum @ momentum / 2 - logp - energy
    acceptance = np.exp(-(error + abs(error)) / 2)
    if not error < MAX_ENERGY_ERROR:
        stats[DIVERGING], acceptance = 1.0, 0.0
    if chain.rng.random() < acceptance:
        chain.position[:], chain.force[:], chain.values.ravel()[:] = position, force, values.ravel()
        state[LOG_DENSITY], energy = logp, energy + error
    stats[ENERGY], stats[LOGP] = energy, state[LOG_DENSITY]
    return float(acceptance)


def evaluate_force(chain: SplitChain, position: Vector, values: Matrix, force: Vector) -> float:
    """Return the log density of `chain` at `position`, and fill its `values` and its `force`."""
    scaled = np.empty(len(position))
    multiply_root(chain.root, position, scaled)
    values[0] = chain.center + chain.scales * scaled
    logp = chain.density(values[0], values[1])
    scaled[:] = chain.scales * values[1]
    multiply_root(chain.root, scaled, force)
    force += position
    return logp


def multiply_root(root: Matrix, vector: Vector, out: Vector) -> None:
    """Copy `vector` to `out`, with its first elements multiplied by `root`."""
    out[:] = vector
    for index in range(len(root)):
        out[index] = root[index] @ vector[: len(root)]


def update_adaptation(chain: SplitChain, acceptance: float) -> None:
    """Move the step limit of `chain` by the last `acceptance` rate, and add its values to the moments."""
    state = chain.state
    state[STEP_LIMIT] *= np.exp(state[ADAPTATION_RATE] * (acceptance - state[TARGET_ACCEPT]))
    if state[STEP_LIMIT] > state[MAX_STEP_LIMIT]:
        state[STEP_LIMIT] = state[MAX_STEP_LIMIT]
    for kind in range(2):
        value, products = chain.values[kind], chain.products[kind]
        chain.sums[kind] += value
        chain.squares[kind] += value * value
        for index in range(len(products)):
            products[index] += value[index] * value[: len(products)]
