"""Priors by class, as brms specifies them, and their matching to parameters."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TYPE_CHECKING

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.distributions.spec import bind_arguments
from mixlang.formulas.shrinkage import parse_shrinkage_prior
from mixlang.syntax import ast
from mixlang.syntax.identifiers import format_brms_label
from mixlang.syntax.parser import parse_expression
from mixlang.syntax.printer import format_expression, format_number

if TYPE_CHECKING:
    from mixlang.formulas.model_matrix import DesignColumn

_CLASS_ALIASES = {"L": "cor", "Lrescor": "rescor", "Lme": "corme", "Lcortime": "cortime"}
_CORRELATION_CLASSES = ("cor", "cortime", "rescor", "corme")
_SHRINKAGE_PRIORS = ("horseshoe", "r2d2", "lasso")


@dataclass(frozen=True)
class PriorSelector:
    """Selects parameters by brms's class, coef, group, dpar, nlpar and resp."""

    cls: str
    coef: str | None = None
    group: str | None = None
    dpar: str | None = None
    nlpar: str | None = None
    resp: str | None = None

    def __str__(self) -> str:
        fields = {key: value for key, value in vars(self).items() if key != "cls"}
        return ", ".join([f'"{self.cls}"', *(f'{key}="{value}"' for key, value in fields.items() if value)])

    def get_enclosing_selectors(self) -> list[PriorSelector]:
        """Return this selector and the more general ones that include it, most specific first."""
        selectors = [self]
        if self.coef is not None:
            selectors.append(replace(self, coef=None))
        return selectors if self.group is None else [*selectors, replace(self, coef=None, group=None)]


@dataclass(frozen=True)
class FormulaPrior:
    """A distribution for a class of a formula's parameters. Created by `prior`."""

    text: str
    selector: PriorSelector

    def __repr__(self) -> str:
        return f'prior("{self.text}", {self.selector})'

    def __add__(self, other: FormulaPrior | Iterable[FormulaPrior]) -> list[FormulaPrior]:
        return [self, other] if isinstance(other, FormulaPrior) else [self, *other]

    def __radd__(self, other: Iterable[FormulaPrior]) -> list[FormulaPrior]:
        return [*other, self]


@dataclass(frozen=True)
class AssignedPrior:
    """The user's or default prior that an expansion wrote for `selector`, or for its design `column`."""

    text: str
    selector: PriorSelector
    column: DesignColumn | None = None


def prior(
    text: str,
    cls: str = "b",
    *,
    coef: str | None = None,
    group: str | None = None,
    dpar: str | None = None,
    nlpar: str | None = None,
    resp: str | None = None,
    lb: float | None = None,
    ub: float | None = None,
) -> FormulaPrior:
    """Create a prior for `mixlang.formula` from `text`, as in `prior("normal(0, 5)", "sd", group="L")`.

    `cls` is "b", "Intercept", "sd", "cor" or a parameter of the family, such as "sigma". `coef`, `group`,
    `dpar`, `nlpar` and `resp` narrow it, and `lb` and `ub` truncate it.
    """
    fields = {"cls": cls, "coef": coef, "group": group, "dpar": dpar, "nlpar": nlpar, "resp": resp}
    for key, value in fields.items():
        if not isinstance(value, str | None):
            raise MixlangError(f"A prior's `{key}` must be text, got {value!r}.", fix="put it in quotes")
    selector = PriorSelector(
        _CLASS_ALIASES.get(cls, cls),
        coef or None,
        group or None,
        None if dpar == "mu" else dpar or None,
        nlpar or None,
        resp or None,
    )
    distribution = _parse_prior(
        {"": "flat()", "std_normal()": "N(0, 1)"}.get(text, text) if isinstance(text, str) else text, selector
    )
    return FormulaPrior(
        add_prior_bounds(format_expression(distribution), _format_bound("lb", lb), _format_bound("ub", ub)),
        selector,
    )


def _format_bound(argument_name: str, value: float | None) -> str:
    try:
        return "" if value is None or math.isinf(float(value)) else format_number(value)
    except TypeError, ValueError:
        raise MixlangError(f"A prior's bound `{argument_name}` must be a number, got {value!r}.") from None


def _parse_prior(text: str, selector: PriorSelector) -> ast.Expr:
    distribution = parse_expression(text, "prior")
    call = distribution.distribution if isinstance(distribution, ast.Truncation) else distribution
    if not isinstance(call, ast.Call):
        raise MixlangError(
            f"A prior is a distribution, got {text!r}.",
            distribution.span,
            "write a call such as `normal(0, 5)`",
        )
    name = call.function.id
    if parse_shrinkage_prior(text):
        if selector.cls != "b" or selector.coef:
            message = f"`{name}` is a prior for all slopes of the class `b`, got ({selector})."
            raise MixlangError(message, call.span, f'write `prior("{name}()", "b")`')
        return distribution
    if name.lower() == "lasso":
        fix = "use `horseshoe`, `R2D2` or `double_exponential`"
        raise MixlangError(f"The prior `{name}` is not supported.", call.span, fix)
    _reject_variable_names(distribution)
    if get_constant_value(distribution) is None:
        keywords = {key.id: value for key, value in call.keywords}
        spec, _ = bind_arguments(
            name.removesuffix("+"), call.args, keywords, call.span, is_zero=ast.Number(0).__eq__
        )
        if (spec.support.kind == "correlation") != (selector.cls in _CORRELATION_CLASSES):
            message = f"`lkj` is only for the classes `cor` and `cortime`, got `{name}` for `{selector.cls}`."
            raise MixlangError(message, call.span, 'write `prior("lkj(2)", "cor")`')
    elif selector.cls in ("b", "Intercept", "sd", "meanme", "sdme", *_CORRELATION_CLASSES):
        fix = "for a known coefficient use `offset()`; otherwise expand the formula and edit its equations"
        raise MixlangError(f"`constant` is not supported for the class `{selector.cls}`.", call.span, fix)
    return distribution


def _reject_variable_names(node: ast.Node) -> None:
    for child in ast.iter_children(node):
        is_label = isinstance(node, ast.Call) and any(
            child is label for label in (node.function, *dict(node.keywords))
        )
        if isinstance(child, ast.Name) and not is_label and child.id not in ("pi", "inf"):
            fix = (
                "write its value; for a prior that has parameters, expand the formula and edit its equations"
            )
            raise MixlangError(
                f"A formula's prior is made of numbers, and `{child.id}` is a name.", child.span, fix
            )
        _reject_variable_names(child)


def get_constant_value(distribution: ast.Expr) -> ast.Expr | None:
    """Return the argument of `distribution` if it is a call of `constant`, and otherwise None."""
    match distribution:
        case ast.Call(ast.Name(("constant",)), (value,), ()):
            return value
    return None


def add_prior_bounds(text: str, lower: str, upper: str) -> str:
    """Truncate the distribution `text` at `lower` and `upper`, on each side where it has no bound."""
    if not (lower or upper):
        return text
    distribution = parse_expression(text, "prior")
    if get_constant_value(distribution) is not None:
        return text
    if not isinstance(distribution, ast.Truncation):
        distribution = ast.Truncation(distribution, None, None)
    low, high = (parse_expression(bound) if bound else None for bound in (lower, upper))
    return format_expression(
        ast.Truncation(distribution.distribution, distribution.lower or low, distribution.upper or high)
    )


class PriorMatcher:
    """Matches user priors to parameters, and records the matches so that no prior is silently ignored."""

    def __init__(self, priors: FormulaPrior | Iterable[FormulaPrior] | None) -> None:
        self._user_priors: dict[PriorSelector, FormulaPrior] = {}
        self._queried_selectors: dict[PriorSelector, None] = {}
        self._matched_selectors: set[PriorSelector] = set()
        self.assigned_priors: list[AssignedPrior] = []
        # With a value, the `sd` prior of correlated effects is that of their root mean square, and their
        # shares of the variance have a Dirichlet prior of this concentration.
        self.share_concentration: float | None = None
        self.response: str | None = None  # the `resp` of every query, while one of several is expanded
        for item in priors if isinstance(priors, Iterable) and not isinstance(priors, str) else [priors]:
            if isinstance(item, FormulaPrior):
                if duplicate := self._user_priors.get(_normalize_selector(item.selector)):
                    raise _create_duplicate_error(duplicate, item)
                self._user_priors[_normalize_selector(item.selector)] = item
            elif item is not None:
                raise MixlangError(
                    f"{item!r} in `priors` is not a prior.", fix='write `mixlang.prior("normal(0, 5)", "b")`'
                )

    def find_prior(self, selector: PriorSelector) -> str | None:
        """Return the most specific user prior that includes `selector`, or None."""
        selector = replace(selector, resp=selector.resp or self.response)
        self._queried_selectors |= dict.fromkeys(selector.get_enclosing_selectors())
        keys = [
            key
            for key in map(_normalize_selector, selector.get_enclosing_selectors())
            if key in self._user_priors
        ]
        self._matched_selectors.update(keys)
        return self._user_priors[keys[0]].text if keys else None

    @property
    def user_priors(self) -> list[FormulaPrior]:
        """Return the priors that the user gave."""
        return list(self._user_priors.values())

    def override_priors(self, priors: FormulaPrior | Iterable[FormulaPrior] | None) -> list[FormulaPrior]:
        """Return the user's priors with `priors` added, each replacing any that has the same selector."""
        return list((self._user_priors | PriorMatcher(priors)._user_priors).values())

    def assign_prior(self, selector: PriorSelector, default: str) -> str:
        """Return and record the user prior of `selector`, or else `default`."""
        return self.record_prior(selector, self.find_prior(selector) or default)

    def record_prior(self, selector: PriorSelector, text: str, column: DesignColumn | None = None) -> str:
        """Add the prior `text` of `selector`, or of its `column`, to `assigned_priors`, and return it."""
        selector = replace(selector, resp=selector.resp or self.response)
        self.assigned_priors.append(AssignedPrior(text, selector, column))
        return text

    def find_for_coefficients(
        self, selector: PriorSelector, labels: Sequence[tuple[str, str]]
    ) -> list[str | None]:
        """Return the user prior, or None, for each coefficient of the class `selector`.

        `labels` holds each coefficient's label in the model and its label in R.
        """
        selector = replace(selector, resp=selector.resp or self.response)
        coefficient_priors: dict[int, FormulaPrior] = {}
        for key, user_prior in self._user_priors.items():
            if not key.coef or replace(key, coef=None) != _normalize_selector(selector):
                continue
            if (index := _match_coefficient(user_prior, labels)) is not None:
                if index in coefficient_priors:
                    raise _create_duplicate_error(coefficient_priors[index], user_prior)
                coefficient_priors[index] = user_prior
                self._matched_selectors.add(key)
        self._queried_selectors |= {
            enclosing: None
            for label, _ in labels
            for enclosing in replace(selector, coef=label).get_enclosing_selectors()
        }
        class_prior = self.find_prior(selector) if labels else None
        return [
            coefficient_priors[index].text if index in coefficient_priors else class_prior
            for index in range(len(labels))
        ]

    def reject_unmatched_priors(self) -> None:
        """Raise an error that lists every user prior that matched no parameter."""
        diagnostics = [
            Diagnostic(
                f"{user_prior} matches no parameter of this model.",
                fix=self._suggest_selectors(user_prior.selector),
            )
            for key, user_prior in self._user_priors.items()
            if key not in self._matched_selectors
        ]
        if diagnostics:
            raise MixlangError(diagnostics)

    def _suggest_selectors(self, selector: PriorSelector) -> str:
        if same_class_selectors := [
            str(other) for other in self._queried_selectors if other.cls == selector.cls
        ]:
            return "address one of " + "; ".join(
                f"({text})" for text in get_close_matches(str(selector), same_class_selectors, 6, 0)
            )
        if dpar_selectors := [other for other in self._queried_selectors if other.dpar == selector.cls]:
            return f"`{selector.cls}` has a formula, so address its terms, such as ({dpar_selectors[0]})"
        return "remove it; the classes here are " + ", ".join(
            dict.fromkeys(other.cls for other in self._queried_selectors)
        )


def _create_duplicate_error(first: FormulaPrior, second: FormulaPrior) -> MixlangError:
    return MixlangError(f"{first} and {second} are for the same parameters.", fix="keep one")


def _match_coefficient(user_prior: FormulaPrior, labels: Sequence[tuple[str, str]]) -> int | None:
    """Return the index of the one coefficient in `labels` that `user_prior` selects, if any.

    In order of precedence: the exact label, brms's label (`log(x)` is `logx`), and the label in R.
    """
    for label_index, format_label in ((0, str), (0, format_brms_label), (1, format_brms_label)):
        coef = _sort_parts(format_label(user_prior.selector.coef or ""))
        indices = [
            index for index, pair in enumerate(labels) if _sort_parts(format_label(pair[label_index])) == coef
        ]
        if len(indices) > 1:
            candidates = " or ".join(f'coef="{labels[index][0]}"' for index in indices)
            raise MixlangError(f"{user_prior} matches several coefficients.", fix=f"write {candidates}")
        if indices:
            _reject_second_reading(user_prior, labels, indices[0])
            return indices[0]
    return None


def _reject_second_reading(user_prior: FormulaPrior, labels: Sequence[tuple[str, str]], index: int) -> None:
    """Raise if the name that selects `labels[index]` is what R calls another coefficient only."""
    coef = _sort_parts(user_prior.selector.coef or "")
    r_matches = [other for other, (_, r_label) in enumerate(labels) if _sort_parts(r_label) == coef]
    if r_matches and index not in r_matches:
        raise MixlangError(
            f"{user_prior} has two readings, since R gives that name to another coefficient.",
            fix=f'write coef="{labels[index][1]}", or for R\'s reading coef="{labels[r_matches[0]][0]}"',
        )


def _sort_parts(label: str) -> str:
    return ":".join(sorted(label.split(":")))


def _normalize_selector(selector: PriorSelector) -> PriorSelector:
    """Return `selector` with the parts of its `coef` and `group` sorted, since their order is irrelevant."""
    group = selector.group and _sort_parts(format_brms_label(selector.group))
    # The predictors of both kinds of parameter are queried by `dpar`.
    dpar, nlpar = (selector.dpar, selector.nlpar) if selector.dpar else (selector.nlpar, None)
    response = selector.resp and format_response_name(selector.resp)
    return PriorSelector(
        selector.cls, selector.coef and _sort_parts(selector.coef), group, dpar, nlpar, response
    )


def format_response_name(text: str) -> str:
    """Return brms's name for the response `text`, which has only letters and digits."""
    return "".join(filter(str.isalnum, text))
