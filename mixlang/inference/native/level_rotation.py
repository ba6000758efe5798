"""Rotation of a normal likelihood's rows onto the independent components of correlated levels.

A gradient then costs time linear in the number of levels, where the product with their basis is quadratic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mixlang.common.arrays import Floats, Ints
from mixlang.inference.native.compressed_likelihood import CompressedLikelihood
from mixlang.inference.reparameterization.level_basis import get_component_name
from mixlang.ir.distributions import DistributionCall
from mixlang.ir.evaluate import evaluate_expression
from mixlang.ir.expressions import AxisData, Const, Data, Expr, Linear, Ref, Term, is_scalar
from mixlang.ir.model import Likelihood

_INDEX_KEY, _OUTCOME_KEY = "\0component", "\0outcome"  # no column of data has such a key
_TOLERANCE = 1e-9


def rotate_level_rows(
    likelihood: Likelihood, axis_data: AxisData, bases: Mapping[str, Floats]
) -> list[CompressedLikelihood] | None:
    """Return likelihoods with the total of `likelihood` over `axis_data`, on the components of `bases`.

    `bases` maps the components of a vector to its levels. Return None unless the rows are normal with one sd,
    and their only group effects are intercepts whose `bases` the row counts leave orthogonal.
    """
    distribution = likelihood.distribution
    mean, sd = distribution.location, distribution.scale
    mean = Linear((Term(mean),)) if isinstance(mean, Ref) else mean
    if likelihood.dependence or likelihood.row_keys or not distribution.is_normal:
        return None
    if not (isinstance(mean, Linear) and sd and is_scalar(sd)):
        return None
    grouped = [term for term in mean.terms if isinstance(term.ref.index, str)]
    if not grouped or any(term.ref.name not in bases or term.column != Const(1.0) for term in grouped):
        return None
    codes, *other_codes = (axis_data.codes[str(term.ref.index)] for term in grouped)
    if not all(np.array_equal(codes, each) for each in other_codes):
        return None
    if not (factors := _factorize_bases([bases[term.ref.name] for term in grouped], codes)):
        return None

    dense = [term for term in mean.terms if term not in grouped]
    outcome = axis_data.values[likelihood.outcomes[0]] - evaluate_expression(mean.offset, axis_data, {})[0]
    columns = (evaluate_expression(term.column, axis_data, {})[0] for term in dense)
    between, within = _split_rows(np.column_stack(np.broadcast_arrays(*columns, outcome)), codes)

    def build_piece(
        terms: Sequence[Term], columns: Floats, counts: Floats | None = None
    ) -> CompressedLikelihood:
        keys = [f"\0{position}" for position in range(len(terms))]
        products = tuple(replace(term, column=Data(key)) for term, key in zip(terms, keys, strict=True))
        location: Expr = Linear(products) if products else Const(0.0)
        normal = DistributionCall("Normal", {"mu": location, "sd": sd})
        values = dict(zip([*keys, _OUTCOME_KEY], columns.T, strict=True))
        rows = AxisData(len(columns), values, {_INDEX_KEY: np.arange(len(columns))})
        return CompressedLikelihood(
            replace(likelihood, outcomes=(_OUTCOME_KEY,), distribution=normal), rows, counts
        )

    rotation, norms = factors
    components = [replace(term, ref=Ref(get_component_name(term.ref.name), _INDEX_KEY)) for term in grouped]
    # The pieces have more rows than the data if this count is negative, and it then cancels their constants.
    zero_row_count = float(axis_data.size - len(between) - len(within))
    return [
        build_piece([*components, *dense], np.column_stack([*norms, rotation.T @ between])),
        build_piece(dense, within),
        build_piece([], np.zeros((1, 1)), np.array([zero_row_count])),
    ]


def _factorize_bases(bases: Sequence[Floats], codes: Ints) -> tuple[Floats, list[Floats]] | None:
    """Factor each of `bases`, weighted by `codes`, into one orthogonal matrix and its own column scales."""
    counts = np.bincount(codes, minlength=len(bases[0]))
    if not counts.all():
        return None
    weighted = [np.sqrt(counts)[:, None] * basis for basis in bases]
    rotation = weighted[0] / np.linalg.norm(weighted[0], axis=0)
    norms = [np.einsum("lk,lk->k", rotation, each) for each in weighted]
    probe = np.random.default_rng(0).normal(size=len(counts))
    is_orthogonal = np.allclose(rotation.T @ (rotation @ probe), probe, rtol=0, atol=_TOLERANCE)
    is_shared = all(
        np.abs(each / scales - rotation).max() < _TOLERANCE
        for each, scales in zip(weighted, norms, strict=True)
    )
    return (rotation, norms) if is_orthogonal and is_shared else None


def _split_rows(matrix: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Return the weighted means of `matrix` by `codes`, and the R factor of the deviations from them."""
    counts = np.bincount(codes)[:, None]
    means = np.column_stack([np.bincount(codes, column) for column in matrix.T]) / counts
    return np.sqrt(counts) * means, np.asarray(np.linalg.qr(matrix - means[codes], mode="r"), float)
