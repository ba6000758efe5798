"""Results on dependent rows, which are computed on whole series and read in blocks of rows."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np

from mixlang.backends.dependence.series import ResidualModel
from mixlang.common.arrays import Floats, Ints
from mixlang.common.errors import MixlangError
from mixlang.ir.evaluate import Draws
from mixlang.ir.expressions import AxisData, find_refs
from mixlang.ir.model import CheckedModel, Likelihood
from mixlang.results.variables import count_draws

ROW_INDEX_KEY = "\0row"  # in `AxisData.codes`; no index of a model has such a key
VALUES_PER_PAGE = 1 << 25
VALUES_PER_CHUNK = 1 << 19

type ChunkFunction = Callable[[slice], Floats]
"""Maps a slice of the draws to values with axes (draw, row)."""


class RowPages:
    """A matrix of draws by rows, which `compute_chunk` computes by draws and callers read by rows.

    `compute_chunk` works on `series_row_count` rows, which determines its number of draws. A matrix of more
    than one page is transposed through an unnamed temporary file, so that memory is bounded and time linear.
    """

    def __init__(
        self, compute_chunk: ChunkFunction, draw_count: int, row_count: int, *, series_row_count: int
    ) -> None:
        self._compute_chunk, self._draw_count, self._row_count = compute_chunk, draw_count, row_count
        self._chunk_size = max(1, VALUES_PER_CHUNK // series_row_count)
        self._page_size = max(1, VALUES_PER_PAGE // draw_count)
        self._pages: dict[int, Floats] = {}
        self._lock = Lock()

    def _iter_chunks(self) -> Iterator[tuple[int, Floats]]:
        for start in range(0, self._draw_count, self._chunk_size):
            with np.errstate(all="ignore"):
                values = self._compute_chunk(slice(start, start + self._chunk_size))
            yield start, values

    @cached_property
    def _file(self) -> IO[bytes]:
        """Return a file of the pages in order, each with axes (draw, row)."""
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        for start, values in self._iter_chunks():
            for first_row in range(0, self._row_count, self._page_size):
                part = values[:, first_row : first_row + self._page_size]
                file.seek((first_row * self._draw_count + start * part.shape[1]) * part.itemsize)
                file.write(part.tobytes())
        return file

    def _read_page(self, page: int) -> Floats:
        first_row = page * self._page_size
        values = np.empty((self._draw_count, min(self._page_size, self._row_count - first_row)))
        if self._row_count <= self._page_size:
            for start, chunk in self._iter_chunks():
                values[start : start + len(chunk)] = chunk
            return values
        self._file.seek(first_row * self._draw_count * values.itemsize)
        return np.frombuffer(self._file.read(values.nbytes)).reshape(values.shape)

    def get_rows(self, rows: Ints) -> Floats:
        """Return the values of all draws at the indices `rows`."""
        pages, offsets = np.divmod(rows, self._page_size)
        values = np.empty((self._draw_count, len(rows)), order="F")
        with self._lock:
            for page in np.unique(pages).tolist():
                if page not in self._pages:  # another thread may still need the previous page
                    self._pages = dict(list(self._pages.items())[-1:])
                    self._pages[page] = self._read_page(page)
                values[:, pages == page] = self._pages[page][:, offsets[pages == page]]
        return values


def add_row_indices(axis_data: AxisData) -> AxisData:
    """Return `axis_data` with each row's index under `ROW_INDEX_KEY`, which identifies it in any block."""
    return replace(axis_data, codes={**axis_data.codes, ROW_INDEX_KEY: np.arange(axis_data.size)})


def slice_draws(draws: Draws, chunk: slice) -> tuple[Draws, int]:
    """Return the slice `chunk` of `draws`, and its length."""
    sliced = {name: values[chunk] for name, values in draws.items()}
    return sliced, count_draws(sliced)


def build_series_log_lik(
    likelihood: Likelihood, axis_data: AxisData, draws: Draws, *, sums_to_joint: bool
) -> Callable[[AxisData], Floats]:
    """Return a function from a block of `add_row_indices(axis_data)` to `likelihood` under `draws`.

    `axis_data` must hold whole series. The result has axes (row, draw). `SortedSeries.compute_log_lik`
    describes `sums_to_joint`.
    """
    series = ResidualModel.from_likelihood(likelihood).sort_rows(axis_data)

    def compute_chunk(chunk: slice) -> Floats:
        return series.compute_log_lik(*slice_draws(draws, chunk), sums_to_joint=sums_to_joint)

    pages = RowPages(compute_chunk, count_draws(draws), axis_data.size, series_row_count=axis_data.size)
    return lambda block: pages.get_rows(block.codes[ROW_INDEX_KEY]).T


def reject_dependent_rows(model: CheckedModel, method: str, fix: str) -> None:
    """Raise with `fix` if `model` has a residual structure, which `method` would ignore."""
    for likelihood in model.likelihoods:
        if likelihood.dependence:
            message = (
                f"{method} needs independent rows, but `{likelihood.name}` has "
                f"{likelihood.dependence.description}."
            )
            raise MixlangError(message, likelihood.span, fix)


def reject_split_series(model: CheckedModel, labels: Ints, requirement: str) -> None:
    """Raise with `requirement` if `labels`, one for each row of `model`, vary within a dependent series."""
    for likelihood in model.likelihoods:
        if (dependence := likelihood.dependence) is None:
            continue
        codes = model.design.rows.values[dependence.series_key]
        _, first_rows, series = np.unique(codes, return_index=True, return_inverse=True)
        if (is_split := labels != labels[first_rows][series]).any():
            row = is_split.argmax()
            first, second = model.table.row_numbers[[first_rows[series[row]], row]]
            raise MixlangError(
                f"`{likelihood.name}` has {dependence.description}, so {requirement}, but rows {first} and "
                f"{second} of one series are separate.",
                likelihood.span,
                "use loo() without refitting"
                + ", or kfold with `by` a column of whole series" * bool(series.any()),
            )


def find_dependence_parameters(model: CheckedModel) -> set[str]:
    """Return the parameters that the residual structures of `model` use."""
    structures = [
        likelihood.dependence.structure for likelihood in model.likelihoods if likelihood.dependence
    ]
    names = {ref.name for structure in structures for ref in find_refs(*structure.exprs)}
    return names.union(filter(None, (structure.correlation_name for structure in structures)))
