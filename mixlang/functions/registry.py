"""The registry of operators and functions, and the tables that are derived from it."""

from collections.abc import Mapping

from mixlang.functions.elementary import ELEMENTARY_SPECS
from mixlang.functions.links import LINK_SPECS
from mixlang.functions.operators import ARITHMETIC_SPECS, COMPARISON_SPECS, LOGICAL_SPECS
from mixlang.functions.spec import FunctionSpec
from mixlang.functions.special import SPECIAL_SPECS

FUNCTIONS: Mapping[str, FunctionSpec] = {
    spec.name: spec
    for spec in (
        *ARITHMETIC_SPECS,
        *COMPARISON_SPECS,
        *LOGICAL_SPECS,
        *ELEMENTARY_SPECS,
        *LINK_SPECS,
        *SPECIAL_SPECS,
    )
}
"""Every operator and function, by its name in the IR. There is no default record for an unknown name."""

FUNCTION_ARITY: Mapping[str, int] = {
    name: spec.arity for name, spec in FUNCTIONS.items() if not spec.is_operator
}
"""The argument count of each function that a model calls by name."""

FUNCTION_ALIASES: Mapping[str, str] = {
    alias: name for name, spec in FUNCTIONS.items() for alias in spec.aliases
}

LINK_NAMES: Mapping[str, str] = {name: spec.link for name, spec in FUNCTIONS.items() if spec.link}
"""The link that each inverse link inverts, such as "exp": "log"."""

INVERSE_LINKS: Mapping[str, str] = {link: name for name, link in LINK_NAMES.items()}
"""The inverse of each link, such as "log": "exp"."""
