"""A generalised linear mixed model as the peers are given it. Nothing here uses mixlang."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Prior:
    """A normal distribution, or with `df` a Student t. For a scale parameter it is truncated at zero."""

    mean: float
    scale: float
    df: float | None = None

    def __str__(self):
        arguments = f"{self.mean}, {self.scale})"
        return f"student_t({self.df}, {arguments}" if self.df else f"normal({arguments}"


@dataclass(frozen=True)
class Glmm:
    """Terms are names of columns joined by colons. A text column is sum-coded. `cor` is LKJ(2)."""

    outcome: str
    family: str  # gaussian, student, bernoulli, poisson or cumulative
    terms: tuple[str, ...]
    groups: dict[str, tuple[str, ...]]  # the slopes that vary with each group's intercept
    intercept: Prior
    b: Prior
    sd: Prior
    sigma: Prior | None = None
    centered: bool = True  # whether the intercept's prior applies at the mean of the columns
    known_sigma: str | None = None

    @property
    def formula(self):
        groups = (f"({' + '.join(('1', *slopes))}|{group})" for group, slopes in self.groups.items())
        return f"{self.outcome} ~ {' + '.join(('1', *self.terms, *groups))}"


def build_design_matrix(data, terms):
    """Build the design matrix of `terms` from `data`, without an intercept."""
    blocks = [np.empty((len(data), 0))]
    for term in terms:
        block = np.ones((len(data), 1))
        for name in term.split(":"):
            block = (block[:, :, None] * _encode_column(data[name])[:, None, :]).reshape(len(data), -1)
        blocks.append(block)
    return np.hstack(blocks)


def _encode_column(column):
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float)[:, None]
    codes, levels = pd.factorize(column, sort=True)
    return np.vstack([np.eye(len(levels) - 1), -np.ones(len(levels) - 1)])[codes]


def build_group_designs(glmm, data):
    """Yield the name, level codes, level count and slope matrix of each group of `glmm` in `data`."""
    for group, slopes in glmm.groups.items():
        codes, levels = pd.factorize(data[group], sort=True)
        yield group, codes, len(levels), build_design_matrix(data, slopes)
