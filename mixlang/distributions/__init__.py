"""The distribution families: one class each in `families/`, collected by `registry`."""
