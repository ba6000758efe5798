"""The choice between the backends that sample a posterior."""

import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mixlang.common.deferred import pause_garbage_collection
from mixlang.inference.gibbs.selection import allows_gibbs, require_advantage
from mixlang.inference.gibbs.structure import UnsuitableModelError, recognize_model
from mixlang.inference.posterior import Posterior, Settings
from mixlang.ir.model import CheckedModel

BACKENDS = ("native", "pymc")


def run_inference(
    model: CheckedModel,
    settings: Settings,
    *,
    cores: int | None,
    progress: bool,
    stop: threading.Event | None = None,
) -> Posterior:
    """Sample `model` with `settings.backend`. Setting `stop` from another thread raises `InterruptedError`.

    Draws from the prior are independent and need no sampler, so they are the same on every backend.
    """
    # The samplers are slow to import.
    if settings.backend == "pymc" and not settings.prior_only:
        with pause_garbage_collection():
            from mixlang.inference.pymc_sampler import sample_with_pymc

        return sample_with_pymc(model, settings, cores=cores, progress=progress, stop=stop)
    settings = replace(settings, sampler="")  # a refit has the settings of an earlier fit
    if allows_gibbs(settings):
        with suppress(UnsuitableModelError, np.linalg.LinAlgError):
            mixed_model = recognize_model(model)
            require_advantage(mixed_model)
            with pause_garbage_collection():
                from mixlang.inference.gibbs.run import sample_with_gibbs

            return sample_with_gibbs(model, mixed_model, settings, cores=cores, progress=progress, stop=stop)
    with pause_garbage_collection():
        from mixlang.inference.native.run import sample_posterior

    return sample_posterior(model, settings, cores=cores, progress=progress, stop=stop)
