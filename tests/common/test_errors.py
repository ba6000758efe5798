import pickle

from mixlang.common.errors import EXCERPT_WIDTH, Diagnostic, MixlangError, Source, Span


def render_diagnostic(text, word, **fields):
    start = text.index(word)
    return str(Diagnostic("Bad.", Span(Source(text), start, start + len(word)), **fields)).split("\n")


def test_a_diagnostic_shows_the_line_a_caret_and_the_fix():
    assert render_diagnostic("a = 1\nb = oops + 2", "oops", fix="correct it") == [
        "model, line 2: Bad.",
        "   2 | b = oops + 2",
        "           ^^^^",
        "  fix: correct it",
    ]


def test_the_caret_stays_under_its_word_after_tabs_and_control_characters():
    _, line, caret = render_diagnostic("\tb = \x1b[31m\u202e oops", "oops")
    assert line.isprintable()
    assert caret.index("^") == line.index("oops")


def test_wide_characters_take_two_cells():
    _, line, caret = render_diagnostic("身長 = oops", "oops")
    assert caret.index("^") == line.index("oops") + 2


def test_a_long_line_is_truncated_around_the_span():
    _, line, caret = render_diagnostic("a + " * 500 + "oops" + " + b" * 500, "oops")
    assert len(line) < EXCERPT_WIDTH + 20
    assert caret.index("^") == line.index("oops")


def test_control_characters_in_a_message_are_escaped():
    assert str(MixlangError("No level \x1b[2J.")) == r"No level \x1b[2J."


def test_an_error_round_trips_through_pickle():
    error = MixlangError("Bad.", Span(Source("abc"), 1, 2), "correct it")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
