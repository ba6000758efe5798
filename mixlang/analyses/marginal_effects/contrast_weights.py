"""Contrasts as weights on the cells of a marginal query, and their values as differences or ratios."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from mixlang.analyses.marginal_effects.query import MarginalQuery
from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_value_list, suggest_names
from mixlang.data.levels import find_level_indices
from mixlang.data.table import format_label

type CustomWeights = Mapping[str, Mapping[Any, float]]
type SingleMethod = Literal["pairwise", "reference", "successive", "poly"] | CustomWeights
type ContrastMethod = SingleMethod | Sequence[SingleMethod]
type Comparison = Literal["difference", "ratio", "odds_ratio"]
type Levels = Sequence[tuple[Any, ...]]  # the values of the compared predictors in each cell

METHOD_NAMES = ("pairwise", "reference", "successive", "poly")
COMPARISON_LINKS = {"difference": None, "ratio": "log", "odds_ratio": "logit"}
DEGREE_NAMES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
MAX_CONTRASTS = 10_000
MEAN_PRECISION, SLOPE_PRECISION = 1e-14, 1e-8  # relative; a slope is a finite difference


@dataclass(frozen=True)
class Contrast:
    """`weights` by cell index, with one of `labels` for each factor of an interaction."""

    labels: tuple[str, ...]
    weights: Mapping[int, float]


def build_contrasts(
    query: MarginalQuery, names: list[str], method: ContrastMethod, *, interaction: bool, operator: str
) -> tuple[list[Contrast], pd.DataFrame]:
    """Return the contrasts of the predictors `names` within the other columns of `query`, and their labels.

    With `interaction`, each is a product of one contrast for each predictor. `operator` joins two labels.
    """
    factors = [[name] for name in names] if interaction else [names]
    methods = _list_methods(method, len(factors))
    if interaction and len(names) < 2:
        message = f"`interaction` requires two or more predictors in `of`, got {len(names)}."
        raise MixlangError(message, fix='write contrasts(["A", "B"], interaction=True)')
    stratum_columns = [str(name) for name in query.cells if name not in names]
    stratum_codes = query.rank_cells(stratum_columns)
    factor_codes = [query.rank_cells(columns) for columns in factors]
    contrasts: list[Contrast] = []
    for cells in pd.Series(stratum_codes).groupby(stratum_codes).indices.values() if names else ():
        factor_contrasts, positions = [], []
        for columns, codes, factor_method in zip(factors, factor_codes, methods, strict=True):
            _, first, position = np.unique(codes[cells], return_index=True, return_inverse=True)
            levels = list(query.cells[columns].iloc[cells[first]].itertuples(index=False, name=None))
            is_numeric = all(name in query.numeric_columns for name in columns)
            factor_contrasts.append(list(_iter_contrasts(levels, factor_method, operator, is_numeric)))
            positions.append(position.tolist())
        _validate_contrast_count(math.prod(map(len, factor_contrasts)), methods)
        cell_by_positions = dict(zip(zip(*positions, strict=True), map(int, cells), strict=True))
        contrasts += [_multiply_contrasts(parts, cell_by_positions) for parts in product(*factor_contrasts)]
    if not contrasts:
        message = (
            f"There are no two values of {format_value_list(names) if names else 'a predictor'} to compare."
        )
        raise MixlangError(message, fix="name a predictor that varies within each level of `by`")
    labels = pd.DataFrame([contrast.labels for contrast in contrasts], columns=list(map(":".join, factors)))
    strata = query.cells[stratum_columns].iloc[[next(iter(contrast.weights)) for contrast in contrasts]]
    return contrasts, pd.concat([labels, strata.reset_index(drop=True)], axis="columns")


def apply_contrasts(
    values: Floats, contrasts: Sequence[Contrast], precision: float = MEAN_PRECISION
) -> Floats:
    """Return the weighted sums of `values` (draws by cells by entries), as draws by contrasts by entries.

    A sum within the relative `precision` of `values` in every draw is 0, as is an interaction in an additive
    model. Its rounding error would otherwise get a direction and a test.
    """
    sums = []
    for contrast in contrasts:
        terms = values[:, list(contrast.weights)] * np.array(list(contrast.weights.values()))[:, None]
        total, tolerance = terms.sum(axis=1), precision * np.abs(terms).sum(axis=1).max(axis=0)
        sums.append(np.where((np.abs(total) < tolerance).all(axis=0) & np.isfinite(tolerance), 0.0, total))
    return np.stack(sums, axis=1)


def compute_ratios(
    query: MarginalQuery, values: Floats, contrasts: Sequence[Contrast], comparison: Comparison
) -> Floats:
    """Return the exponentials of `contrasts` of the log or logit of `values`, as `comparison` selects."""
    link = COMPARISON_LINKS[comparison]
    for contrast in contrasts:
        weights = list(contrast.weights.values())
        if abs(total := math.fsum(weights)) > 1e-9 * max(map(abs, weights)):
            message = f"The weights of a ratio must add up to 0, got {total:g} for `{contrast.labels[0]}`."
            raise MixlangError(message, fix='change the weights, or give comparison="difference"')
    if query.link is not None:
        if query.link != link:
            message = (
                f'comparison="{comparison}" on the linear scale requires a {link} link, got {query.link}.'
            )
            raise MixlangError(message, fix='leave out scale="linear"')
        return np.exp(apply_contrasts(values, contrasts))
    if query.is_outcome_transformed:
        message = f"A ratio of values of {query.scale} is not a ratio of the outcome."
        raise MixlangError(message, fix='give back_transform="median" or "mean"')
    if link == "logit" and not query.is_probability:
        message = f'comparison="odds_ratio" requires a probability, got {query.scale}.'
        raise MixlangError(message, fix='give comparison="ratio" or "difference"')
    with np.errstate(all="ignore"):
        linked = np.log(values) - (np.log1p(-values) if link == "logit" else 0)
        log_ratios = apply_contrasts(linked, contrasts)
    if invalid_count := int((~np.isfinite(log_ratios)).any(axis=(1, 2)).sum()):
        domain = "between 0 and 1" if link == "logit" else "positive"
        message = (
            f'comparison="{comparison}" requires values that are {domain}, and in {invalid_count:,} of '
            f"{len(values):,} draws they are not."
        )
        raise MixlangError(message, fix='give comparison="difference"')
    return np.exp(log_ratios)


def describe_polynomial_weights(contrasts: Sequence[Contrast]) -> str:
    """Return a note that states the weights of the first of `contrasts`, which sets the unit of a trend."""
    weights = format_value_list(f"{weight:g}" for weight in contrasts[0].weights.values())
    return f"Trends treat the levels as equally spaced. The weights of the first row are {weights}."


def _list_methods(method: ContrastMethod, factor_count: int) -> list[SingleMethod]:
    methods: list[Any] = list(method) if isinstance(method, list | tuple) else [method] * factor_count
    if len(methods) != factor_count:
        message = f"`method` must have length {factor_count}, got {len(methods)}."
        raise MixlangError(message, fix="give one method, or one for each predictor with interaction=True")
    for each in methods:
        if not (each if isinstance(each, Mapping) else isinstance(each, str) and each in METHOD_NAMES):
            fix = 'give "pairwise", "reference", "successive", "poly" or {"name": {"level": weight}}'
            raise MixlangError(f"`method` has the unknown value {each!r}.", fix=fix)
    return methods


def _validate_contrast_count(count: int, methods: Sequence[SingleMethod]) -> None:
    if count > MAX_CONTRASTS and (methods[1:] or methods[0] == "pairwise"):
        message = f"There are {count:,} pairs to compare, and the limit is {MAX_CONTRASTS:,}."
        raise MixlangError(message, fix='choose levels with at=, or give method="reference"')


def _iter_contrasts(
    levels: Levels, method: SingleMethod, operator: str, is_numeric: bool
) -> Iterator[Contrast]:
    """Yield the contrasts of `method`, with weights by index into `levels`."""
    labels, count = [" ".join(map(format_label, level)) for level in levels], len(levels)
    if isinstance(method, Mapping):
        for name, weights in method.items():
            yield Contrast((str(name),), _resolve_weights(str(name), weights, labels))
    elif method == "poly":
        _validate_spacing(levels, is_numeric)
        for name, coefficients in zip(DEGREE_NAMES, _iter_polynomials(count), strict=False):
            yield Contrast((name,), dict(enumerate(coefficients)))
    else:
        if method == "pairwise":
            _validate_contrast_count(count * (count - 1) // 2, [method])
        pairs = (
            combinations(range(count), 2)
            if method == "pairwise"
            else ((k, 0 if method == "reference" else k - 1) for k in range(1, count))
        )
        for a, b in pairs:
            yield Contrast((f"{labels[a]} {operator} {labels[b]}",), {a: 1.0, b: -1.0})


def _resolve_weights(name: str, weights: object, labels: list[str]) -> dict[int, float]:
    """Return the `weights` of the contrast `name` by index into `labels`."""
    if not (
        isinstance(weights, Mapping)
        and all(isinstance(weight, Real) and math.isfinite(weight) for weight in weights.values())
        and any(weights.values())
    ):
        message = f"The contrast `{name}` must map levels to finite weights, not all 0, got {weights!r}."
        raise MixlangError(message, fix='write method={"name": {"a": 1, "b": -1}}')
    resolved: dict[int, float] = {}
    for level, weight in weights.items():
        label = " ".join(map(format_label, level if isinstance(level, tuple) else (level,)))
        matches = [index for index, other in enumerate(labels) if other == label]
        matches = matches or [int(index) for index in find_level_indices([label], labels) if index >= 0]
        if not matches:
            message = f"The contrast `{name}` names `{label}`, which is not among the compared levels."
            raise MixlangError(message, fix=suggest_names(label, labels))
        if matches[1:] or matches[0] in resolved:
            message = f"The contrast `{name}` names `{label}` twice, or several levels have that label."
            raise MixlangError(message, fix="give each level one weight")
        resolved[matches[0]] = float(weight)
    return resolved


def _validate_spacing(levels: Levels, is_numeric: bool) -> None:
    if len(levels[0]) > 1:
        message = f'method="poly" requires one predictor in `of`, got {len(levels[0])}.'
        raise MixlangError(message, fix="move the others to `by`, or give interaction=True")
    if is_numeric and levels[1:]:
        values = [float(level[0]) for level in levels]
        if not np.allclose(steps := np.diff(values), steps[0], rtol=1e-6, atol=0):
            listed_values = format_value_list(map(format_label, values))
            message = f'method="poly" requires equally spaced values, got {listed_values}.'
            raise MixlangError(message, fix="choose values with at=, or give the weights as `method`")


def _iter_polynomials(count: int) -> Iterator[list[float]]:
    """Yield the orthogonal polynomials on `count` equally spaced points, each as coprime integers."""
    points = [Fraction(2 * k - count + 1, 2) for k in range(count)]
    previous, current = [Fraction(1)] * count, points
    for degree in range(1, count):
        multiple = math.lcm(*(value.denominator for value in current))
        integers = [int(value * multiple) for value in current]
        divisor = math.gcd(*integers)
        yield [value / divisor for value in integers]
        factor = Fraction(degree**2 * (count**2 - degree**2), 4 * (4 * degree**2 - 1))  # Gram's recurrence
        previous, current = (
            current,
            [x * a - factor * b for x, a, b in zip(points, current, previous, strict=True)],
        )


def _multiply_contrasts(
    parts: Sequence[Contrast], cell_by_positions: Mapping[tuple[int, ...], int]
) -> Contrast:
    labels, weights = tuple(part.labels[0] for part in parts), {}
    for entries in product(*(part.weights.items() for part in parts)):
        if (cell := cell_by_positions.get(tuple(position for position, _ in entries))) is None:
            message = (
                f"The interaction contrast {' by '.join(labels)} needs a combination that does not occur."
            )
            raise MixlangError(message, fix="compare crossed predictors, or choose levels with at=")
        weights[cell] = math.prod(weight for _, weight in entries)
    return Contrast(labels, weights)
