"""The settings and the results of sampling, as immutable records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixlang.common.arrays import Floats

DEFAULT_WARMUP = 1000
IMPORTED_SAMPLER = "an imported PyMC trace"  # `Settings.sampler` when the user sampled, with an unknown seed
GIBBS_SAMPLER = "a collapsed Gibbs sampler"
SPLIT_SAMPLER = "split Hamiltonian Monte Carlo"
NATIVE_SAMPLERS = ("", GIBBS_SAMPLER, SPLIT_SAMPLER)  # each `Settings.sampler` of that backend; "" is NUTS
# ArviZ's and PyMC's name for each key of `Posterior.stats`.
ARVIZ_STAT_NAMES = {
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "energy": "energy",
    "logp": "lp",
}


@dataclass(frozen=True)
class Settings:
    """The options of a fit. The field names are keys in a fit file."""

    chains: int = 4
    warmup: int = DEFAULT_WARMUP
    draws: int = 1000  # kept in each chain, after thinning
    thin: int = 1
    seed: int = 1
    target_accept: float | None = None  # None: chosen to suit the posterior
    max_depth: int = 10
    optimize: bool = True
    prior_only: bool = False
    backend: str = "native"
    # Keywords for `pm.sample`. They may be arbitrary objects, so a fit file never holds them.
    sampler_options: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    sampler: str = ""  # description of a sampler other than the native NUTS, with its options
    # Whether the sampler chooses the warm-up. In a fit's settings, `warmup` is then the length that it chose.
    is_warmup_adaptive: bool = False

    @property
    def max_warmup(self) -> int:
        """The longest warm-up that these settings allow."""
        return DEFAULT_WARMUP if self.is_warmup_adaptive else self.warmup


@dataclass(frozen=True)
class ParameterElement:
    """One scalar of a parameter, at the flat index `index`."""

    parameter: str
    index: int


@dataclass(frozen=True)
class Mode:
    """A local maximum of the posterior, with the Laplace approximation of its probability `weight`.

    `quantiles` has the 16, 50 and 84% points within the mode for each of `ModeSearch.elements`.
    """

    weight: float
    is_relevant: bool  # whether omitting it would change an estimate
    quantiles: tuple[tuple[float, float, float], ...]


@dataclass(frozen=True)
class PriorConflict:
    """An element whose maximum-likelihood `estimate` is far in a tail of its prior."""

    element: ParameterElement
    estimate: float


@dataclass(frozen=True)
class ModeSearch:
    """The result of the search before sampling. `modes` is empty if it found only one."""

    elements: tuple[ParameterElement, ...] = ()  # those that best separate the modes
    modes: tuple[Mode, ...] = ()  # in descending order of weight
    conflicts: tuple[PriorConflict, ...] = ()

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> ModeSearch:
        """Invert `dataclasses.asdict`, after a round trip of `fields` through JSON."""
        return cls(
            tuple(ParameterElement(**element) for element in fields.get("elements", ())),
            tuple(
                Mode(mode["weight"], mode["is_relevant"], tuple(map(tuple, mode["quantiles"])))
                for mode in fields.get("modes", ())
            ),
            tuple(
                PriorConflict(ParameterElement(**c["element"]), c["estimate"])
                for c in fields.get("conflicts", ())
            ),
        )


@dataclass(frozen=True, eq=False)
class Posterior:
    """The draws. Every array starts with the axes (chain, draw). A correlation parameter is a full matrix.

    `stats` holds diverging, depth, maxdepth_reached, n_steps, step_size, energy and logp; it is empty when
    the draws are independent ones from the prior.
    """

    values: Mapping[str, Floats]
    stats: Mapping[str, NDArray[Any]]
    settings: Settings
    timings: Mapping[str, float]  # seconds under "prepare" and "sample"
    modes: ModeSearch = ModeSearch()
    versions: Mapping[str, str] | None = None  # of the packages that sampled; None for the installed ones

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", {name: _by_element(x) for name, x in self.values.items()})

    @property
    def draws(self) -> dict[str, Floats]:
        """The values with the chains joined end to end."""
        return {name: value.reshape(-1, *value.shape[2:]) for name, value in self.values.items()}


def _by_element(values: Floats) -> Floats:
    """The same array with each element's draws side by side in memory, as every result reads them."""
    stored = np.ascontiguousarray(np.moveaxis(values, (0, 1), (-2, -1)))
    return np.moveaxis(stored, (-2, -1), (0, 1))
