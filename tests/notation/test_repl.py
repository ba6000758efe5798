"""Textbook notation can be typed at the REPL one statement at a time."""

from mixlang.frontends.repl.editing import find_model_error
from mixlang.frontends.repl.interpreter import interpret_input
from mixlang.frontends.repl.workspace import Workspace
from tests.notation.textbook_models import DATA


def test_statements_are_accepted_and_replaced_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("students.csv", index=False)
    workspace = Workspace()

    def enter_lines(*lines):
        for line in lines:
            interpret_input(workspace, line, wait_for_imports=lambda: None)
        return workspace.find_undefined_names()

    assert enter_lines(":data students.csv", "index j = rater", "log(count_ij) = b_j + e_ij") == [
        "b_j",
        "e_ij",
    ]
    assert enter_lines("e_ij ~ N(0, s)", "b_j = g + u_j", "u_j ~ N(0, tau), for j = 1..8") == [
        "s",
        "g",
        "tau",
    ]
    assert enter_lines("s, tau ~ Half-Cauchy(0, 1)", "g ~ Student-t(3, 0, 1)") == []
    assert "8 levels, but `u` has 6" in str(find_model_error(workspace))
    assert enter_lines("index j = school") == []
    assert find_model_error(workspace) is None
    assert "rater" not in workspace.buffer.text
