"""The installed versions of the packages that determine a fit's draws."""

from importlib.metadata import version


def get_installed_versions() -> dict[str, str]:
    """Return the version of each such package, by its name."""
    return {name: version(name) for name in ("mixlang", "nutpie", "PyTensor", "NumPy")}
