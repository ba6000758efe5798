"""The code of every page runs, and its links resolve.

A page's blocks run in order, in one namespace, in a directory with a copy of examples/:

    python         is executed
    mix            is parsed and, if it has a `data` line, checked against that data
    sh, console    has its `mixlang ...` commands run, apart from the REPL

Any other kind, such as `text`, is left alone.
"""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib
import pytest
from markdown_it import MarkdownIt

import mixlang
from mixlang.frontends.cli import main
from mixlang.syntax import ast

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(ROOT.glob("docs/*.md")))
]
COMMAND = re.compile(r"(?:\$ )?(?:uv run |\.venv/bin/|python -m )?mixlang (.*)")
SHELL_OPERATORS = {"|", ">", ">>", "&&", ";"}


def parse_markdown(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def extract_commands(block, kind):
    """Yield the arguments of each mixlang call in `block`. In a console block, skip output lines."""
    for line in block.replace("\\\n", " ").splitlines():
        if (call := COMMAND.fullmatch(line.strip())) and (kind != "console" or line.startswith("$ ")):
            arguments = shlex.split(call[1], comments=True)
            end = next((index for index, word in enumerate(arguments) if word in SHELL_OPERATORS), None)
            if arguments[0] != "repl":
                yield arguments[:end]


def run_blocks(path):
    namespace = {"__name__": "__main__"}
    for block in (token for token in parse_markdown(path) if token.type == "fence"):
        kind = block.info.strip()
        text = "\n" * (block.map[0] + 1) + block.content  # so that a failure gives the page's own line
        if kind == "python":
            exec(compile(text, str(path), "exec"), namespace)
        elif kind == "mix":
            model = mixlang.Model(text, name=path.name)
            if any(isinstance(line, ast.DataFile) for line in model.program.statements):
                model.check()
        elif kind in ("sh", "bash", "console"):
            for arguments in extract_commands(block.content, kind):
                assert main(arguments) == 0, f"{path.name}: mixlang {shlex.join(arguments)}"
    return namespace


def collect_anchors(path):
    """Return the anchors that GitHub generates for the headings of `path`."""
    parsed = parse_markdown(path)
    headings = (
        parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(path):
    inline = (child for token in parse_markdown(path) for child in token.children or ())
    for link in filter(None, (child.attrs.get("href") or child.attrs.get("src") for child in inline)):
        parts = urlsplit(link)
        target = path.parent / unquote(parts.path) if parts.path else path
        if parts.scheme:
            continue
        if not target.exists() or (
            parts.fragment
            and target.suffix == ".md"
            and unquote(parts.fragment) not in collect_anchors(target)
        ):
            yield link


def approx_quoted(value, error):
    """Match the quoted `value` within `error`, which covers rounding and Monte Carlo error."""
    return pytest.approx(value, abs=error)


def assert_regression_claims(page):
    assert (page["vague_prior"].posterior_predict() < 0).mean(axis=None) == approx_quoted(1 / 6, 0.02)
    assert (page["prior"].posterior_predict() < 0).mean(axis=None) == approx_quoted(0.01, 0.006)
    assert page["recovery"]["covered"].all()
    assert page["fit"].diagnostics().ok
    assert page["fit"].fixef().loc["beta", ["Estimate", "Q2.5", "Q97.5"]].tolist() == approx_quoted(
        [0.62, 0.54, 0.71], 0.015
    )
    assert page["expected"].iloc[0, 2:].tolist() == approx_quoted([47.6, 49.2], 0.15)
    assert page["individual"].iloc[0, 2:].tolist() == approx_quoted([40, 56], 1.3)
    differences = page["comparison"]["elpd_diff"].to_dict()
    assert differences == {"line": 0, "parabola": approx_quoted(-0.8, 0.4), "constant": approx_quoted(-64, 1)}


def assert_varying_slopes_claims(page):
    assert page["intercepts"].diagnostics().ok
    assert page["slopes"].diagnostics().ok
    assert page["intercepts"].fixef().loc["A1"].tolist()[:2] == approx_quoted([8.5, 0.24], 0.03)
    assert page["slopes"].fixef().loc["A1"].tolist()[:2] == approx_quoted([8.5, 0.67], 0.06)
    assert page["by_listener"]["Estimate"].agg(["min", "max"]).tolist() == approx_quoted([5.4, 12], 0.15)
    assert page["average"]["Estimate"].tolist() == approx_quoted([164, 147], 0.3)
    assert (page["new"]["Est.Error"] / page["average"]["Est.Error"]).between(3, 4.2).all()
    differences = page["comparison"]["elpd_diff"].to_dict()
    assert differences == {
        "slopes": 0,
        "intercepts": approx_quoted(-65, 1.5),
        "normal errors": approx_quoted(-150, 3),
    }
    assert (page["normal"].posterior_predict().max(axis=1) >= 212).mean() < 0.005
    assert (page["slopes"].posterior_predict().max(axis=1) >= 212).mean() == approx_quoted(0.5, 0.08)


CLAIMS = {
    "docs/tutorial-regression.md": assert_regression_claims,
    "docs/tutorial-varying-slopes.md": assert_varying_slopes_claims,
}


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("page", PAGES)
def test_page(page):
    namespace = run_blocks(ROOT / page)
    if page in CLAIMS:
        CLAIMS[page](namespace)
    assert list(find_broken_links(ROOT / page)) == []


@pytest.mark.parametrize(
    ("kind", "code", "error"),
    [
        ("python", "1 / 0", ZeroDivisionError),
        ("mix", "y[i] ~ N(", mixlang.MixlangError),
        ("mix", 'data "examples/scale.csv"\nabsent[i] ~ N(a, 1)\na ~ N(0, 1)', mixlang.MixlangError),
        ("sh", "mixlang check examples/absent.mix  # a comment", AssertionError),
        ("console", "$ mixlang check \\\n    examples/absent.mix", AssertionError),
    ],
)
def test_an_invalid_block_fails(working_directory, kind, code, error):
    (working_directory / "page.md").write_text(f"```{kind}\n{code}\n```\n")
    with pytest.raises(error):
        run_blocks(working_directory / "page.md")


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#d) [3](page.md) ![4](absent.png) `x[i](y)`\n")
    assert list(find_broken_links(page)) == ["page.md#d", "absent.png"]
