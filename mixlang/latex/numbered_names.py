r"""Resolves a symbol that denotes several numbered ones, as `\beta_k` denotes `\beta_1` and `\beta_2`."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.latex.commands import GREEK_NAMES
from mixlang.latex.normal_scales import Equation
from mixlang.latex.phrases import IndexRange
from mixlang.latex.rewriting import rewrite_tree
from mixlang.syntax import ast
from mixlang.syntax.tree import get_left_sides, get_name, is_matrix, iter_variables

type RangedEquation = tuple[Equation, Sequence[IndexRange]]

_NUMBERED_NAME = re.compile(r"([A-Za-z]++)_([0-9]{1,3})([a-z]*+)")
_LETTERED_NAME = re.compile(r"([A-Za-z]++)_([a-z]{1,3})")
_COVARIANCE_NAME = re.compile(r"(?:Sigma|Omega|Psi|T|D|G)(?:_.++)?")
_JOINT_NAMES = ("N", "Normal", "MVNormal")


class NumberedNames:
    """The numbered names that `equations` use and do not declare. `bound_letters` index groups."""

    def __init__(self, equations: Sequence[Equation], bound_letters: Collection[str]) -> None:
        self._bound_letters = bound_letters
        self._matrices = {
            each.left for each in equations if isinstance(each, ast.Definition) and is_matrix(each.right)
        }
        left_sides = (left for each in equations for left in get_left_sides(each))
        self._declared_names = {get_name(node).id for node in iter_variables(*left_sides)}
        used = list(iter_variables(*(each.right for each in equations)))
        self._used_names = {get_name(node).id for node in used}
        self._indexed_stems = {
            node.name.id.rpartition("_")[0] for node in used if isinstance(node, ast.Index)
        }
        self._numbers: dict[tuple[str, str], list[str]] = defaultdict(list)  # by stem and index letters
        for name in sorted(self._used_names - self._declared_names, key=lambda each: (len(each), each)):
            if match := _NUMBERED_NAME.fullmatch(name):
                self._numbers[match[1], match[3]].append(match[2])
        self._entry_numbers: dict[str, set[float]] = defaultdict(set)  # the 1 of `u[g[i], 1]`, by stem
        for node in used:
            match node:
                case ast.Index(stem, (ast.Index(), ast.Number(number))):
                    self._entry_numbers[stem.id].add(number)

    def expand_prior(self, equation: Equation, ranges: Sequence[IndexRange]) -> list[RangedEquation]:
        """Return `equation` for the names that its left side denotes, with those of `ranges` that remain."""
        match equation:
            case ast.Tilde((ast.Name() as name,), ast.Call() as call) if name.id not in self._used_names:
                if not (match := _LETTERED_NAME.fullmatch(name.id)):
                    return [(equation, ranges)]
                stem, letters = match.groups()
                if stack := self._find_stack(name, call):
                    return [(replace(equation, left=(stack,)), ranges)]
                index_range = next((each for each in ranges if each.letter == letters), None)
                if numbers := self._find_coefficients(stem, letters, call, index_range):
                    names = tuple(replace(name, parts=(f"{stem}_{number}",)) for number in numbers)
                    remaining = [each for each in ranges if each is not index_range]
                    if ast.Name((letters,)) not in ast.list_nodes(call):
                        return [(replace(equation, left=names), remaining)]
                    self._validate_index_use(call, letters)
                    return [
                        (
                            replace(equation, left=(each,), right=_substitute_index(call, letters, number)),
                            remaining,
                        )
                        for each, number in zip(names, numbers, strict=True)
                    ]
        return [(equation, ranges)]

    def _validate_index_use(self, call: ast.Call, letter: str) -> None:
        """Raise if the prior `call` has two readings once numbers replace the index `letter`."""
        calls = (node for node in ast.list_nodes(call) if isinstance(node, ast.Call))
        labels = {name.id for each in calls for name in (each.function, *(key for key, _ in each.keywords))}
        if letter in self._declared_names or letter in labels:
            message = f"`{letter}` has two readings: the index of this prior, and the symbol `{letter}`."
            raise MixlangError(message, call.span, "use another letter for the index")
        for node in (node for argument in call.args for node in ast.list_nodes(argument)):
            match node:
                case ast.Binary("^", _, ast.Name((name,))) if name == letter:
                    message = f"At `{letter}` = 2 this power has two readings: a scale, and a variance."
                    raise MixlangError(message, node.span, "name the argument, as in `sd = ...`")

    def _find_stack(self, name: ast.Name, call: ast.Call) -> ast.Vector | None:
        """Return `[u_0j, u_1j]` for the `name` `u_j`, if `call` is a normal with a covariance matrix."""
        if call.function.id not in _JOINT_NAMES or len(call.args) != 2:
            return None
        covariance, (stem, letters) = call.args[1], name.id.split("_")
        has_matrix_name = isinstance(covariance, ast.Name) and _COVARIANCE_NAME.fullmatch(covariance.id)
        if not (is_matrix(covariance) or covariance in self._matrices or has_matrix_name):
            return None
        if len(self._numbers[stem, letters]) >= 2:
            names = [f"{stem}_{number}{letters}" for number in self._numbers.pop((stem, letters))]
        else:
            numbers = sorted(self._entry_numbers.pop(stem, ()))
            if len(numbers) < 2 or numbers not in ([*range(first, first + len(numbers))] for first in (0, 1)):
                return None
            names = [f"{stem}_{letters}_{number:.0f}" for number in numbers]
        return ast.Vector(tuple(replace(name, parts=(each,)) for each in names), span=name.span)

    def _find_coefficients(
        self, stem: str, letter: str, call: ast.Call, index_range: IndexRange | None
    ) -> list[str]:
        """Return the values of `letter` in `index_range` for which `stem` has the prior `call`."""
        is_free_index = len(letter) == 1 and letter != "i" and letter not in self._bound_letters
        if not is_free_index or not (stem in GREEK_NAMES or stem == "b") or stem in self._indexed_stems:
            return []
        if letter not in "hjklmpq" and not index_range:  # the `e` of `sigma_e` is a label
            return []
        if any(get_name(node).id.endswith(f"_{letter}") for node in iter_variables(call)):
            return []
        numbers = self._numbers.pop((stem, ""), [])
        if index_range is None:  # the index may run over the slopes alone
            return [each for each in numbers if int(each)]
        first, last = index_range.first, index_range.last or ""
        if not (first.isdecimal() and len(first + last) < 8):
            return []
        if not last.isdecimal():
            return [each for each in numbers if int(each) >= int(first)]
        selected = [each for each in numbers if int(first) <= int(each) <= int(last)]
        if len(selected) != int(last) - int(first) + 1:
            return []
        self._numbers[stem, ""] = sorted(set(numbers) - set(selected), key=int)
        return selected


def _substitute_index(call: ast.Call, letter: str, number: str) -> ast.Call:
    """Return `call` with `number` for the index `letter`."""
    index = ast.Name((letter,))
    return rewrite_tree(
        call, lambda node: ast.Number(float(number), span=node.span) if node == index else node
    )
