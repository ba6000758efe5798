"""The options `ax`, `xlabel` and `ylabel`, which every plot takes.

A plot function always creates its own figure, for its size and caption. Inside `draw_plot` with `ax`, the
canvas hands it the caller's axes as panels, and that figure is discarded.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_count

type AxesOption = Axes | Sequence[Axes] | np.ndarray[Any, Any] | None
type LabelOption = str | Sequence[str] | None

TARGET_OPTION_NAMES = ("ax", "xlabel", "ylabel")
_TARGET_AXES: ContextVar[tuple[Axes, ...]] = ContextVar("target_axes", default=())


def get_target_axes() -> tuple[Axes, ...]:
    """Return the axes that the caller of the current plot passed as `ax`, or an empty tuple."""
    return _TARGET_AXES.get()


def draw_plot(
    draw: Callable[[], Figure], ax: object = None, xlabel: object = None, ylabel: object = None
) -> Figure:
    """Call `draw` with its panels in `ax`, apply `xlabel` and `ylabel`, and return the panels' figure."""
    if ax is None:
        figure = draw()
        panels = tuple(figure.axes)
    else:
        figure, panels = _validate_axes(ax)
        token = _TARGET_AXES.set(panels)
        try:
            draw()
        finally:
            _TARGET_AXES.reset(token)
    for name, label in (("xlabel", xlabel), ("ylabel", ylabel)):
        if label is not None:
            _apply_label(panels, name, label)
    return figure


def _validate_axes(ax: object) -> tuple[Figure, tuple[Axes, ...]]:
    """Return the figure of `ax`, and its axes in row-major order."""
    panels = tuple(np.asarray(ax, dtype=object).flat)
    if not panels or not all(isinstance(axes, Axes) for axes in panels):
        message = f"`ax` must be a Matplotlib Axes or an array of them, got {type(ax).__name__}."
        raise MixlangError(message, fix="pass the axes that pyplot.subplots returns")
    figures = {axes.get_figure(root=True) for axes in panels}
    if len(figures) > 1 or len(set(panels)) < len(panels):
        raise MixlangError("`ax` must hold distinct axes of one figure.", fix="pass one Axes for each panel")
    return figures.pop(), panels


def _apply_label(panels: Sequence[Axes], name: str, label: object) -> None:
    """Set the property `name` of `panels` to `label`, which is a string or has one for each panel."""
    if isinstance(label, str):
        # The inner panels of a grid have no label, and stay so.
        panels = [axes for axes in panels if getattr(axes, f"get_{name}")()] or panels
        label = [label] * len(panels)
    if not (isinstance(label, list | tuple) and len(label) == len(panels)):
        message = (
            f"`{name}` must be a string or a list of {format_count(len(panels), 'string')}, got {label!r}."
        )
        raise MixlangError(message, fix="pass one label, or one for each panel")
    for axes, text in zip(panels, label, strict=True):
        axes.set(**{name: text})
