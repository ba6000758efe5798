"""A class decorator that shows the progress of slow methods."""

import inspect

from mixlang.inference.progress import track_wait


def track_public_methods[T: type](cls: T) -> T:
    """Apply `track_wait` to the public methods of `cls`."""
    for name, method in inspect.getmembers_static(cls, inspect.isfunction):
        if not name.startswith("_"):
            setattr(cls, name, track_wait(name)(method))
    return cls
