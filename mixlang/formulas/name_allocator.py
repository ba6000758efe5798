"""Allocates unique names for generated parameters and columns. Data columns are never renamed."""

from collections.abc import Iterable

from mixlang.syntax import ast
from mixlang.syntax.identifiers import NameParts, canonicalize_name
from mixlang.syntax.printer import format_expression


def format_name(*parts: str) -> str:
    """Format `parts` as one name, quoted where the syntax requires it."""
    return format_expression(ast.Name(parts))


def append_suffix(parts: NameParts, suffix: str) -> NameParts:
    """Return `parts` with `suffix` appended to the last one."""
    return (*parts[:-1], parts[-1] + suffix)


class NameAllocator:
    """The set of allocated names. A collision is resolved by appending an underscore."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._columns = set(columns)
        self._parameters: set[str] = set()
        self._factor_by_coded_name: dict[str, str] = {}  # the factor that each coded name belongs to

    def reserve_coded_names(self, factor: str, names: Iterable[str]) -> None:
        """Reserve `names`, which the compiler generates for the coefficients of `factor`."""
        self._factor_by_coded_name.update(dict.fromkeys(names, factor))

    def is_available(self, parts: NameParts) -> bool:
        """Test whether no parameter has the name `parts`."""
        return canonicalize_name(parts) not in self._parameters

    def reserve_name(self, parts: NameParts) -> None:
        """Mark the parameter name `parts` as allocated."""
        self._parameters.add(canonicalize_name(parts))

    def allocate_parameter_name(self, *parts: str) -> NameParts:
        """Allocate a unique variant of `parts`. Only priors use it, so it may equal a column name."""
        while not self.is_available(parts) or canonicalize_name(parts) in self._factor_by_coded_name:
            parts = (parts[0] + "_", *parts[1:])
        self.reserve_name(parts)
        return parts

    def allocate_column_name(self, name: str, factor: str | None = None) -> str:
        """Allocate a unique variant of `name` for a row-wise definition or a coded column of `factor`."""
        while name in self._columns or self._factor_by_coded_name.get(name, factor) != factor:
            name += "_"
        self._columns.add(name)
        return name

    def allocate_response_suffix(self, name: str) -> str:
        """Allocate `mu_` and a variant of the response's `name`, and return that variant.

        No term name with it as a suffix, like `x_y`, equals a column name.
        """
        while True:
            name = self.allocate_predictor_name(f"mu_{name}").removeprefix("mu_")
            if not any(f"{stem}_{name}" in self._columns for stem in {*self._columns, "Intercept"} - {"mu"}):
                return name

    def allocate_predictor_name(self, name: str) -> str:
        """Allocate a variant of `name` such that no term name, like `A_sigma`, equals a column name."""
        stems = {*self._columns, "Intercept"}
        while name in self._columns or any(f"{stem}_{name}" in self._columns for stem in stems):
            name += "_"
        return self.allocate_column_name(name)
