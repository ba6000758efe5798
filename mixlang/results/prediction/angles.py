"""Arithmetic on the angles of a circular outcome, in radians."""

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.ir.model import Likelihood


def wrap_angles(angles: Floats) -> Floats:
    """Return `angles` in the range from -pi to pi."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def unwrap_draws(draws: Floats) -> Floats:
    """Return `draws` within half a turn of their mean direction along the first axis."""
    direction = np.arctan2(np.sin(draws).mean(axis=0), np.cos(draws).mean(axis=0))
    return np.asarray(direction + wrap_angles(draws - direction))


def reject_circular_outcome(likelihood: Likelihood, score_name: str) -> None:
    """Raise if `likelihood` is circular, so that `score_name` would depend on the origin of its angles."""
    if likelihood.distribution.is_circular:
        message = f"`{likelihood.name}` is an angle, so it has no {score_name}."
        raise MixlangError(message, likelihood.span, "use accuracy() or loo()")
