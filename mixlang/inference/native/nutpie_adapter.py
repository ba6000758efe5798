"""The only contact with nutpie: one chain of its NUTS on compiled kernels.

This uses nutpie's compiled core as `nutpie.compile_pymc` does. That is no stable interface, so the version
is bounded and tests/inference/native/test_nutpie_adapter.py holds the contract.
"""

import sys
import threading
from collections.abc import Callable
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np
import pyarrow as pa

from mixlang.codegen import CompiledTransform, Kernel
from mixlang.common.arrays import Floats
from mixlang.inference.native.chain_config import SAMPLER_STATS, ChainConfig, ChainTrace, DivergenceError

_POLL_SECONDS = 0.1
_LEAPFROG = {"use_grad_based_mass_matrix": False}
# A step near pi would only mirror the point, which leaves its distance from the centre as it was.
_SPLIT = {"use_grad_based_mass_matrix": True, "exact_normal_trajectory": True, "max_step_size": 1.2}


def _load_core() -> Any:
    """Import nutpie's extension without its package, whose import of ArviZ takes longer than most fits."""
    if "nutpie._lib" not in sys.modules:
        package = find_spec("nutpie")
        spec = package and PathFinder.find_spec("nutpie._lib", package.submodule_search_locations)
        if not spec or not spec.loader:
            raise ModuleNotFoundError("nutpie is not installed")
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules["nutpie._lib"]


_core = _load_core()


def run_chain(
    chain: ChainConfig, report_progress: Callable[[int], None], stop: threading.Event
) -> ChainTrace:
    """Run `chain`, passing its iteration count to `report_progress`. Setting `stop` aborts it."""
    settings = _core.PyNutsSettings.Diag(chain.seed)
    settings.update(
        {
            "num_chains": 1,
            "num_tune": chain.warmup,
            "num_draws": chain.draws,
            "target_accept": chain.target_accept,
            "maxdepth": chain.max_depth,
        }
        | (_SPLIT if chain.split else _LEAPFROG)
    )
    has_diverged = threading.Event()

    def handle_progress(chains: Any) -> None:
        report_progress(chains[0].finished_draws)
        if chain.raises_on_divergence and chains[0].divergences:
            has_diverged.set()

    sampler = _core.PySampler.from_pymc(
        settings,
        1,
        _create_nutpie_model(chain.density, chain.transform, chain.start),
        _core.ProgressType.none(),
        handle_progress,
        int(1000 * _POLL_SECONDS),
        _core.PyStorage.arrow(),
    )
    while not _poll_completion(sampler):
        if stop.is_set() or has_diverged.is_set():
            sampler.abort()
            raise DivergenceError if has_diverged.is_set() else InterruptedError
    (draws,), (table,) = sampler.take_results().get_arrow_trace()
    stats = {
        name: pa.array(table.column(name))[chain.warmup :].to_numpy(zero_copy_only=False)
        for name in SAMPLER_STATS
    }
    if chain.raises_on_divergence and stats["diverging"].any():
        raise DivergenceError
    report_progress(chain.warmup + chain.draws)
    values = pa.array(draws.column("values"))[chain.warmup :].flatten().to_numpy()
    # A view would keep the warm-up in memory.
    return ChainTrace(values.reshape(chain.draws, chain.transform.out_size).copy("F"), stats)


def _poll_completion(sampler: Any) -> bool:
    try:
        sampler.wait(_POLL_SECONDS)
    except TimeoutError:
        return False
    return True


def _create_nutpie_model(density: Kernel, transform: CompiledTransform, start: Floats) -> Any:
    sizes: dict[str, int] = {}
    return _core.PyMcModel(
        _core.LogpFunc(density.address, 0, density),
        _core.ExpandFunc(transform.size, transform.out_size, transform.address, 0, transform),
        _core.PyVariable.new_variables(["values"], ["float64"], [(transform.out_size,)], sizes, {}),
        density.size,
        sizes,
        {},
        lambda seed: np.array(start),
        None,
    )
