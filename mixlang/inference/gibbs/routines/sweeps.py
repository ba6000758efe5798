"""A collapsed Gibbs sweep over the grouping factors (Papaspiliopoulos, Roberts and Zanella 2020).

For each factor it updates the covariances, then the dense coordinates with the factor's effects integrated
out, and then draws those effects. The residual sum of squares is updated along the way, from cross-products.
"""

import numpy as np

from mixlang.codegen.routines import Matrix, Vector
from mixlang.inference.gibbs.routines.covariances import (
    refresh_covariance,
    standardize_effects,
    update_covariance,
)
from mixlang.inference.gibbs.routines.dense import compute_population_log_prior, update_dense
from mixlang.inference.gibbs.routines.linear_algebra import (
    add_matrix_product,
    add_noise,
    add_row_combination,
    add_scaled,
    compute_dot,
    copy_vector,
    multiply_sparse,
    scale_vector,
    subtract_gram,
)
from mixlang.inference.gibbs.routines.nesting import update_parent
from mixlang.inference.gibbs.routines.records import (
    LOG_DENSITY,
    RESIDUAL_SUM,
    SIGMA,
    SWEEP_COUNT,
    UPDATES_SCALES,
    Block,
    Chain,
    Covariance,
    Factor,
)
from mixlang.inference.gibbs.routines.shift import update_shift
from mixlang.inference.gibbs.routines.slice_sampling import draw_slice_step, evaluate_prior


def advance_chain(chain: Chain, iteration_count: int) -> None:
    """Run `iteration_count` iterations of `chain`, and store the state after each in its trace."""
    for block in chain.blocks:
        for covariance in block.factor.covariances:
            refresh_covariance(covariance, block.factor.precision)
    for iteration in range(iteration_count):
        sweep = 0
        while sweep < chain.options[SWEEP_COUNT]:
            for shift in chain.shifts:
                update_shift(shift, chain)
            for block in chain.blocks:
                _update_block(block, chain)
                for nesting in block.nestings:
                    update_parent(nesting, block.factor, chain)
            if chain.options[UPDATES_SCALES] > 0:
                chain.scalars[SIGMA] *= np.exp(
                    draw_slice_step(_evaluate_sigma, chain, chain.sigma_widths, chain)
                )
            sweep += 1
        chain.scalars[LOG_DENSITY] = _compute_log_density(chain)
        copy_vector(chain.trace[iteration], chain.state)


def _evaluate_sigma(chain: Chain, x: float) -> float:
    sigma = chain.scalars[SIGMA] * np.exp(x)
    likelihood = -chain.row_count * np.log(sigma) - chain.scalars[RESIDUAL_SUM] / (2 * sigma * sigma)
    return float(likelihood + evaluate_prior(chain.sigma_prior, sigma) + np.log(sigma))


def _compute_log_density(chain: Chain) -> float:
    """Return the log posterior of the coefficients, log sds, correlations and standardized effects."""
    population = chain.population
    total = _evaluate_sigma(chain, 0.0) + compute_population_log_prior(
        population, np.zeros(len(population.values))
    )
    for shift in chain.shifts:
        total += shift.log_density[0]
    for block in chain.blocks:
        for covariance in block.factor.covariances:
            total += _compute_group_log_prior(covariance, block.factor)
    return total


def _compute_group_log_prior(covariance: Covariance, factor: Factor) -> float:
    root = covariance.root
    z = np.zeros((len(root), len(factor.effects[0])))
    standardize_effects(z, covariance, factor)
    total = -compute_dot(z.ravel(), z.ravel()) / 2
    for term in range(len(covariance.priors)):
        sd = np.sqrt(compute_dot(root[term], root[term]))
        total += evaluate_prior(covariance.priors[term], sd) + np.log(sd)
        total += 2 * (covariance.eta - 1) * np.log(root[term, term] / sd)
    return total


def _update_block(block: Block, chain: Chain) -> None:
    factor, values, sigma = block.factor, chain.population.values, chain.scalars[SIGMA]
    term_count, level_count, size = len(factor.effects), len(factor.effects[0]), len(block.dense_gram)
    effects = factor.effects.ravel()

    # Products of the block's columns with the residuals, as if the factor's effects were 0.
    products = np.empty(len(block.response))
    _multiply_residuals(products, block, chain.coefficients)
    scores, dense_scores = products[: len(effects)], products[len(effects) :]
    for index in range(len(values)):
        add_scaled(scores, -values[index], block.coupling[index].ravel())
    add_row_combination(dense_scores, -1.0, values, block.dense_gram)

    residuals = np.empty((term_count, level_count))
    residual_sum = chain.scalars[RESIDUAL_SUM] + _subtract_effects(residuals, scores, factor)
    if chain.options[UPDATES_SCALES] > 0:
        for covariance in factor.covariances:
            if len(covariance.directions) > 0:
                update_covariance(covariance, factor, residuals, chain)

    roots = np.empty((term_count * term_count, level_count))
    _factorize_levels(roots, factor, sigma * sigma)
    solved, information, reduced = np.empty((size, len(effects))), np.empty((size, size)), np.empty(size)
    _solve_levels(effects, roots, scores, term_count)
    for row in range(size):
        _solve_levels(solved[row], roots, block.coupling[row].ravel(), term_count)
        reduced[row] = (dense_scores[row] - compute_dot(solved[row], effects)) / (sigma * sigma)
    copy_vector(information.ravel(), block.dense_gram.ravel())
    subtract_gram(information, solved)
    scale_vector(information.ravel(), 1 / (sigma * sigma))
    step = np.zeros(size)
    update_dense(block, information, reduced, step, chain)

    add_row_combination(effects, -1.0, step, solved)
    add_noise(effects, sigma, chain.rng)
    _solve_levels_transposed(factor.effects, roots)
    for row in range(size):
        add_scaled(scores, -step[row], block.coupling[row].ravel())
    scale_vector(dense_scores, -2.0)
    add_matrix_product(dense_scores, 1.0, block.dense_gram, step)
    residual_sum += compute_dot(dense_scores, step)
    chain.scalars[RESIDUAL_SUM] = residual_sum - _subtract_effects(residuals, scores, factor)


def _multiply_residuals(target: Vector, block: Block, coefficients: Vector) -> None:
    if len(block.inner.starts) > 1:
        fitted = np.empty(len(block.inner.starts) - 1)
        multiply_sparse(fitted, block.inner, coefficients)
        multiply_sparse(target, block.outer, fitted)
    else:
        multiply_sparse(target, block.outer, coefficients)
    target[:] = block.response - target


def _subtract_effects(target: Matrix, scores: Vector, factor: Factor) -> float:
    """Set `target` to `scores` less the part of `factor`, and return the fall in the sum of squares."""
    effects = factor.effects
    copy_vector(target.ravel(), scores)
    for term in range(len(effects)):
        _subtract_products(target[term], factor.gram[term], effects)
    return compute_dot(effects.ravel(), scores) + compute_dot(effects.ravel(), target.ravel())


def _subtract_products(target: Vector, first: Matrix, second: Matrix) -> None:
    """Subtract from `target` the elementwise products of the rows of `first` with those of `second`."""
    for row in range(len(first)):
        target -= first[row] * second[row]


def _factorize_levels(roots: Matrix, factor: Factor, variance: float) -> None:
    """Store in `roots` the Cholesky factor of each level's `gram + variance * precision`.

    Row `term * term_count + other` has the element (term, other), and the diagonal has reciprocals.
    """
    gram = factor.gram
    term_count = len(gram)
    for term in range(term_count):
        row = roots[term * term_count :]
        for other in range(term + 1):
            element, other_row = row[other], roots[other * term_count :]
            element[:] = gram[term, other] + variance * factor.precision[term, other]
            _subtract_products(element, row[:other], other_row)
            if other < term:
                element *= other_row[other]
            else:
                element[:] = 1 / np.sqrt(element)


def _solve_levels(target: Vector, roots: Matrix, source: Vector, term_count: int) -> None:
    """Set `target` to `source` times the inverse of each level's root. Both are flat (terms, levels)."""
    count = len(roots[0])
    for term in range(term_count):
        row, part = roots[term * term_count :], target[term * count : (term + 1) * count]
        part[:] = source[term * count : (term + 1) * count] * row[term]
        for other in range(term):
            part -= row[other] * row[term] * target[other * count : (other + 1) * count]


def _solve_levels_transposed(target: Matrix, roots: Matrix) -> None:
    """Multiply `target` by the inverse of each level's transposed root."""
    term_count = len(target)
    for term in range(term_count - 1, -1, -1):
        row = roots[term * term_count :]
        target[term] *= row[term]
        for other in range(term):
            target[other] -= row[other] * target[term]
