"""Memory layout of arrays.

Arrays are column-major, because rows and levels are the first axis. That axis is padded to a multiple of
the SIMD vector width. Offsets and strides count elements, not bytes.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixlang.common.arrays import Ints

type Shape = tuple[int, ...]

MAX_LANES = 8


def squeeze_shape(shape: Shape) -> Shape:
    """Return `shape` without its axes of length 1."""
    return tuple(size for size in shape if size != 1)


def get_lane_count(shape: Shape) -> int:
    """Return the vector width of a loop over the first axis of `shape`."""
    length = shape[0] if shape else 1
    return 1 if length < 3 else 4 if length <= 4 or 8 < length <= 12 else MAX_LANES


@lru_cache(maxsize=1024)
def pad_shape(shape: Shape) -> Shape:
    """Return `shape` with its first axis rounded up to a multiple of the vector width."""
    lane_count = get_lane_count(shape)
    return (-(-shape[0] // lane_count) * lane_count, *shape[1:]) if shape else ()


def get_padded_size(shape: Shape) -> int:
    """Return the number of elements that an array of `shape` occupies, including padding."""
    return math.prod(pad_shape(shape))


@lru_cache(maxsize=1024)
def get_strides(shape: Shape) -> Shape:
    """Return the stride of each axis of an array of `shape`."""
    padded_shape = pad_shape(shape)
    return tuple(math.prod(padded_shape[:axis]) for axis in range(len(shape)))


def get_offsets(shape: Shape) -> Ints:
    """Return the memory offset of each element of an array of `shape`."""
    offsets = np.arange(get_padded_size(shape)).reshape(pad_shape(shape), order="F")
    return offsets[: shape[0]] if shape else offsets


def flatten_padded(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array` in memory order. Padding repeats the last row, so a padded index table stays valid."""
    if array.ndim and (padding_count := pad_shape(array.shape)[0] - len(array)):
        array = np.concatenate([array, np.repeat(array[-1:], padding_count, axis=0)])
    return array.ravel(order="F")


def undo_broadcast(array: NDArray[Any]) -> NDArray[Any]:
    """Return `array`, or a view in which each axis of stride 0 has length 1."""
    if 0 not in array.strides:
        return array
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def check_range(minimum: int, maximum: int, length: int) -> None:
    """Raise IndexError unless the offsets from `minimum` to `maximum` are valid for `length` elements."""
    if minimum < 0 or maximum >= length:
        raise IndexError(f"Offsets {minimum} to {maximum} are out of bounds for {length} elements.")
