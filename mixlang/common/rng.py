"""Independent random number generators, keyed by purpose."""

from hashlib import blake2b

import numpy as np


def derive_rng(seed: int, *purpose: str) -> np.random.Generator:
    """Return a generator determined by `seed` and the key `purpose`, independent of other keys."""
    digest = blake2b(repr(purpose).encode(), digest_size=16).digest()
    return np.random.default_rng([int.from_bytes(digest, "little"), seed])
