"""Decides what each subscripted name denotes: a column, a row-wise value, a vector or one number."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.notation.error_terms import select_error_term
from mixlang.notation.subscripts import IndexSystem, Reference, find_stem_columns, is_error_subscript
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ROW_VARIABLE,
    Equation,
    get_factors,
    get_left_sides,
    get_name,
    get_operands,
    get_right_sides,
    get_summands,
    iter_variables,
)

type SymbolKey = tuple[str, frozenset[str] | None]  # the stem and the subscript, which is None for the rows
type Kind = Literal["column", "row", "vector", "scalar"]

_SCALE_NAME = re.compile(r"(?:sigma|σ|tau|τ|sd|rho|ρ)(?![^\W\d_])")
_MEAN_NAME = re.compile(r"(?:mu|μ)_")
_MATRIX_NAME = re.compile(r"(?:Sigma|Σ|Omega|Ω|Rho|R|S|T)(?:_|$)")


@dataclass(eq=False)
class Symbol:
    """All references with one stem and one subscript. `name` is the symbol's name in the core AST."""

    first: Reference
    name: ast.Name
    kind: Kind = "scalar"
    prior: ast.Tilde | None = None
    definition: ast.Definition | None = None
    uses: list[tuple[Reference, Equation]] = field(default_factory=list)
    is_outcome: bool = False  # of an equation with an error term
    is_error_term: bool = False
    is_latent: bool = False  # a vector with the subscript of an outcome

    @property
    def declaration(self) -> Equation | None:
        """Return the definition or else the prior."""
        return self.definition or self.prior


class SymbolTable:
    """The subscripted names of `equations`, classified against the data's `columns`."""

    def __init__(self, equations: Sequence[Equation], system: IndexSystem, columns: Collection[str]) -> None:
        self._equations, self._system, self._columns = equations, system, columns
        self._symbols: dict[SymbolKey, Symbol] = {}
        self._aliases: dict[SymbolKey, SymbolKey] = {}
        self._declare_symbols()
        self._declared_names = {symbol.first.name.id for symbol in self._symbols.values()}
        self._record_uses()
        self._row_equation_ids = self._find_row_equations()
        self._derived_columns = self._find_derived_columns()
        self._multipliers = {node for each in equations for node in self._iter_multipliers(each.right)}
        for (_, subscript), symbol in self._symbols.items():
            symbol.kind = self._classify_symbol(symbol, is_row=subscript is None)
        self._mark_latent_symbols()
        self._rename_collisions()

    def find_symbol(self, node: ast.Expr) -> tuple[Symbol, Reference] | None:
        """Return the symbol that `node` refers to and the reference, unless it is one number."""
        if (reference := self._system.parse_reference(node)) is None:
            return None
        symbol = self._symbols.get(self._get_key(reference))
        return (symbol, reference) if symbol and symbol.kind != "scalar" else None

    def is_row_equation(self, equation: Equation) -> bool:
        """Return whether `equation` is row-wise, or a definition without an index that a row reads."""
        return id(equation) in self._row_equation_ids

    def list_vectors(self, stem: str) -> list[Symbol]:
        """Return the declared vectors with `stem`."""
        symbols = (symbol for key, symbol in self._symbols.items() if key[0] == stem)
        return [symbol for symbol in symbols if symbol.kind == "vector" and symbol.declaration]

    def _get_key(self, reference: Reference) -> SymbolKey:
        if isinstance(reference.node, ast.Name) and reference.name.id in self._columns:
            return reference.name.id, frozenset({"", *reference.subscript})
        is_row = self._system.is_row_subscript(reference.subscript)
        key = reference.stem.id, None if is_row else frozenset(reference.subscript)
        return self._aliases.get(key, key)

    def _iter_references(self, *exprs: ast.Expr) -> Iterator[Reference]:
        return filter(None, map(self._system.parse_reference, iter_variables(*exprs)))

    def _get_or_create_symbol(self, reference: Reference) -> Symbol:
        return self._symbols.setdefault(self._get_key(reference), Symbol(reference, reference.stem))

    def _declare_symbols(self) -> None:
        for equation in self._equations:
            for reference in self._iter_references(*get_left_sides(equation)):
                symbol = self._get_or_create_symbol(reference)
                if isinstance(equation, ast.Tilde):
                    symbol.prior = equation
                else:
                    symbol.definition = equation

    def _record_uses(self) -> None:
        declarations = defaultdict(list)
        for key in self._symbols:
            if key[1] and len(key[1]) == 1 and key[1] <= self._system.letters:
                declarations[key[0]].append(key)
        for equation in self._equations:
            for reference in self._iter_references(*get_right_sides(equation)):
                if reference.selector and (key := self._get_key(reference)) not in self._symbols:
                    self._add_alias(key, reference, declarations[key[0]])
                self._get_or_create_symbol(reference).uses.append((reference, equation))

    def _add_alias(self, key: SymbolKey, reference: Reference, candidates: list[SymbolKey]) -> None:
        """Make `alpha_actor[i]` refer to the vector that `alpha_j ~ ...` declares."""
        if reference.subscript[0] not in self._system.labels:
            return
        column = self._system.bindings[reference.subscript[0]]
        candidates = [
            each
            for each in candidates
            if self._system.bindings.get(self._symbols[each].first.subscript[0]) == column
        ] or candidates
        if len(candidates) > 1:
            names = [self._symbols[each].first.name.id for each in candidates]
            message = f"`{reference.name.id}` has several readings: {format_list(names)}."
            raise MixlangError(message, reference.node.span, f"declare it as `{reference.name.id} ~ ...`")
        if candidates:
            self._aliases[key] = candidates[0]

    def _find_row_equations(self) -> set[int]:
        definitions = {each.left: each for each in self._equations if isinstance(each, ast.Definition)}
        used_nodes = set(iter_variables(*(equation.right for equation in self._equations)))

        def is_row_variable(node: ast.Name | ast.Index) -> bool:
            if reference := self._system.parse_reference(node):
                return self._system.is_row_subscript(reference.subscript)
            return isinstance(node, ast.Name) and node.id in self._columns and node not in used_nodes

        pending = [
            each
            for each in self._equations
            if any(map(is_row_variable, iter_variables(*get_left_sides(each))))
        ]
        for each in self._equations:  # `logit(p) = ...` defines `p`
            if isinstance(each, ast.Definition) and isinstance(each.left, ast.Call) and each.left.args:
                definitions[each.left.args[0]] = each
        equation_ids = set(map(id, pending))
        for equation in pending:
            for node in iter_variables(equation.right):
                definition = definitions.get(node)
                if (
                    definition
                    and id(definition) not in equation_ids
                    and not self._system.parse_reference(node)
                ):
                    equation_ids.add(id(definition))
                    pending.append(definition)
        return equation_ids

    def _classify_symbol(self, symbol: Symbol, *, is_row: bool) -> Kind:
        first = symbol.first
        columns = find_stem_columns(first.stem, self._columns)
        is_label = first.subscript[0] in self._system.labels
        if isinstance(first.node, ast.Name) and first.name.id in self._columns:
            return "scalar" if is_label else self._classify_subscripted_column(symbol, columns)
        if first.is_bracketed:
            columns = [first.stem.id] * (first.stem.id in self._columns)
        if columns and (is_row or not symbol.declaration):
            if len(columns) > 1:
                message = f"`{first.name.id}` has two readings: the columns {format_list(columns)}."
                raise MixlangError(message, first.node.span, f"write {columns[0]}[i] or {columns[1]}[i]")
            symbol.name = ast.Name((columns[0],))
            return "column"
        if not symbol.declaration:
            self._reject_missing_operator(first)
        if is_row:
            return "row"
        if not symbol.declaration and self._symbols.get((first.stem.id, None)) in self._derived_columns:
            return "column"
        if not self._is_vector(symbol):
            return "scalar"
        index_columns = [self._system.bindings.get(index) for index in first.subscript]
        if columns and not first.is_bracketed and columns[0] not in index_columns:
            raise MixlangError(
                f"`{first.name.id}` has two readings: the column `{columns[0]}`, and a value for each level "
                "that this line declares.",
                first.node.span,
                "give the value another name; for a likelihood, write the subscript of the rows",
            )
        return "vector"

    def _reject_missing_operator(self, reference: Reference) -> None:
        """Raise if the undeclared `reference` is like `bu_j`: one letter, and then a column of one letter."""
        text, stem = reference.name.id, reference.stem.id
        is_derived = (stem, None) in self._symbols and self._symbols[stem, None].definition
        if len(stem) == 2 and stem.isalpha() and stem[1] in self._columns and not is_derived:
            raise MixlangError(
                f"`{text}` is neither a column nor declared, but `{stem[1]}` is a column.",
                reference.node.span,
                f"for a product write `{text[0]} * {text[1:]}`, or `{text[0]} {text[1:]}` in LaTeX; "
                f"otherwise give `{text}` a prior",
            )

    def _classify_subscripted_column(self, symbol: Symbol, stem_columns: list[str]) -> Kind:
        """Classify `x_i` when the data has a column of exactly that name."""
        name, span = symbol.first.name.id, symbol.first.node.span
        if stem_columns:
            message = f"`{name}` has two readings: the column `{name}`, and the column `{stem_columns[0]}`."
            raise MixlangError(message, span, f"write {name}[i] or {stem_columns[0]}[i]")
        is_summand = any(
            term == reference.node and len(get_summands(expr)) > 1
            for reference, equation in symbol.uses
            for expr in (equation.right, *get_operands(equation.right))
            for _, term in get_summands(expr)
        )
        is_coefficient = symbol.prior and not any(iter_variables(symbol.prior.right))
        if symbol.uses and (is_summand or is_coefficient or symbol.definition):
            if is_summand and is_coefficient:
                return "scalar"
            message = f"`{name}` has two readings: the column `{name}`, and a parameter."
            raise MixlangError(
                message, span, f"write {name}[i] for the column; give a parameter another name"
            )
        symbol.name = symbol.first.name
        return "column"

    def _find_derived_columns(self) -> set[Symbol]:
        """Return the symbols that are defined in terms of columns and derived columns alone."""
        dependents: dict[Symbol | None, list[Symbol]] = defaultdict(list)  # None stands for any parameter
        defined = [symbol for symbol in self._symbols.values() if symbol.definition]
        for symbol in defined:
            assert symbol.definition
            for node in iter_variables(symbol.definition.right, skips_summaries=True):
                if (reference := self._system.parse_reference(node)) is None:
                    dependents[None].append(symbol)
                elif not find_stem_columns(reference.stem, self._columns):
                    other = self._symbols[self._get_key(reference)]
                    dependents[other if other.definition else None].append(symbol)
        with_parameters = dependents.pop(None, [])
        for symbol in with_parameters:
            with_parameters += dependents.pop(symbol, [])
        return set(defined).difference(with_parameters)

    def _is_vector(self, symbol: Symbol) -> bool:
        """Return whether the subscript of `symbol` is an index. In `sigma_actor` it is part of a name."""
        first, declaration = symbol.first, symbol.declaration
        references = [first, *(reference for reference, _ in symbol.uses)]
        range_variables = {each.variable.id for each in declaration.ranges} if declaration else set()
        if any(each.selector or each.is_bracketed for each in references):
            return True
        is_scale, is_label = _SCALE_NAME.match(first.name.id), first.subscript[0] in self._system.labels
        is_hyperparameter = self._is_named_after_vector(first.name.id)
        if not range_variables.isdisjoint(first.subscript):
            return True
        if is_scale and (is_label or is_hyperparameter):
            return False
        if symbol.prior and isinstance(symbol.prior.left[0], ast.Vector):
            return True
        row_uses = [equation for _, equation in symbol.uses if self.is_row_equation(equation)]
        level_uses = [
            (equation, target)
            for _, equation in symbol.uses
            if not self.is_row_equation(equation)
            and (target := next(self._iter_references(*get_left_sides(equation)), None))
        ]
        is_in_definition = any(isinstance(equation, ast.Definition) for equation, _ in level_uses)
        if _MATRIX_NAME.match(first.name.id) and self._is_matrix(symbol):
            return False
        if is_label:
            label = first.subscript[0]
            if row_uses and self._system.bindings[label].casefold() == label.casefold():
                self._reject_ambiguous_label(symbol)
                return False
            return bool(row_uses or is_in_definition or (symbol.definition and level_uses))
        if symbol.definition or not symbol.uses:
            return bool(symbol.definition) or not is_hyperparameter
        if row_uses and not (is_scale and first.node in self._multipliers):
            return True
        if is_hyperparameter and not is_in_definition:
            return False
        is_parent = any(set(target.subscript) != set(first.subscript) for _, target in level_uses)
        if (
            not is_scale
            and (is_parent or is_in_definition)
            and not (is_hyperparameter and _MEAN_NAME.match(first.name.id))
        ):
            return True
        letter = first.subscript[0]
        raise MixlangError(
            f"`{first.name.id}` has two readings: one number, and one for each `{letter}`.",
            first.node.span,
            f"for one number, use a name that does not end in an index; for one per level, add "
            f"`for {letter} = 1, ..., {letter.upper()}` to its prior",
        )

    def _is_matrix(self, symbol: Symbol) -> bool:
        """Return whether `symbol` occurs only in stacks and in the definitions of other matrices."""

        def is_matrix_equation(equation: Equation) -> bool:
            left = get_left_sides(equation)[0]
            is_named_matrix = isinstance(left, ast.Name) and bool(_MATRIX_NAME.match(left.id))
            return isinstance(left, ast.Vector) or (is_named_matrix and not self.is_row_equation(equation))

        is_column = find_stem_columns(symbol.first.stem, self._columns)
        return not is_column and all(is_matrix_equation(equation) for _, equation in symbol.uses)

    def _reject_ambiguous_label(self, symbol: Symbol) -> None:
        """Raise if `symbol` is written like the slope `b_actor`, but declared like a group effect."""
        if symbol.definition or (symbol.prior and any(iter_variables(symbol.prior.right))):
            name = symbol.first.name.id
            message = (
                f"`{name}` has two readings: one number, and one for each `{symbol.first.subscript[0]}`."
            )
            fix = f"write {name}[i] for the value of the row's level, or give the number another name"
            raise MixlangError(message, symbol.uses[0][0].node.span, fix)

    def _is_named_after_vector(self, name: str) -> bool:
        """Return whether `name` ends in a declared subscripted name, as `sigma_alpha_j` does."""
        return any(name[start:] in self._declared_names for start in range(2, len(name) - 2))

    def _iter_multipliers(self, expr: ast.Expr) -> Iterator[ast.Expr]:
        """Yield each name in `expr` that multiplies a parameter with the same subscript."""
        factors = get_factors(expr)
        references = [
            reference
            for reference in map(self._system.parse_reference, factors)
            if reference and not find_stem_columns(reference.stem, self._columns)
        ]
        subscript_counts = Counter(reference.subscript for reference in references)
        yield from (each.node for each in references if subscript_counts[each.subscript] > 1)
        for operand in factors if factors[1:] else get_operands(expr):
            yield from self._iter_multipliers(operand)

    def _mark_latent_symbols(self) -> None:
        """Turn the row-wise names with a prior into vectors, except for outcomes and their error terms."""
        for symbol in self._symbols.values():
            self._mark_error_term(symbol)
        pending = [
            symbol
            for symbol in self._symbols.values()
            if symbol.kind == "row" and symbol.prior and symbol.uses and not symbol.definition
            if not symbol.is_error_term
        ]
        for symbol in pending:
            subscripts = self._system.outcome_subscripts or {frozenset({ROW_VARIABLE})}
            if frozenset(symbol.first.subscript) not in subscripts:
                self._system.get_columns(symbol.first)
            symbol.kind, symbol.is_latent = "vector", True
            assert symbol.declaration
            for node in iter_variables(symbol.declaration.right):  # a prior cannot read a row-wise predictor
                other, _ = self.find_symbol(node) or (symbol, None)
                if other.kind == "row" and other.definition and other not in self._derived_columns:
                    other.kind = "vector"
                    pending.append(other)

    def _mark_error_term(self, symbol: Symbol) -> None:
        """Mark the error term in the definition of `symbol`, if that is an outcome."""
        may_be_outcome = symbol.kind == "column" or (symbol.kind == "row" and not symbol.uses)
        if not (may_be_outcome and symbol.definition) or symbol.prior:
            return
        candidates = {
            found[1].stem.id: found[0]
            for _, term in get_summands(symbol.definition.right)
            if (found := self.find_symbol(term))
            and is_error_subscript(
                found[1].name, found[1].subscript, symbol.first.subscript, self._system.bindings
            )
            if found[0].prior and not found[0].definition
        }
        if candidates:
            symbol.is_outcome = candidates[select_error_term(list(candidates))].is_error_term = True
        elif symbol.kind == "column":
            error_name = f"e_{''.join(symbol.first.subscript)}"
            raise MixlangError(
                f"`{symbol.name.id}` is a column, but its equation has no error term with a distribution.",
                symbol.first.node.span,
                f"end the sum with `+ {error_name}` and add `{error_name} ~ N(0, sigma)`; or give a "
                "definition another name",
            )

    def _rename_collisions(self) -> None:
        """Keep the subscript in the name of each symbol whose stem also names something else."""
        exprs = [expr for each in self._equations for expr in (*get_left_sides(each), *get_right_sides(each))]
        scalar_names = {
            node.id
            for node in iter_variables(*exprs)
            if isinstance(node, ast.Name) and not self.find_symbol(node)
        }
        symbols = [each for each in self._symbols.values() if each.kind in ("row", "vector")]
        stem_counts = Counter(symbol.name.id for symbol in symbols)
        for symbol in symbols:
            is_taken = stem_counts[symbol.name.id] > 1 or symbol.name.id in scalar_names
            if is_taken and not (symbol.kind == "row" and symbol in self._derived_columns):
                symbol.name = get_name(symbol.first.node)
