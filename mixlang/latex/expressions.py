"""Translates the parse tree of a statement into the AST of mixlang."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import permutations

from mixlang.common.errors import MixlangError, Span
from mixlang.functions.registry import FUNCTION_ALIASES, FUNCTION_ARITY, INVERSE_LINKS
from mixlang.latex.commands import PROBABILITY_NAMES
from mixlang.latex.grammar import MAX_NESTING_DEPTH, join_spans, make_chain_error, make_nesting_error
from mixlang.latex.names import NameFormatter, create_name, is_index_list
from mixlang.latex.nodes import Node, Symbol
from mixlang.latex.symbol_table import SymbolTable
from mixlang.latex.symbols import SymbolReader
from mixlang.syntax import ast

MOMENT_NAMES = ("var", "Var", "cov", "Cov")
_FUNCTION_NAMES = frozenset(
    {*FUNCTION_ARITY, *FUNCTION_ALIASES, *PROBABILITY_NAMES, "E", "I", *MOMENT_NAMES, "diag"}
    | {"mean", "sd", "median", "min", "max", "sum", "center", "scale", "centered", "ordered", "offset"}
)
_SINGLE_LETTER_FUNCTIONS = frozenset("PEI")
_PREFIX_FUNCTIONS = frozenset({"log", "ln", "log2", "log10", "exp", "sin", "cos", "tanh", "logit", "probit"})
_FUNCTION_SPELLINGS = {"log_2": "log2", "log_10": "log10", "Logit": "logit"}
_FUNCTION_SPELLINGS |= dict.fromkeys(("log_e", "Log", "ln"), "log")
_FUNCTION_SPELLINGS |= dict.fromkeys(("expit", "invlogit", "inv-logit", "inv.logit", "ilogit"), "logistic")
_INVERSE_FUNCTIONS = {"logit": "logistic", "Phi": "probit", "probit": "Phi", "cloglog": "inv_cloglog"}
_ALL_BRACKETS = ("LPAR", "LSQB", "LSET")
_INFINITY = ast.Name(("inf",))


def is_function_name(name: str) -> bool:
    """Return whether `name` is a spelling of a built-in function."""
    return _FUNCTION_SPELLINGS.get(name, name) in _FUNCTION_NAMES - _SINGLE_LETTER_FUNCTIONS


class Translator:
    """Translates statements whose symbols `table` has recorded. `formatter` flattens their scripts."""

    def __init__(self, formatter: NameFormatter, table: SymbolTable) -> None:
        self._formatter = formatter
        self._table = table
        self._is_explicit = formatter.explicit_indices is not None
        self.symbols = SymbolReader(formatter, table, self.translate)

    def translate_statement(self, node: Node) -> list[ast.Tilde | ast.Definition]:
        """Return the statement for `node`, or two for a chain of equalities."""
        left, right, *clauses = node.children
        if node.kind == "tilde":
            targets = tuple(map(self._translate_target, left.children))
            options = tuple(ast.Clause(each.value, *map(self.translate, each.children)) for each in clauses)
            return [ast.Tilde(targets, self._translate_distribution(right), options, span=node.span)]
        definition = ast.Definition(self.translate(left), self.translate(right), span=node.span)
        if (right.kind, right.value) != ("binary", "="):
            return [definition]
        if self._is_explicit:
            raise make_chain_error(right.span)
        return [*_split_chain(definition)]

    def _translate_target(self, node: Node) -> ast.Expr:
        r"""Return the item `node` on the left of `\sim`. There `\alpha_{g[i]}` denotes each level's value."""
        target = self.translate(node)
        content = node.get_content("LPAR", "LSQB")
        if content.kind == "matrix" and isinstance(target, ast.Vector):
            cells = [cell for row in content.children for cell in row.children]
            if len(cells) == len(target.items):
                return replace(target, items=tuple(map(self._translate_target, cells)))
        if isinstance(target, ast.Index) and node.symbol and self._formatter.is_level_at_row(node.symbol):
            return target.name if isinstance(target.indices[0], ast.Name) else target
        return target

    def translate(self, node: Node) -> ast.Expr:
        """Return the expression for `node`."""
        if node.symbol or node.kind == "juxtaposition":
            return _multiply_factors(self._translate_factors(node), node.span)
        children, span = node.children, node.span
        match node.kind:
            case "NUMBER":
                return _parse_number(node.value, span)
            case "STRING":
                return ast.Text(node.value, span=span)
            case "DOT":
                return ast.Dot(span=span)
            case "sum":
                signs = ("+", *(sign.value for sign in children[1::2]))
                return ast.Sum(tuple(map(self.translate, children[::2])), signs, span=span)
            case "product":
                return self._translate_product(node)
            case "unary":
                operand = self.translate(children[0])
                return operand if node.value == "+" else ast.Unary(node.value, operand, span=span)
            case "binary":
                if node.value not in ("and", "or") and children[1].kind == "binary":
                    fix = r"join two comparisons with `\text{and}`"
                    raise MixlangError("A chain of comparisons has two readings.", span, fix)
                left, right = map(self.translate, children)
                return ast.Binary("==" if node.value == "=" else node.value, left, right, span=span)
        return self._translate_construct(node)

    def _translate_construct(self, node: Node) -> ast.Expr:
        children, span = node.children, node.span
        match node.kind:
            case "fraction":
                numerator, denominator = map(self.translate, children)
                return ast.Binary("/", numerator, denominator, span=span)
            case "function":
                return ast.Call(create_name(node.value, node), (self.translate(children[0]),), span=span)
            case "indicator":
                return self._translate_condition(children[0])
            case "truncation":
                return self._translate_truncation(node, self.translate(children[0]))
            case "brackets":
                return self._translate_brackets(node)
            case "matrix":
                return self._translate_matrix(node)
            case "interaction":
                return self._translate_interaction(node)
            case "scripted":
                return self._apply_scripts(self.translate(children[0]), children[1:])
        raise MixlangError(
            "An accent is read only on a single name.", span, "define a name for the expression"
        )

    def _translate_condition(self, brackets: Node) -> ast.Expr:
        content = brackets.get_content(*_ALL_BRACKETS)
        if content.kind != "binary" and (content.kind, content.value) != ("unary", "not"):
            fix = r"write a comparison, as in `\mathbf{1}[x_i > 0]`"
            raise MixlangError("An indicator function takes a condition.", brackets.span, fix)
        return self.translate(content)

    def _translate_truncation(self, node: Node, distribution: ast.Expr) -> ast.Truncation:
        lower, upper = map(self.translate, node.children[1:])
        return ast.Truncation(
            distribution,
            None if lower == ast.Unary("-", _INFINITY) else lower,
            None if upper == _INFINITY else upper,
            span=node.span,
        )

    def _translate_brackets(self, node: Node) -> ast.Expr:
        if not node.children or (node.value == "LBRACE" and len(node.children) > 1):
            raise MixlangError("These brackets must hold one expression.", node.span, "check the commas")
        items = tuple(map(self.translate, node.children))
        is_vector = len(items) > 1 or (self._is_explicit and node.value == "LSQB")
        return ast.Vector(items, span=node.span) if is_vector else items[0]

    def _translate_matrix(self, node: Node) -> ast.Expr:
        rows = [tuple(map(self.translate, row.children)) for row in node.children]
        if len(rows) == 1:
            return ast.Vector(rows[0], span=node.span) if len(rows[0]) > 1 else rows[0][0]
        is_column = all(len(row) == 1 for row in rows)
        return ast.Vector(tuple(row[0] if is_column else ast.Vector(row) for row in rows), span=node.span)

    def _translate_interaction(self, node: Node) -> ast.Expr:
        values = [self.symbols.read_value(each.symbol) if each.symbol else None for each in node.children]
        last = values[-1]
        names = [*values[:-1], last.name if isinstance(last, ast.Index) else last]
        parts = [name.parts for name in names if isinstance(name, ast.Name)]
        if len(parts) < len(names):
            raise MixlangError("A colon joins names.", node.span, r"write `A \colon B`, with any index last")
        name = ast.Name(tuple(part for each in parts for part in each), span=node.span)
        return replace(last, name=name, span=node.span) if isinstance(last, ast.Index) else name

    def _apply_scripts(self, base: ast.Expr, scripts: Sequence[Node]) -> ast.Expr:
        if not scripts:
            return base
        script = scripts[0]
        is_transpose = script.value == "PRIME" or script.children[0].get_content().value in (
            "T",
            "top",
            "prime",
        )
        if len(scripts) == 1 and script.value != "SUB" and not self._is_explicit and is_transpose:
            if isinstance(base, ast.Vector) and not isinstance(base.items[0], ast.Vector):
                return base
        elif len(scripts) == 1 and script.value == "SUP":
            return ast.Binary("^", base, self.translate(script.children[0]), span=script.span)
        raise MixlangError("This script is read only on a name.", script.span, "put it on each name")

    def _translate_product(self, node: Node) -> ast.Expr:
        operands, operators = node.children[::2], ["*", *(each.value for each in node.children[1::2])]
        if len(operands) > 2 * MAX_NESTING_DEPTH:
            raise make_nesting_error(node.span)
        terms: list[tuple[str, ast.Expr]] = []
        for operator, operand in zip(operators, operands, strict=True):
            content = operand.children[0] if operand.kind == "unary" else operand
            if operator == "/" and (content.kind == "juxtaposition" or content.symbol):
                factors = self._translate_factors(content)
                if len(factors) > 1:
                    message = "`a / b c` has two readings: `a / (b c)` and `(a / b) c`."
                    raise MixlangError(message, operand.span, r"add parentheses, or use `\frac`")
                value = (
                    ast.Unary("-", factors[0])
                    if operand.value == "-" and content is not operand
                    else factors[0]
                )
            else:
                value = self.translate(operand)
            if (
                operator == "*"
                and terms
                and terms[-1][0] != "/"
                and (number := _fold_exponent(terms[-1][1], value))
            ):
                terms[-1] = terms[-1][0], number
            else:
                terms.append((operator, value))
        product = terms[0][1]
        for operator, value in terms[1:]:
            product = ast.Binary("/" if operator == "/" else "*", product, value, span=node.span)
        return product

    def _translate_factors(self, node: Node) -> list[ast.Expr]:
        """Return the factors of the juxtaposition `node`, in which a function takes what follows it."""
        items = list(node.children) if node.kind == "juxtaposition" else [node]
        if len(items) > MAX_NESTING_DEPTH:
            raise make_nesting_error(node.span)
        factors: list[ast.Expr] = []
        while items:
            item = items.pop(0)
            _reject_adjacent_number(item, factors)
            following = _get_script_base(items[0]) if items else None
            if item.symbol and following and (function := self._find_function(item.symbol, following)):
                factors.append(self._translate_call(function, items))
            elif (
                item.kind == "interaction"
                and following
                and following.has_brackets("LPAR")
                and self._is_explicit
            ):
                factors.append(
                    self._translate_call(create_name(self._formatter.find_label(item) or ":", item), items)
                )
            elif item.symbol and following and is_index_list(following):
                name = self.symbols.read_value(item.symbol)
                if not isinstance(name, ast.Name):
                    raise MixlangError("This symbol has two indices.", following.span, "keep one")
                index = self.symbols.create_index(name, following.children, item)
                factors.append(self._apply_scripts(index, _get_scripts(items.pop(0))))
            else:
                factors += self.symbols.read_factors(item.symbol) if item.symbol else [self.translate(item)]
        return factors

    def _find_function(self, symbol: Symbol, following: Node) -> ast.Name | None:
        """Return the function that `symbol` applies to `following`, or None if it is a factor."""
        labels, indices = self._formatter.split_subscript(symbol)
        name = self._formatter.find_name(symbol, labels, has_label_superscript=False)
        if name is None or indices:
            return None
        is_call = following.has_brackets("LPAR")
        if not self._is_explicit:
            name = _FUNCTION_SPELLINGS.get(name, name)
            has_value = name in self._table.left_names or name in self._table.subscripted_stems
            if name in _SINGLE_LETTER_FUNCTIONS or (
                name in _FUNCTION_NAMES and has_value and symbol.is_greek
            ):
                has_condition = any(child.kind == "binary" for child in following.children)
                is_call = (
                    following.has_brackets(*_ALL_BRACKETS) if has_condition else is_call and not has_value
                )
            elif name in _FUNCTION_NAMES or name in self._table.functions:
                is_call = following.has_brackets(*_ALL_BRACKETS) and not is_index_list(following)
                is_call |= following.kind == "matrix" or name in _PREFIX_FUNCTIONS
            elif len(following.children) == 1:
                # An unknown function is left for the checker to report.
                is_word = len(name) > 1 or name in "fghs"
                is_call &= is_word and not (
                    symbol.is_greek or symbol.subscript or name in self._table.left_names
                )
        if not is_call:
            return None
        if symbol.superscript is None:
            return create_name(name, symbol)
        exponent = symbol.superscript.get_content()
        if exponent.value == "+" and exponent.kind == "TEXT":
            return create_name(f"{name}+", symbol)
        if name in _INVERSE_FUNCTIONS and self.translate(exponent) == ast.Unary("-", ast.Number(1)):
            return create_name(_INVERSE_FUNCTIONS[name], symbol)
        fix = "put a power after the parentheses, and write an inverse by its name"
        raise MixlangError(f"A superscript on the function `{name}` is not read.", symbol.span, fix)

    def _translate_call(self, function: ast.Name, items: list[Node]) -> ast.Expr:
        """Return the call of `function` on the first of `items`, and remove that one."""
        argument = items.pop(0)
        brackets = _get_script_base(argument)
        assert function.span
        span = join_spans(function.span, argument.span)
        if not brackets.has_brackets(*_ALL_BRACKETS):
            if items and brackets.kind != "matrix":
                message = (
                    f"`{function.id} a b` has two readings: `{function.id}(a b)` and `{function.id}(a) b`."
                )
                raise MixlangError(message, join_spans(span, items[-1].span), "add parentheses")
            return ast.Call(function, (self.translate(argument),), span=span)
        if function.id == "I" and not self._is_explicit:
            return self._apply_scripts(self._translate_condition(brackets), _get_scripts(argument))
        return self._apply_scripts(
            self._build_call(function, brackets.children, span), _get_scripts(argument)
        )

    def _build_call(self, function: ast.Name, items: Sequence[Node], span: Span) -> ast.Call:
        args, keywords = list[ast.Expr](), list[tuple[ast.Name, ast.Expr]]()
        for item in items:
            key = item.children[0].symbol if (item.kind, item.value) == ("binary", "=") else None
            if key and item is items[0] and self._is_trial_count(function, key):
                if items[-1].value != "=":  # `Binomial(n_i = 1, p_i)`
                    args.append(self.translate(item.children[1]))
                    continue
                key = replace(key, stem="n", subscript=None)
            if key and function.id in PROBABILITY_NAMES and not self._is_explicit:
                args.append(self._translate_event(item))
            elif key and key.stem == "prob" and key.subscript and not self._is_explicit:
                # equatiomatic's `prob_{y = 1} = P`
                event = self._translate_event(key.subscript.get_content())
                keywords += [
                    (create_name("p", key), self.translate(item.children[1])),
                    (EVENT_KEYWORD, event),
                ]
            elif key and key.is_bare and (self._is_explicit or function.id != "ifelse"):
                keywords.append((create_name(key.stem, key), self.translate(item.children[1])))
            elif keywords:
                raise MixlangError(
                    "An argument without a name follows a named one.", item.span, "name it too"
                )
            else:
                args.append(self.translate(item))
        return ast.Call(function, tuple(args), tuple(keywords), span=span)

    def _is_trial_count(self, function: ast.Name, key: Symbol) -> bool:
        is_binomial = function.id.lower().endswith("binomial") and not function.id.lower().startswith("neg")
        return is_binomial and key.stem in ("n", "N") and not self._is_explicit

    def _translate_event(self, node: Node) -> ast.Expr:
        """Return the comparison `y = label`, in which a word on the right is a label."""
        if (node.kind, node.value) != ("binary", "="):
            raise MixlangError("This is not an event.", node.span, "write one such as `y = 1`")
        outcome, value = (child.get_content() for child in node.children)
        is_label = value.kind == "TEXT" and not value.value.isdecimal()
        if value.kind == "TEXT":
            value = replace(value, kind="STRING" if is_label else "NUMBER")
        is_bare = outcome.symbol and outcome.symbol.is_bare
        column = create_name(f"{outcome.value}_i", outcome) if is_bare else self.translate(outcome)
        return ast.Binary("==", column, self.translate(value), span=node.span)

    def _translate_distribution(self, node: Node) -> ast.Expr:
        r"""Return the right side of `\sim`, whose head is a distribution whatever else its letter denotes."""
        if node.kind == "truncation":
            return self._translate_truncation(node, self._translate_distribution(node.children[0]))
        items = node.children if node.kind == "juxtaposition" else (node,)
        head, brackets = items[0].symbol, items[-1].get_content()
        if self._is_explicit or not head or len(items) != 2 or not brackets.has_brackets(*_ALL_BRACKETS):
            return self.translate(node)
        scripts = [script.get_content() for script in (head.subscript, head.superscript) if script]
        is_half = any((script.kind, script.value) == ("TEXT", "+") for script in scripts)
        scripts = [script for script in scripts if (script.kind, script.value) != ("TEXT", "+")]
        is_student = head.stem.lower().replace("_", "") in ("t", "studentt", "halft", "halfstudentt")
        is_joint = head.stem in ("N", "Normal", "MVNormal") and len(scripts) == 1 and not is_half
        if head.accent or (
            scripts and not ((is_student or is_joint) and head.subscript and len(scripts) == 1)
        ):
            raise MixlangError("The scripts of this distribution are not read.", head.span, "remove them")
        name = "MVNormal" if is_joint else head.stem + "+" * is_half
        arguments = [*scripts, *brackets.children] if is_student else brackets.children
        return self._build_call(create_name(name, head), arguments, node.span)


EVENT_KEYWORD = ast.Name(("probability of",))
"""Holds the event whose probability a binomial's argument is, until `idioms.py` moves it to the left side."""


def _split_chain(chain: ast.Definition) -> list[ast.Definition]:
    """Return the `chain` `var(u) = b = c` as one definition, and any other as two."""
    assert isinstance(chain.right, ast.Binary)
    if isinstance(chain.left, ast.Call) and chain.left.function.id in MOMENT_NAMES:
        return [chain]
    for name, link in permutations((chain.left, chain.right.left)):
        if (
            isinstance(name, ast.Name)
            and isinstance(link, ast.Call)
            and link.function.id in (*INVERSE_LINKS, *PROBABILITY_NAMES)
        ):
            return [replace(chain, left=link, right=name), replace(chain, left=name, right=chain.right.right)]
    return [replace(chain, right=chain.right.left), replace(chain, right=chain.right.right)]


def _get_script_base(node: Node) -> Node:
    return node.children[0] if node.kind == "scripted" and not node.symbol else node.get_content()


def _get_scripts(node: Node) -> Sequence[Node]:
    return node.children[1:] if node.kind == "scripted" else ()


def _multiply_factors(factors: Sequence[ast.Expr], span: Span) -> ast.Expr:
    return reduce(lambda left, right: ast.Binary("*", left, right, span=span), factors)


def _reject_adjacent_number(item: Node, factors: Sequence[ast.Expr]) -> None:
    """Raise for `x 2`, `1 000` and the mixed number `2 1/2`, in which `item` follows `factors`."""
    is_number = _get_script_base(item).kind == "NUMBER"
    is_fraction = item.kind == "fraction" and all(
        each.get_content().kind == "NUMBER" for each in item.children
    )
    if factors and (is_number or (is_fraction and isinstance(factors[-1], ast.Number))):
        message = "This number has two readings: a factor, and a part of what precedes it."
        raise MixlangError(
            message, item.span, r"write `\cdot` before a factor, and put a whole script in braces"
        )


def _parse_number(text: str, span: Span) -> ast.Number:
    if re.match(r"0\d", text):
        raise MixlangError(
            f"`{text[:40]}` starts with a zero.", span, "write numbers without thousands separators"
        )
    if math.isinf(value := float(text)):
        raise MixlangError(
            "This number is too large for a 64-bit float.", span, r"for no bound, write `\infty`"
        )
    return ast.Number(value, span=span)


def _fold_exponent(mantissa: ast.Expr, power: ast.Expr) -> ast.Expr | None:
    r"""Return the number that `mantissa \times power` spells, as in `1 \times 10^{-6}`, if it is one."""
    match mantissa, power:
        case ast.Unary("-", ast.Number() as operand), _:
            number = _fold_exponent(operand, power)
            return number and replace(mantissa, operand=number)
        case ast.Number(span=Span() as span), ast.Binary("^", ast.Number(10), exponent):
            sign, size = ("-", exponent.operand) if isinstance(exponent, ast.Unary) else ("", exponent)
            is_decimal = re.fullmatch(r"[0-9]*\.?[0-9]+", span.text)
            if is_decimal and isinstance(size, ast.Number) and size.value.is_integer():
                return _parse_number(
                    f"{span.text}e{sign}{size.value:.0f}", join_spans(span, power.span or span)
                )
    return None
