"""Any input gives a model or a `MixlangError`, in time linear in its length.

`python -m tests.latex.test_fuzz COUNT` runs more mutations than the tests do, and measures the time.
"""

import random
import re
import sys
from contextlib import suppress
from functools import partial
from time import process_time
from timeit import Timer

import pytest

import mixlang
from mixlang.latex import commands
from mixlang.latex.grammar import MAX_NESTING_DEPTH
from mixlang.syntax.parser import MAX_CHARACTERS
from tests.latex.twins import load_twins

DOCUMENTS = [re.findall(r"\\[A-Za-z]+|\\.|\w+|\s+|.", twins.latex) for twins in load_twins().values()]
COMMAND_NAMES = [*commands.TOKENS_BY_COMMAND, *commands.TOKENS_WITH_ARGUMENTS, *commands.NAME_FONTS]
PIECES = [
    *(f"\\{name} " for name in sorted(COMMAND_NAMES)),
    *("{}[]()_^&$%~=,.:;|'\"`#+-*/<>\n\\1i²٣é\0" * 5),
    *[
        r"\left",
        r"\right",
        r"\text",
        r"\mathord",
        r"\mathbf",
        r"\overset",
        r"\end{array}",
        r"\begin{cases}",
        r"\end{cases}",
        r"\tag",
        r"\_",
        r"\\",
    ],
    *(r"\text{for}", r"\text{and}", r"\text{}", r"\text{ T}[0,1]", "1e999", "\n% mixlang: indices i j\n"),
]


def mutate_document(rng):
    pieces = list(rng.choice(DOCUMENTS))
    for _ in range(rng.choice([1, 1, 2, 3, 10])):
        start, donor = rng.randrange(len(pieces) + 1), rng.choice(DOCUMENTS)
        offset = rng.randrange(len(donor))
        replacement = rng.choice([[], [rng.choice(PIECES)], donor[offset : offset + rng.randint(1, 8)]])
        pieces[start : start + rng.choice([0, 1, 1, 3])] = replacement
    return "".join(pieces)


def generate_statement(rng):
    return (
        "$$"
        + "".join(
            rng.choices([*PIECES, *["x", " y", "=", r"\sim N", "{a}", "(b)"] * 40], k=rng.randint(1, 7))
        )
        + "$$"
    )


def read_generated_input(seed):
    """Return whether the input for `seed` is a model. Any error must be a printable `MixlangError`."""
    rng = random.Random(seed)
    text = mutate_document(rng) if seed % 3 else generate_statement(rng)
    try:
        mixlang.Model.from_latex(text, rng.choice([None, "sd", "variance"])).latex()
    except mixlang.MixlangError as error:
        assert str(error)
        return False
    return True


def test_generated_input_gives_a_model_or_an_error():
    assert 20 < sum(map(read_generated_input, range(400))) < 380


REPETITIONS = [  # a prefix, the repeated unit and a suffix
    ("$$m = a", r" + \beta_{1} x_i", "$$"),
    ("$$", r"a \sim N(0, 1), ", "$$"),
    ("$$ m = a", r"\\ + b", "$$"),
    ("$$ m = a_{", "b,", "b}$$"),
    ("$$ m = a", r"\_b", "$$"),
    ("$$ m = ", r"\text{a}{\_}", "$$"),
    ("$$ m = ", r"{\_}", "$$"),
    ("$$ m = 1", r"\text{ for } j", "$$"),
    ("$$ m = ", r"\mathrm{", "$$"),
    ("", "$a$ ", ""),
    ("", "a = (\n", ""),
    ("a = b\n", "+ c\n", ""),
    ("", "a \\sim N(0, 1)\n", ""),
    ("", '"`', "\\"),
    ("", "_{", ""),
]


def read_repetition(prefix, unit, suffix, length):
    with suppress(mixlang.MixlangError):
        mixlang.Model.from_latex(prefix + unit * (length // len(unit)) + suffix)


def count_executed_lines(repetition, length):
    line_count = 0

    def trace_line(frame, event, argument):
        nonlocal line_count
        line_count += 1
        return trace_line

    previous_tracer = sys.gettrace()
    sys.settrace(trace_line)
    try:
        read_repetition(*repetition, length)
    finally:
        sys.settrace(previous_tracer)
    return line_count


def measure_time_ratio(repetition):
    """Return the CPU time for 80,000 characters over that for 10,000, which includes regular expressions."""
    timers = (Timer(partial(read_repetition, *repetition, n), timer=process_time) for n in (10_000, 80_000))
    short_time, long_time = (min(timer.repeat(3, 1)) for timer in timers)
    return long_time / short_time


@pytest.mark.parametrize("repetition", REPETITIONS, ids=range(len(REPETITIONS)))
def test_work_is_linear_in_the_length(repetition):
    read_repetition(*repetition, 100)  # builds the parsers
    assert count_executed_lines(repetition, 4000) < 10 * count_executed_lines(repetition, 500)


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("{", "}"),
        ("(", ")"),
        ("-", ""),
        ("x_{", "}"),
        (r"\bar", " x"),
        (r"\begin{bmatrix}", r"\end{bmatrix}"),
        ("x ", ""),
    ],
)
def test_deep_nesting_is_an_error(opening, closing):
    with pytest.raises(mixlang.MixlangError, match=f"limit of {MAX_NESTING_DEPTH} levels"):
        mixlang.Model.from_latex(f"$$ m = {opening * 1500} x {closing * 1500} $$")


def test_long_text_is_an_error():
    with pytest.raises(mixlang.MixlangError, match="200,000 characters"):
        mixlang.Model.from_latex("x" * (MAX_CHARACTERS + 1))


if __name__ == "__main__":
    print(sum(map(read_generated_input, range(int(sys.argv[1])))), "inputs were models")
    worst_ratio = max(map(measure_time_ratio, REPETITIONS))
    print(f"8 times the length takes at most {worst_ratio:.1f} times as long")
    sys.exit(worst_ratio > 24)  # quadratic time would give 64
