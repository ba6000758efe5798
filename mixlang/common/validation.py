"""Validation of the integer, boolean and seed arguments of public functions."""

import secrets

import numpy as np

from mixlang.common.errors import MixlangError

MAX_ITERATIONS = 100_000_000
MAX_SEED = 2**63 - 1


def validate_integer(name: str, value: object, minimum: int, maximum: int = MAX_ITERATIONS) -> int:
    """Return `value` as an int from `minimum` to `maximum`, or raise an error for the argument `name`."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not minimum <= value <= maximum:
        message = f"`{name}` must be an integer from {minimum:,} to {maximum:,}, got {value!r}."
        raise MixlangError(message, fix="pass a whole number in that range")
    return int(value)


def validate_boolean(name: str, value: object) -> bool:
    """Return `value` as a bool, or raise an error for the argument `name`."""
    if not isinstance(value, bool | np.bool_):
        raise MixlangError(f"`{name}` must be a boolean, got {value!r}.", fix="pass True or False")
    return bool(value)


def resolve_seed(seed: object) -> int:
    """Validate `seed` or, if it is None, generate one of at most nine digits."""
    return secrets.randbelow(10**9) if seed is None else validate_integer("seed", seed, 0, MAX_SEED)
