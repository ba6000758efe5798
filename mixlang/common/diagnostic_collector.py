"""Collection of the errors of one compiler pass, so that a run reports several."""

from collections.abc import Iterable

from mixlang.common.errors import Diagnostic, MixlangError, Span

MAX_DIAGNOSTICS = 10  # reported at once


class LimitExceededError(MixlangError):
    """A size limit was exceeded, so the pass stops instead of collecting further errors."""


class DiagnosticCollector:
    """The distinct errors of a pass, up to `MAX_DIAGNOSTICS`."""

    def __init__(self) -> None:
        self._diagnostics_by_message: dict[str, Diagnostic] = {}

    def __bool__(self) -> bool:
        return bool(self._diagnostics_by_message)

    def add(self, message: str, span: Span | None, fix: str | None = None) -> None:
        """Record `message` with its `span` and `fix`. Raise when the limit is reached."""
        self._diagnostics_by_message.setdefault(message, Diagnostic(message, span, fix))
        if len(self._diagnostics_by_message) >= MAX_DIAGNOSTICS:
            raise LimitExceededError(sort_diagnostics(self._diagnostics_by_message.values()))

    def catch_errors(self, span: Span | None = None) -> _ErrorCatcher:
        """Record errors raised in the block and continue. Assign `span` to those without one."""
        return _ErrorCatcher(self, span)

    def raise_if_errors(self) -> None:
        """Raise the recorded errors, if any, in source order."""
        if self._diagnostics_by_message:
            raise MixlangError(sort_diagnostics(self._diagnostics_by_message.values()))


class _ErrorCatcher:
    """A class, because every expression enters one and `contextmanager` takes several times as long."""

    def __init__(self, collector: DiagnosticCollector, span: Span | None) -> None:
        self._collector, self._span = collector, span

    def __enter__(self) -> None:
        return None

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, MixlangError) or isinstance(error, LimitExceededError):
            return False
        for diagnostic in error.diagnostics:
            self._collector.add(diagnostic.message, diagnostic.span or self._span, diagnostic.fix)
        return True


def sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Sort `diagnostics` by source position, with those that have no span first."""
    return tuple(sorted(diagnostics, key=lambda diagnostic: diagnostic.span.start if diagnostic.span else -1))
