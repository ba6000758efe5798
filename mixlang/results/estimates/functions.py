"""How the parameters of smooths, Gaussian processes and monotonic effects are reported."""

from collections.abc import Mapping

from mixlang.ir.bases import FunctionRole
from mixlang.ir.model import CheckedModel, PopulationEffect

_SECTION_TITLES: Mapping[FunctionRole, str] = {
    "smooth": "Smooths",
    "gp": "Gaussian processes",
    "monotonic": "Monotonic effects",
}


def find_function_sections(model: CheckedModel) -> dict[str, list[str]]:
    """Return the parameters of the functions of `model` that a summary lists, by the section's title."""
    sections: dict[str, list[str]] = {}
    for function in model.functions:
        simplexes = [name for name in function.coefficients if model.parameters[name].kind == "simplex"]
        sections.setdefault(_SECTION_TITLES[function.role], []).extend(
            [*function.hyperparameters, *simplexes]
        )
    return sections


def get_brms_prefixes(model: CheckedModel, effect: PopulationEffect) -> tuple[str, ...]:
    """Return the prefixes other than `b_` that brms may give to `effect`."""
    if any(effect.ref.name in function.slopes for function in model.functions):
        return ("bs_",)
    has_monotonic = any(function.role == "monotonic" for function in model.functions)
    return (
        ("bsp_",) if has_monotonic and any(part.startswith("mo") for part in effect.label.split(":")) else ()
    )
