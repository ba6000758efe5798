"""Reads back what a figure shows."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def get_segment_ends(collection, axis=0):
    """Return the endpoints of each segment in `collection`: of `hlines`, or with `axis=1` of `vlines`."""
    return np.array(collection.get_segments())[..., axis]


def get_rendered_texts(figure):
    """Text as it is drawn. Any that was typeset as mathematics comes out in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture := io.BytesIO(), format="svg")
    return [text.text for text in ElementTree.fromstring(picture.getvalue()).findall(".//{*}text")]
