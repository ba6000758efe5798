"""A slow call shows a progress bar on a terminal, and writes nothing anywhere else."""

import io
import sys
import time

import pytest

import mixlang
from mixlang.frontends import terminal
from mixlang.frontends.commands.definition import Command, run_command
from mixlang.frontends.session import Session
from mixlang.inference import progress
from mixlang.inference.progress import open_progress_bar, report_wait_progress, show_wait, track_wait
from tests.results.synthetic_fits import LINE, make_synthetic_fit


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def attach_stderr(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "WAIT_DELAY_SECONDS", 0.01)

    def attach(stream):
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return attach


def wait_for_text(stream, text, timeout=20):
    deadline = time.monotonic() + timeout
    while text not in stream.getvalue() and time.monotonic() < deadline:
        time.sleep(0.01)
    return text in stream.getvalue()


def test_outermost_call_is_shown_with_its_fraction(attach_stderr):
    stream = attach_stderr(Terminal())

    @track_wait("outer")
    @track_wait("inner")
    def compute():
        report_wait_progress(1, 4)
        return wait_for_text(stream, "25%")

    assert compute()
    assert "outer" in stream.getvalue()
    assert "inner" not in stream.getvalue()
    assert sys.stderr is stream


@pytest.mark.parametrize(("stream_type", "options"), [(io.StringIO, {}), (Terminal, {"progress": False})])
def test_nothing_is_written_to_a_file_or_without_progress(attach_stderr, stream_type, options):
    stream = attach_stderr(stream_type())

    track_wait("slow")(lambda **_: time.sleep(0.3))(**options)

    assert stream.getvalue() == ""


@pytest.mark.parametrize(
    ("stage", "call"),
    [
        ("reading data", mixlang.read_data),
        ("formula", lambda data: mixlang.formula("y ~ 1", data)),
        ("from_r", lambda data: mixlang.from_r("brm(y ~ 1, d)", data)),
        ("fit", lambda data: mixlang.Model("y[i] ~ N(a, 1)\na ~ N(0, 1)").fit(data)),
    ],
)
def test_slow_reading_is_shown(attach_stderr, monkeypatch, tmp_path, stage, call):
    stream = attach_stderr(Terminal())

    def read_slowly(*_):
        assert wait_for_text(stream, stage)
        raise KeyboardInterrupt

    monkeypatch.setattr("mixlang.data.read._read_file", read_slowly)
    with pytest.raises(KeyboardInterrupt):
        call(tmp_path / "data.csv")


def test_command_is_shown_between_its_messages(attach_stderr):
    stream = attach_stderr(Terminal())

    def run_action(session, options):
        for _ in range(2):
            assert wait_for_text(stream, "slow-command")
            terminal.print_note("message")
            assert "\x1b[2Kmessage\n" in stream.getvalue()  # the bar was erased first
            stream.seek(stream.truncate(0))

    assert run_command(Command("slow-command", run_action, []), "mixlang", [], Session()) == 0


def test_disabled_wait_hides_those_inside_it(attach_stderr):
    stream = attach_stderr(Terminal())

    with show_wait("outer", is_enabled=False), show_wait("inner"):
        time.sleep(0.3)

    assert stream.getvalue() == ""


def test_fast_call_writes_nothing(attach_stderr, monkeypatch):
    stream = attach_stderr(Terminal())
    monkeypatch.setattr(progress, "WAIT_DELAY_SECONDS", 60)

    make_synthetic_fit(LINE).fitted()

    assert stream.getvalue() == ""


def test_explicit_bar_replaces_the_wait_and_errors_close_both(attach_stderr):
    stream = attach_stderr(Terminal())

    @track_wait("outer")
    def compute():
        assert wait_for_text(stream, "outer")
        with open_progress_bar(True) as report_progress:
            report_progress("refitting", 1, 2)
            assert wait_for_text(stream, "refitting")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compute()
    assert sys.stderr is stream
