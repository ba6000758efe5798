"""Selection of a likelihood, and iteration over blocks of its rows."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.inference.progress import report_wait_progress
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel, Likelihood

VALUES_PER_BLOCK = 1 << 18  # amortizes the interpreter's overhead, and fits in the CPU cache
VALUES_PER_COMPILED_BLOCK = 1 << 20  # a kernel keeps one row at a time in the cache
RETAINED_BYTES = 30 << 20  # glibc ignores a size above 32 MiB
MIN_COMPILED_VALUES = 1 << 22
MIN_COMPILED_DRAWS = 100


def is_worth_compiling(row_count: int, draw_count: int) -> bool:
    """Return whether a result of `row_count` rows and `draw_count` draws repays the time to compile it."""
    return draw_count >= MIN_COMPILED_DRAWS and row_count * draw_count >= MIN_COMPILED_VALUES


def run_row_function(
    function: Callable[..., Sequence[Any]], *arrays: Floats, is_compiled: bool, **constants: Hashable
) -> Sequence[Floats]:
    """Return `function(*arrays, **constants)`, which treats each row alike, in NumPy or as a kernel."""
    if not is_compiled:
        with np.errstate(all="ignore"):
            return function(*arrays, **constants)
    from mixlang.codegen.rowwise.kernel import run_compiled  # slow to import

    return run_compiled(function, *(np.ascontiguousarray(x, float) for x in arrays), out=(), **constants)


def iter_row_blocks(
    axis_data: AxisData, values_per_row: int, *, is_compiled: bool = False
) -> Iterator[tuple[slice, AxisData]]:
    """Yield the slice and data of each block of `axis_data`, sized for `values_per_row` values in a row."""
    # Freeing a large array raises glibc's thresholds for returning memory to the system. Otherwise the
    # temporaries of every block are unmapped and faulted in again, which takes longer than filling them.
    np.empty(RETAINED_BYTES, np.uint8)
    rows_per_block = max(
        1, (VALUES_PER_COMPILED_BLOCK if is_compiled else VALUES_PER_BLOCK) // values_per_row
    )
    for start in range(0, axis_data.size, rows_per_block):
        stop = min(start + rows_per_block, axis_data.size)
        report_wait_progress(start, axis_data.size)
        yield slice(start, stop), axis_data.take(np.arange(start, stop))


def count_entries(*likelihoods: Likelihood) -> int:
    """Return the largest number of values per row and draw among `likelihoods`: categories or outcomes."""
    return max(max(len(likelihood.categories), len(likelihood.outcomes)) for likelihood in likelihoods)


def find_likelihood(model: CheckedModel, response: str | None) -> Likelihood:
    """Return the likelihood whose outcome or column is `response`, which may be None if there is only one."""
    names = [likelihood.name for likelihood in model.likelihoods]
    if response is None:
        if len(model.response_likelihoods) == 1:
            return model.response_likelihoods[0]
        raise MixlangError(
            f"The model has {len(names)} outcomes.",
            fix="choose one: " + " or ".join(f"response={name!r}" for name in names),
        )
    matches = [likelihood for likelihood in model.likelihoods if likelihood.name == response]
    matches = matches or [likelihood for likelihood in model.likelihoods if response in likelihood.columns]
    if len(matches) != 1:
        raise MixlangError(f"The model has no outcome `{response}`.", fix=suggest_names(str(response), names))
    return matches[0]
