"""The commands, environments and characters that the reader knows. All others are errors."""

from mixlang.syntax.latex_symbols import GREEK_LETTERS


def _parse_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


GREEK_NAMES = {name: name for name in GREEK_LETTERS} | {
    f"var{name}": name for name in ("epsilon", "theta", "phi", "rho", "sigma")
}
"""The name that each Greek command denotes."""

PROBABILITY_NAMES = ("Pr", "P", "Prob")

# A font of the first kind makes its argument one name. The second kind only changes the style.
TEXT_COMMANDS = _parse_names(
    "text textrm textsf texttt textit textbf textsc textup textnormal textsl mbox hbox emph"
)
NAME_FONTS = _parse_names("operatorname mathrm mathsf mathtt mathit mathop")
STYLE_FONTS = _parse_names(
    "mathbf boldsymbol bm pmb mathcal mathscr mathbb mathds mathbbm mathnormal vec underline boxed "
    "ensuremath lefteqn"
)
COMMANDS_WITH_IGNORED_ARGUMENT = _parse_names("label tag color textcolor phantom hphantom vphantom vspace")
IGNORED_COMMANDS = _parse_names(
    "nonumber notag displaystyle textstyle scriptstyle limits nolimits rm it bf sf tt sc cal "
    "big Big bigg Bigg bigl Bigl biggl Biggl bigr Bigr biggr Biggr middle thinspace medspace thickspace "
    "enspace space allowbreak small footnotesize normalsize large strut mathstrut"
) | {",", ";", ":", "!", " ", ">", "\n", "\t"}

_TYPES_BY_COMMANDS = {
    ("SIM", "~"): "sim thicksim",
    ("EQUALS", "="): "equiv coloneqq",
    ("TIMES", "*"): "times ast",
    ("TIMES", "."): "cdot",
    ("DIVIDE", "/"): "div",
    ("DOT", "."): "bullet",
    ("COLON", ":"): "colon",
    ("GIVEN", "|"): "mid",
    ("BAR", "|"): "vert",
    ("COMPARE", "<"): "lt",
    ("COMPARE", ">"): "gt",
    ("COMPARE", "<="): "le leq leqslant",
    ("COMPARE", ">="): "ge geq geqslant",
    ("COMPARE", "!="): "ne neq",
    ("AND", "and"): "land",
    ("OR", "or"): "lor",
    ("NOT", "not"): "neg lnot",
    ("ELLIPSIS", "..."): "dots ldots cdots dotsc dotsb vdots ddots",
    ("SUM", "sum"): "sum",
    ("FOR", "for"): "forall",
    ("IN", "in"): "in",
    ("GAP", ""): "quad qquad hfill",
    ("ROW", ""): "\\ cr newline",
    ("PRIME", "'"): "prime",
    ("LSET", "{"): "{ lbrace",
    ("RSET", "}"): "} rbrace",
    ("LPAR", "<"): "langle",
    ("RPAR", ">"): "rangle",
    ("LSQB", "["): "lbrack",
    ("RSQB", "]"): "rbrack",
    ("LFUNCTION", "abs"): "lvert",
    ("RFUNCTION", "abs"): "rvert",
    ("LFUNCTION", "floor"): "lfloor",
    ("RFUNCTION", "floor"): "rfloor",
    ("WORD", "inf"): "infty",
    ("WORD", "ell"): "ell",
    ("TEXT", "top"): "top intercal",
}
TOKENS_BY_COMMAND: dict[str, tuple[str, str]] = (
    {name: token for token, names in _TYPES_BY_COMMANDS.items() for name in names.split()}
    | {name: ("TEXT", name) for name in _parse_names("exp log ln sin cos tanh min max Pr logit")}
    | {command: ("WORD", name) for command, name in GREEK_NAMES.items()}
)
"""The type and value of each command without arguments."""

TOKENS_WITH_ARGUMENTS = {
    **dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), ("FRAC", "/", 2)),
    "sqrt": ("SQRT", "sqrt", 1),
    "bar": ("ACCENT", "bar", 1),
    "overline": ("ACCENT", "overline", 1),
    **dict.fromkeys(("hat", "widehat"), ("ACCENT", "hat", 1)),
    **dict.fromkeys(("tilde", "widetilde"), ("ACCENT", "tilde", 1)),
}
"""The type, value and argument count of each command whose arguments the grammar reads."""

_TYPES_BY_CHARACTERS = {
    ("SIM", "~"): "∼",
    ("EQUALS", "="): "=",
    ("PLUS", "+"): "+",
    ("MINUS", "-"): "-−–‐‑",
    ("TIMES", "*"): "*×∗",
    ("TIMES", "."): "·⋅",
    ("DIVIDE", "/"): "/",
    ("DOT", "."): "•∙",
    ("PERIOD", "."): ".",
    ("COLON", ":"): ":",
    ("COMMA", ","): ",",
    ("SEMICOLON", ";"): ";",
    ("BAR", "|"): "|",
    ("COMPARE", "<"): "<",
    ("COMPARE", ">"): ">",
    ("COMPARE", "<="): "≤",
    ("COMPARE", ">="): "≥",
    ("COMPARE", "!="): "≠",
    ("ELLIPSIS", "..."): "…",
    ("IN", "in"): "∈",
    ("PRIME", "'"): "'′",
    ("LPAR", "("): "(",
    ("RPAR", ")"): ")",
    ("LSQB", "["): "[",
    ("RSQB", "]"): "]",
    ("WORD", "inf"): "∞",
    ("WORD", "epsilon"): "ϵ",
    ("WORD", "theta"): "ϑ",
    ("WORD", "phi"): "ϕ",
    ("WORD", "mu"): "µ",
}
TOKENS_BY_CHARACTER: dict[str, tuple[str, str]] = {
    character: token for token, characters in _TYPES_BY_CHARACTERS.items() for character in characters
} | {letter: ("WORD", name) for name, letter in GREEK_LETTERS.items()}

DISPLAY_ENVIRONMENTS = _parse_names(
    "equation displaymath math align aligned alignat alignedat flalign split gather gathered multline "
    "eqnarray cases dmath"
)
MATRIX_ENVIRONMENTS = _parse_names("array matrix bmatrix pmatrix Bmatrix smallmatrix")
ENVIRONMENTS_WITH_ARGUMENT = _parse_names("array alignat alignedat")

PROSE_COMMANDS = (
    _parse_names(
        "documentclass usepackage title author date maketitle section subsection subsubsection paragraph "
        "noindent indent par label ref eqref cite citep citet item centering smallskip medskip bigskip "
        "vspace hspace quad qquad dots ldots newpage newline"
    )
    | TEXT_COMMANDS
)
"""The commands that may stand outside mathematics. None of them can change an equation."""
PROSE_ENVIRONMENTS = _parse_names("document subequations center itemize enumerate")

FIXES_BY_COMMAND = {
    "prod": "write the distribution of one observation",
    "propto": r"write a distribution; an improper prior is `\sim \text{flat}()`",
    "approx": r"write `=` or `\sim`",
    **dict.fromkeys(("newcommand", "renewcommand", "def"), "macros are not expanded: write out each use"),
    **dict.fromkeys(("input", "include"), "other files are not read: paste their equations"),
}
"""What to write in place of common commands that are not read."""
