"""The state of a REPL: the model buffer, its undo history and the fits by name."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from mixlang.api.fit import Fit
from mixlang.api.model import Model
from mixlang.common.errors import MixlangError
from mixlang.common.paths import resolve_local_path
from mixlang.compiler.resolve.incomplete_program import find_undefined_names
from mixlang.data.options import READ_OPTION_HELP
from mixlang.data.table import Table
from mixlang.frontends import terminal
from mixlang.frontends.likelihood import AnyFit, has_posterior
from mixlang.frontends.options import FORMULA_OPTION_NAMES, CommandOptions, reject_options, select_options
from mixlang.frontends.session import Session, get_data_file, reject_normal_scale

CURRENT_TARGET = ""  # denotes the model buffer, or the latest fit


@dataclass(frozen=True)
class ModelBuffer:
    """The model source being edited. Its `data` path is relative to the working directory."""

    text: str = ""
    read_options: CommandOptions = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """Parse the buffer's text into a model."""
        return Model(self.text)


class Workspace(Session):
    """A session with a current model and named fits."""

    def __init__(self) -> None:
        self.buffer = ModelBuffer()
        self.undo_stack: list[ModelBuffer] = []
        self.fits_by_name: dict[str, AnyFit] = {}  # in order of creation
        self.buffers_by_fit: dict[str, ModelBuffer] = {}  # the source of each fit
        self.managed_files: set[Path] = set()
        self.data: Table | None = None
        self.last_entry = ""  # equations that the next line may continue
        self.normal_scale: str | None = None  # for pasted LaTeX
        self.assumed_sd_lines: set[str] = set()  # pasted lines that a pasted variance would make ambiguous
        self._table_cache: tuple[object, Table] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Return the column names of the current data."""
        return () if self.data is None else tuple(self.data.columns)

    def update_buffer(self, text: str, read_options: CommandOptions | None = None) -> None:
        """Set the buffer to `text` and `read_options` (by default unchanged), and record an undo step."""
        options = (
            self.buffer.read_options
            if read_options is None
            else select_options(read_options, READ_OPTION_HELP)
        )
        if (buffer := ModelBuffer(text, options)) != self.buffer:
            previous_buffer = self.buffer
            self._activate_buffer(buffer)
            self.undo_stack.append(previous_buffer)

    def undo(self) -> None:
        """Restore the previous buffer."""
        if not self.undo_stack:
            raise MixlangError("There is nothing to undo.")
        self._activate_buffer(self.undo_stack[-1])
        self.undo_stack.pop()

    def _activate_buffer(self, buffer: ModelBuffer) -> None:
        path = get_data_file(buffer.model)
        try:
            self.data = None if path is None else self.read_table(path, buffer.read_options)
        except MixlangError as error:  # keep the model, since :data can set another file
            if self.data is not None or path != get_data_file(self.buffer.model):
                terminal.print_warning(str(error))
            self.data = None
        self.buffer, self.last_entry = buffer, ""

    def get_source(self, name: str) -> str:
        """Return the source of the fit called `name`, or of the buffer for `CURRENT_TARGET`."""
        return self.buffer.text if name == CURRENT_TARGET else self.resolve_any_fit(name, {}).model.source

    def find_undefined_names(self) -> list[str]:
        """Return the names that the buffer uses but neither it nor the data defines."""
        return find_undefined_names(self.buffer.model.program, self.data)

    def read_table(self, path: str | Path, options: CommandOptions) -> Table:
        """Read `path` with `options`, reusing the last table if neither has changed."""
        try:
            file = resolve_local_path(str(path))
            status = file.stat()
        except OSError:
            return super().read_table(path, options)
        key = (file.resolve(), status.st_mtime_ns, status.st_size, select_options(options, READ_OPTION_HELP))
        if self._table_cache is None or self._table_cache[0] != key:
            self._table_cache = key, super().read_table(path, options)
        return self._table_cache[1]

    def get_data_source(self, options: CommandOptions) -> tuple[Path, CommandOptions]:
        """Return the data file and read options in `options`, or else those of the buffer."""
        if "data" in options:
            return super().get_data_source(options)
        if (path := get_data_file(self.buffer.model)) is None:
            raise MixlangError("There is no data yet.", fix="type :data FILE")
        return path, {**self.buffer.read_options, **options}

    def resolve_model(self, target: str, options: CommandOptions) -> Model:
        """Resolve `target`, which may also be `CURRENT_TARGET` or the name of a stored fit."""
        if target != CURRENT_TARGET and target not in self.fits_by_name:
            self._validate_fit_name(target)
            return super().resolve_model(target, options)
        reject_options(
            options, FORMULA_OPTION_NAMES, "applies only to a formula", "type it after the formula"
        )
        reject_normal_scale(options)
        if target != CURRENT_TARGET:
            return self.get_model_of_fit(self.fits_by_name[target], options)
        if not self.buffer.model.program.statements:
            raise MixlangError("There is no model yet.", fix="type its equations or a formula, or :help")
        return replace(self.buffer.model, data=self.read_table(*self.get_data_source(options)))

    def create_fit(self, target: str, options: CommandOptions) -> AnyFit:
        """Fit `target` and store the fit. If `target` is an identifier, fit the buffer under that name."""
        is_name = target.isidentifier()
        uses_buffer = is_name or target == CURRENT_TARGET
        fit = self.fit_model(self.resolve_model(CURRENT_TARGET if uses_buffer else target, options), options)
        name = self.store_fit(fit, target if is_name else None)
        if uses_buffer:
            self.buffers_by_fit[name] = self.buffer
        return fit

    def store_fit(self, fit: AnyFit, name: str | None) -> str:
        """Store `fit` under `name`, by default the first unused of m1, m2, ..., and return the name."""
        name = name or next(
            f"m{number}"
            for number in range(1, len(self.fits_by_name) + 2)
            if f"m{number}" not in self.fits_by_name
        )
        replaced = self.fits_by_name.pop(name, None) is not None
        self.buffers_by_fit.pop(name, None)
        self.fits_by_name[name] = fit
        terminal.print_note(f"Kept as {name}{', in place of the earlier fit' * replaced}.")
        return name

    def find_stored_fit(self, target: str) -> AnyFit | None:
        """Return the fit that `target` names, or the latest fit for `CURRENT_TARGET`."""
        if target != CURRENT_TARGET:
            self._validate_fit_name(target)
            return self.fits_by_name.get(target) or super().find_stored_fit(target)
        if not self.fits_by_name:
            raise MixlangError("There is no fit yet.", fix="type :fit")
        name = next(reversed(self.fits_by_name))
        if self.buffer.text and self.buffers_by_fit.get(name) != self.buffer:
            terminal.print_note(
                f"This is {name}, the latest fit, which is not of the model as it now stands."
            )
        return self.fits_by_name[name]

    def resolve_fits(self, targets: Iterable[str], options: CommandOptions) -> dict[str, Fit]:
        """Resolve `targets` to fits. With no targets, return all stored posterior fits."""
        sampled_names = [name for name, fit in self.fits_by_name.items() if has_posterior(fit)]
        if not (targets := list(targets)) and len(sampled_names) < 2:
            fix = "change the model and :fit again"
            if len(sampled_names) < len(self.fits_by_name):
                fix = "compare likelihood fits with :anova NAME NAME"
            raise MixlangError("A comparison needs two fits or more with draws.", fix=fix)
        return super().resolve_fits(targets or sampled_names, options)

    def _validate_fit_name(self, target: str) -> None:
        if target.isidentifier() and target not in self.fits_by_name and not Path(target[:200]).exists():
            fix = f"choose from {', '.join(self.fits_by_name)}" if self.fits_by_name else "type :fit"
            raise MixlangError(f"There is no fit called {target}.", fix=fix)
