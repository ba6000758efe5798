import random
import re
from pathlib import Path

import pytest

from mixlang.syntax.formatter import format_source
from mixlang.syntax.parser import parse_program

ROOT = Path(__file__).resolve().parents[2]
PATHS = sorted([*ROOT.glob("examples/*.mix"), *ROOT.glob("tests/reference/**/*.mix")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "  y[ i ]~N( - a+b*x[i] ^ -2,sd = (s) )  # c , d \n\n\n\n",
            "y[i] ~ N(-a + b * x[i]^-2, sd=(s))  # c , d\n",
        ),
        ("s~N+(0,1)T[ 0 , ]", "s ~ N+(0, 1)T[0, ]\n"),
        ("m[i]=a+ # one\n b·σ²\n\n\nPriors:\n", "m[i] = a + # one\n    b · σ²\n\nPriors:\n"),
        ('where  g!="a ,b"  and not x<-1', 'where g != "a ,b" and not x < -1\n'),
        ("", ""),
    ],
)
def test_spacing_is_normalised(text, expected):
    assert format_source(text) == expected


def test_formatting_keeps_the_meaning_and_ignores_generated_spacing():
    rng = random.Random(1)

    def add_spaces(match):
        return match[0] if match[1] is None else " " * rng.randrange(3) + match[1] + " " * rng.randrange(3)

    assert len(PATHS) > 20
    for path in PATHS:
        text = path.read_text(encoding="utf-8")
        formatted = format_source(text)
        assert parse_program(formatted) == parse_program(text), path
        assert format_source(formatted) == formatted, path
        respaced = re.sub(r'#.*|"[^"\n]*"|`[^`\n]*`|(?m:^.*:$)|([~,*])(?! *#)', add_spaces, text)
        assert format_source(respaced) == formatted, path
