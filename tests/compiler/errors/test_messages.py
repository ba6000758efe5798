import pytest

from tests.compiler.errors.cases import FILES, read_cases, render_diagnostics

CASES = [
    pytest.param(path.stem, case, id=f"{path.stem}: {case.title}")
    for path in FILES
    for case in read_cases(path)
]


@pytest.mark.parametrize(("theme", "case"), CASES)
def test_the_message_is_the_expected_one(theme, case):
    message = render_diagnostics(case.model)
    assert message == case.expected
    assert "\n  fix: " in message
    assert message.startswith("warning: ") == (theme == "warnings")
