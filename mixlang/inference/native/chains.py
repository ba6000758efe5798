"""Concurrent chains of NUTS or of split HMC. Either all of them finish, or none is returned."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from mixlang.inference.chain_threads import run_in_threads
from mixlang.inference.native.chain_config import ChainConfig, ChainTrace
from mixlang.inference.native.nutpie_adapter import run_chain
from mixlang.inference.native.split_hmc import run_split_chain


def run_chains(
    chains: Sequence[ChainConfig],
    cores: int,
    report_progress: Callable[[int, int], None],
    cancel: threading.Event | None = None,
) -> list[ChainTrace]:
    """Run `chains` on `cores` threads. Setting `cancel` raises `InterruptedError`."""
    total = sum(chain.warmup + chain.draws for chain in chains)
    tasks = [partial(run_split_chain if chain.short_step_limit else run_chain, chain) for chain in chains]
    return run_in_threads(tasks, cores, lambda count: report_progress(count, total), cancel)
