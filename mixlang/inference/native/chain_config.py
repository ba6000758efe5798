"""The settings and the result of one chain."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from mixlang.codegen import CompiledTransform, Kernel
from mixlang.common.arrays import Floats

SAMPLER_STATS = ("diverging", "depth", "maxdepth_reached", "n_steps", "step_size", "energy", "logp")


@dataclass(frozen=True, eq=False)
class ChainConfig:
    """The kernels and settings of one chain."""

    density: Kernel
    transform: CompiledTransform
    start: Floats
    seed: int
    warmup: int
    draws: int
    target_accept: float
    max_depth: int
    # Integrate a standard normal exactly, and only the remainder numerically (Shahbaba et al. 2014).
    split: bool = False
    # If set, the chain runs `split_hmc` instead of NUTS, with at most this step size.
    short_step_limit: float | None = None
    raises_on_divergence: bool = False  # after warm-up


class DivergenceError(Exception):
    """A chain with `raises_on_divergence` has diverged."""


@dataclass(frozen=True, eq=False)
class ChainTrace:
    """The transformed draws and the sampler's statistics after warm-up."""

    draws: Floats
    stats: dict[str, NDArray[Any]]
