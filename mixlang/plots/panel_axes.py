"""Axes that Matplotlib's constrained layout measures quickly."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from mixlang.common.arrays import Floats


class PanelAxes(Axes):
    """Axes that measure their decorations once in a layout, unless its second pass changes a tick label."""

    _margins: tuple[Hashable, Floats] | None = None

    def get_tightbbox(self, renderer: Any = None, **options: Any) -> Bbox | None:
        """Return the bounding box under `renderer` and `options`, as `Axes.get_tightbbox` does."""
        if not options.get("for_layout_only"):
            return super().get_tightbbox(renderer, **options)
        key, corners = self._format_tick_labels(), self.bbox.get_points()
        first_pass, self._margins = self._margins, None
        if first_pass and first_pass[0] == key:
            return Bbox(corners + first_pass[1])
        # A spine lies within its axis's box, and would compute all the ticks again.
        artists = [x for x in self.get_default_bbox_extra_artists() if x not in self.spines.values()]
        options.setdefault("bbox_extra_artists", artists)
        box = super().get_tightbbox(renderer, **options)
        if box is not None and not first_pass and not artists:
            self._margins = key, np.asarray(box.get_points() - self.bbox.get_points())
        return box

    def draw(self, renderer: Any) -> None:
        """Draw the axes with `renderer`. A later layout measures them again."""
        self._margins = None
        super().draw(renderer)

    def _format_tick_labels(self) -> Hashable:
        return tuple(
            tuple(axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs())))
            for axis in (self.xaxis, self.yaxis)
        )
