"""The rows of a model with a shifted outcome, which each update of the shift reads again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from mixlang.inference.gibbs.blocks import BlockArrays, convert_sparse
from mixlang.inference.gibbs.routines.records import OutcomeShift, ScalarPrior
from mixlang.inference.gibbs.structure import require_property
from mixlang.inference.gibbs.system import MixedSystem


def estimate_shift_cost(system: MixedSystem) -> float:
    """Return a rough time for one update of the shift in `system`, in nanoseconds."""
    term_count = len(system.xx) + sum(len(factor.gram) for factor in system.factors)
    return system.row_count * (20.0 + term_count)


def build_outcome_shift(
    system: MixedSystem, blocks: Sequence[BlockArrays], prior: ScalarPrior
) -> OutcomeShift:
    """Return one chain's record for the shift in `system`, with `prior` and the responses of `blocks`."""
    outcome, x, z = system.model.shifted_outcome, system.model.columns, system.z
    require_property(z is not None, "few coefficients beside a shift")
    assert outcome is not None and z is not None
    design = sparse.hstack([sparse.csr_array(x.T), z], format="csr")
    weights = np.linalg.solve(system.xx, x.sum(axis=1))
    constant = weights @ x
    scale = 1 / np.sqrt(max(np.mean(constant**2), 1e-6))
    return OutcomeShift(
        replace(prior, lower=max(prior.lower, outcome.lower), upper=min(prior.upper, outcome.upper)),
        *(outcome.minimum, outcome.observations, outcome.offset),
        *(scale * constant, scale * weights, system.offsets @ x, system.offsets),
        *(convert_sparse(design), convert_sparse(design.T.tocsr())),
        convert_sparse(sparse.vstack([block.projection for block in blocks], format="csr")),
        np.concatenate([block.response for block in blocks]),
        *(np.full(1, 0.5), np.zeros(1)),
    )
