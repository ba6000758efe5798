"""The data and the state of one chain. The transitions modify the arrays that are marked as state."""

from dataclasses import dataclass

import numpy as np

from mixlang.codegen.routines import Cube, Indices, Matrix, ScalarDensity, Vector


@dataclass(frozen=True, eq=False)
class ScalarPrior:
    """The log density `density((x - location) / unit)` from `lower` to `upper`, up to a constant."""

    density: ScalarDensity
    location: float
    unit: float
    lower: float
    upper: float


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A matrix in CSR format."""

    starts: Indices
    columns: Indices
    values: Vector


@dataclass(frozen=True, eq=False)
class Direction:
    """A direction in the space of one level's correlated effects. The coordinate along it is `dual @ b`."""

    axis: Vector
    dual: Vector
    gram: Matrix  # (terms of the factor, levels): each level's Gram matrix times `axis`
    information: Vector  # for each level, `axis` times its column of `gram`
    widths: Vector  # state: of the two slice updates


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of a factor's terms from `start` on. It is fixed if there are no `directions`."""

    start: int
    eta: float  # of the LKJ prior
    priors: tuple[ScalarPrior, ...]  # of the sds
    directions: tuple[Direction, ...]
    root: Matrix  # state: the Cholesky factor
    inverse_root: Matrix  # state


@dataclass(frozen=True, eq=False)
class Factor:
    gram: Cube  # (terms, terms, levels)
    covariances: tuple[Covariance, ...]
    effects: Matrix  # state: (terms, levels)
    precision: Matrix  # state: of one level's prior


@dataclass(frozen=True, eq=False)
class Partner:
    """An orthonormal basis of effects of `factor` that are confounded with those of a block's own factor."""

    factor: Factor
    start: int  # among the block's dense coordinates
    basis: Matrix  # (coordinates, terms * levels). If it is square, it is the identity.
    overlaps: Cube  # (terms * terms, coordinates, coordinates): products of the basis's parts for two terms
    widths: Vector  # state: of the slice update of each term's scale


@dataclass(frozen=True, eq=False)
class Nesting:
    """A factor in which a block's own is nested. Both have one term, with the same column."""

    parent: Factor
    parents: Indices  # the level of `parent` for each nested level
    widths: Vector  # state: of the slice update


@dataclass(frozen=True, eq=False)
class Block:
    """The effects of `factor` and the dense coordinates: the coefficients, then those of `partners`.

    `response - outer @ inner @ coefficients` is the product of the block's columns with the outcome less
    the other factors' effects. An `inner` without rows is the identity.
    """

    factor: Factor
    partners: tuple[Partner, ...]
    nestings: tuple[Nesting, ...]
    response: Vector
    outer: SparseMatrix
    inner: SparseMatrix
    coupling: Cube  # (dense coordinates, terms, levels): products of the dense columns with the factor's
    dense_gram: Matrix


@dataclass(frozen=True, eq=False)
class Correction:
    """The prior of the coefficient `index`, where it is not the normal one of `Population`."""

    index: int
    offset: float  # added to the coefficient to give the argument of `prior`
    prior: ScalarPrior


@dataclass(frozen=True, eq=False)
class Population:
    """The population coefficients, with normal priors or normal surrogates for their priors."""

    means: Vector
    precisions: Vector
    corrections: tuple[Correction, ...]
    values: Vector  # state


@dataclass(frozen=True, eq=False)
class OutcomeShift:
    """The shift in the outcome `log(observations - shift) - offset`."""

    prior: ScalarPrior
    minimum: float  # of `observations`
    observations: Vector
    offset: Vector
    constant: Vector  # the combination of the dense columns that is nearest a constant
    constant_weights: Vector
    baseline: Vector  # the dense columns times `origins`
    origins: Vector  # from which the population's values are measured
    design: SparseMatrix  # (rows, a chain's coefficients)
    transposed_design: SparseMatrix
    projection: SparseMatrix  # from the products of `design` with the outcome to `responses`
    responses: Vector  # state: holds the response of each block
    widths: Vector  # state: of the slice update
    log_density: Vector  # state: the terms that depend on the shift alone


SIGMA, RESIDUAL_SUM, SHIFT, LOG_DENSITY = range(4)
"""Indices in `Chain.scalars`."""
SWEEP_COUNT, IS_TUNING, UPDATES_SCALES = range(3)
"""Indices in `Chain.options`."""


@dataclass(frozen=True, eq=False)
class Chain:
    row_count: int
    population: Population
    blocks: tuple[Block, ...]
    shifts: tuple[OutcomeShift, ...]  # at most one
    sigma_prior: ScalarPrior
    rng: np.random.Generator
    options: Vector
    state: Vector  # holds `coefficients`, `scalars` and the covariances' roots
    coefficients: Vector  # holds the population's values and the factors' effects
    scalars: Vector
    sigma_widths: Vector
    trace: Matrix  # (iterations, size of `state`)
