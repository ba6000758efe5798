"""Initial points, and the error for a posterior that has none."""

from collections.abc import Iterator, Sequence

import numpy as np

from mixlang.backends.numpy import compute_prior_quantiles
from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.codegen import Kernel
from mixlang.common.arrays import Floats
from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.inference.reparameterization.constraints import unconstrain_interval
from mixlang.inference.reparameterization.unconstrained_space import UnconstrainedSpace
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Const, find_refs, is_scalar
from mixlang.ir.model import CheckedModel, Prior, get_centered_parameter

MAX_ATTEMPTS = 100
_INTERCEPT_VALUES = (0.5, -1.0, 10.0, -10.0)
MAX_LOG_SCALE = 30.0


def is_valid_point(kernels: Sequence[Kernel], point: Floats) -> bool:
    """Return whether all `kernels` have a finite value and gradient at `point`."""
    results = (kernel(point) for kernel in kernels)
    return all(np.isfinite(value) and np.isfinite(gradient).all() for value, gradient in results)


def jitter_point(center: Floats, density: Kernel, rng: np.random.Generator) -> Floats:
    """Return a valid point of `density` up to 2 units from `center` in each coordinate, as Stan does."""
    for halvings in range(MAX_ATTEMPTS):
        point: Floats = center + rng.uniform(-2, 2, len(center)) / 2**halvings
        if is_valid_point([density], point):
            return point
    return center


def draw_initial_point(
    space: UnconstrainedSpace, kernels: Sequence[Kernel], rng: np.random.Generator, *, central: bool
) -> Floats:
    """Return a point of `space` that is valid for `kernels`: at the priors' medians if `central`."""
    first = point = _draw_from_prior_bulk(space, rng, 0.0 if central else 0.3)
    for attempt in range(MAX_ATTEMPTS):
        if is_valid_point(kernels, point):
            return point
        if attempt % 2:
            point = _draw_from_prior_bulk(space, rng, 0.4999)
        else:  # vague priors overflow a link, and flat ones say nothing of the scale
            point = (
                rng.normal(0, 1, space.size) * 10 ** rng.uniform(-3, 1.3)
                if attempt % 4
                else (first + rng.normal(0, 10 ** rng.uniform(-1, 3), space.size))
            )
    for point in _iter_intercept_shifts(space, rng):
        if is_valid_point(kernels, point):
            return point
    raise MixlangError(
        list(_diagnose_invalid_point(space, first))
        or [Diagnostic(_NO_GRADIENT_MESSAGE, space.model.likelihoods[0].span, _FIX)]
    )


def _iter_intercept_shifts(space: UnconstrainedSpace, rng: np.random.Generator) -> Iterator[Floats]:
    """Yield the priors' medians with one scalar replaced: a link such as identity bounds an intercept."""
    center = _draw_from_prior_bulk(space, rng, 0.0)
    names = [name for name in space.slices if not space.model.get_shape(name)]
    names.sort(key=lambda name: not name.startswith("Intercept"))
    for name in names[:MAX_ATTEMPTS]:
        for value in _INTERCEPT_VALUES:
            point = center.copy()
            point[space.slices[name]] = value * rng.uniform(0.9, 1.1)
            yield point


def _draw_from_prior_bulk(space: UnconstrainedSpace, rng: np.random.Generator, width: float) -> Floats:
    """Put each parameter with a constant prior at a quantile within `width` of its median."""
    point = rng.uniform(-1, 1, space.size) * width * 4
    for part in space.block_slices:
        point[part] = 0.0
    for prior in space.model.priors:
        if prior.names[0] in space.slices:
            part = slice(space.slices[prior.names[0]].start, space.slices[prior.names[-1]].stop)
            probabilities = 0.5 + rng.uniform(-width, width, part.stop - part.start)
            if (raw := _compute_unconstrained_quantiles(prior, space.model, probabilities)) is not None:
                point[part] = np.where(np.isfinite(raw), raw, point[part])
    return point


def _compute_unconstrained_quantiles(
    prior: Prior, model: CheckedModel, probabilities: Floats
) -> Floats | None:
    parameter, exprs = get_centered_parameter(model, prior), list(iter_argument_exprs(prior.distribution))
    if parameter.kind not in ("free", "ordered") or find_refs(*exprs) or not all(map(is_scalar, exprs)):
        return None
    if prior.distribution.is_joint:
        return None
    lower = parameter.lower.value if isinstance(parameter.lower, Const) else -np.inf
    upper = parameter.upper.value if isinstance(parameter.upper, Const) else np.inf
    if not (prior.ordered or parameter.kind == "ordered"):
        raw = unconstrain_interval(compute_prior_quantiles(prior.distribution, probabilities), lower, upper)
        # The median of a vague prior such as Gamma(0.001, 0.001) is 1e-298, from which no search recovers.
        return np.where(np.isfinite(lower) & (np.abs(raw) > MAX_LOG_SCALE), np.nan, raw)
    values = compute_prior_quantiles(
        prior.distribution, np.sort(0.7 * probabilities + np.linspace(0, 0.3, len(probabilities)))
    )
    return unconstrain_interval(values, np.r_[lower, values[:-1]], upper)


_NO_GRADIENT_MESSAGE = "The model has no finite gradient at any starting point that was tried."
_FIX = "keep each argument in its range with a link such as log(mu[i]) = ..., or with a bounded prior"


def _diagnose_invalid_point(space: UnconstrainedSpace, point: Floats) -> Iterator[Diagnostic]:
    model = space.model
    for prior in model.priors:
        if not np.isfinite(space.evaluate_at(point, [build_log_prior([prior], model, space)])).all():
            yield Diagnostic(
                "This prior has no density at any starting point that was tried.", prior.span, _FIX
            )
    for likelihood in model.likelihoods:
        (pointwise,) = space.evaluate_at(point, [build_log_likelihood(likelihood, model.design.rows, space)])
        if len(rows := model.table.row_numbers[~np.isfinite(pointwise)]):
            row_list = ", ".join(map(str, rows[:8])) + (f" and {len(rows) - 8} more" if len(rows) > 8 else "")
            message = (
                f"No starting point was found at which `{likelihood.name}` is possible. At the centre of the "
                f"priors it is impossible, or an argument is out of range, in row{'s' * (len(rows) > 1)} "
                f"{row_list}."
            )
            yield Diagnostic(message, likelihood.span, _FIX)
