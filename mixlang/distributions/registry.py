"""The registry of families, from which checking, lowering, prediction, printing and the tests read."""

import pkgutil
from collections.abc import Mapping
from importlib import import_module

from mixlang.distributions import families
from mixlang.distributions.family import Family


def _discover_families() -> dict[str, type[Family]]:
    """Return each class in `families/` that defines a spec, by the spec's name."""
    modules = pkgutil.iter_modules(families.__path__, f"{families.__name__}.")
    classes = {
        member
        for module in modules
        for member in vars(import_module(module.name)).values()
        if isinstance(member, type) and issubclass(member, Family) and "spec" in vars(member)
    }
    by_name = {family.spec.name: family for family in classes}
    assert len(by_name) == len(classes), "two families have the same name"
    return dict(sorted(by_name.items()))


FAMILIES: Mapping[str, type[Family]] = _discover_families()
