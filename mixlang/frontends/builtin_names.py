"""The built-in names that the REPL and the language server complete."""

from collections.abc import Iterator

from mixlang.distributions.spec import COMPOSITE_NAMES, DISTRIBUTION_NAMES, find_distribution_spec


def iter_distribution_names() -> Iterator[tuple[str, str]]:
    """Yield each spelling of each distribution, with its signature."""
    yield from (
        (name, spec.signature) for name in DISTRIBUTION_NAMES if (spec := find_distribution_spec(name))
    )
    yield from ((name, "distribution") for name in COMPOSITE_NAMES)
