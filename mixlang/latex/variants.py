r"""Rejects two symbols that differ only in a variant of one letter, such as `\phi` and `\varphi`."""

import re
from collections.abc import Iterable

from mixlang.common.errors import MixlangError
from mixlang.latex.names import NameFormatter
from mixlang.latex.nodes import Node, Symbol
from mixlang.latex.symbol_table import iter_symbols

_BOLD = re.compile(r"\\(?:mathbf|boldsymbol|bm|pmb)(?![a-z])")
_VARIANT_LETTER = re.compile(r"\\var[a-z]|[ϵϑϕ]")


def validate_variants(statements: Iterable[Node], formatter: NameFormatter) -> None:
    """Raise if two variants in `statements` would get one name from `formatter`.

    A symbol that is declared in one variant and used in another is one symbol.
    """
    first_symbols: dict[tuple[str, bool], Symbol] = {}
    for statement in statements:
        for position, side in enumerate(statement.children):
            for symbol in sorted(iter_symbols(side), key=lambda each: each.span.start):
                labels, indices = formatter.split_subscript(symbol)
                labels += [each.children[0] for each in indices if each.kind == "juxtaposition"]
                name = formatter.find_name(symbol, labels, has_label_superscript=False)
                if name is None or name == "N":  # the normal distribution is printed in any font
                    continue
                first = first_symbols.setdefault((name, position == 0), symbol)
                if _get_variant(first) != _get_variant(symbol):
                    raise MixlangError(
                        f"`{first.head.span.text[:40]}` and `{symbol.head.span.text[:40]}` have two "
                        f"readings, one symbol and two, since both are named `{name[:40]}`.",
                        symbol.span,
                        "for one symbol use one spelling; for two use different letters",
                    )


def _get_variant(symbol: Symbol) -> tuple[bool, bool]:
    text = symbol.head.span.text
    return bool(_BOLD.match(text)), bool(_VARIANT_LETTER.search(text))
