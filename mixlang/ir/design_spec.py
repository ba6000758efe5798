"""What a checked model stores so that its design arrays can be built for other rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from mixlang.common.errors import Span
from mixlang.ir.contrasts import Coding
from mixlang.ir.data_expressions import DataExpr, IndexKey

LEVEL_INDEX_KEY = "."
"""The codes 0, 1, ... in a dimension's `AxisData`: the `j` of `a[j] ~ N(b[j], s)`."""


class TransformState(TypedDict):
    """The statistics, levels and codings learned from the fitted rows, as JSON values."""

    statistics: dict[str, float]
    by_group: dict[str, dict[str, float]]
    levels: dict[str, list[str]]  # of coded factors and categorical outcomes
    columns: list[str]  # those that the model names, used or not, since they decide what its names mean
    rows_filtered: int
    rows_dropped: int
    # The codings that the model's text does not determine: stored in the data, or with renamed coefficients.
    codings: NotRequired[dict[str, dict[str, Any]]]
    matrices: NotRequired[list[str]]  # the names of the labelled matrices that a fit file must hold
    bases: NotRequired[dict[str, dict[str, Any]]]  # knots and scalings, by the key of the basis


def create_empty_state() -> TransformState:
    """Return a `TransformState` that has learned nothing."""
    return TransformState(statistics={}, by_group={}, levels={}, columns=[], rows_filtered=0, rows_dropped=0)


@dataclass(frozen=True)
class FactorDeclaration:
    """A `factor` statement."""

    levels: tuple[str, ...] | None = None
    coding: Coding | None = None
    span: Span | None = None


@dataclass(frozen=True)
class IndexSpec:
    """The columns, `key`, whose labels are encoded as indices into the levels of `dimension`."""

    dimension: str
    key: IndexKey


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """The definitions of the design arrays, by their keys in an `AxisData`."""

    data_exprs: Mapping[str, DataExpr] = field(default_factory=dict)
    index_specs: Mapping[str, IndexSpec] = field(default_factory=dict)
    dimension_indices: Mapping[str, tuple[IndexKey, ...]] = field(default_factory=dict)  # of each dimension
    factors: Mapping[str, FactorDeclaration] = field(default_factory=dict)
    outcome_keys: frozenset[str] = frozenset()  # the values that only the outcomes need
    censoring_keys: frozenset[str] = frozenset()  # the values that only censoring needs
