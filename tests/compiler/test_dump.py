"""`mixlang check --dump`, and the dumps and paths in docs/architecture.md."""

import re
from pathlib import Path

import pytest

import mixlang
from mixlang.frontends.cli import main
from tests.compiler.study import DATA

ROOT = Path(__file__).resolve().parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
STAGES = ("ast", "resolved", "ir", "density")


@pytest.mark.parametrize("stage", STAGES)
def test_architecture_page_shows_current_dump(stage, tmp_path, capsys):
    source = re.search(r"```mix\n(.*?)```", PAGE, re.DOTALL)[1]
    expected = re.search(rf"--dump {stage}\n(.*?)```", PAGE, re.DOTALL)[1]
    (tmp_path / "examples").mkdir()
    (ROOT / "examples" / "heights.csv").copy_into(tmp_path / "examples")
    (tmp_path / "model.mix").write_text(source, encoding="utf-8")
    assert main(["check", str(tmp_path / "model.mix"), "--dump", stage]) == 0
    assert capsys.readouterr().out == expected


def test_architecture_page_names_existing_paths():
    paths = set(re.findall(r"`([\w/]+(?:/|\.py))`", PAGE))
    directories = [
        ROOT / name for name in (".", "mixlang", "mixlang/codegen", "mixlang/inference/likelihood")
    ]
    assert {path for path in paths if not any((base / path).exists() for base in directories)} == set()
    assert {f"{path.parent.name}/" for path in ROOT.glob("mixlang/*/__init__.py")} <= paths


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.mix")), ids=lambda path: path.stem)
def test_every_stage_of_example_is_printed(path):
    model = mixlang.Model.from_file(path)
    checked = model.build_checked_model()
    dumps = {stage: model.format_stage(stage) for stage in STAGES}
    assert len(re.findall(r"^\(", dumps["ast"], re.MULTILINE)) == len(model.program.statements)
    assert dumps["resolved"].count("likelihood ") == len(checked.likelihoods)
    assert re.findall(r"^parameter (\S+): ", dumps["ir"], re.MULTILINE) == list(checked.parameters)
    assert dumps["density"].count("log p(") == len(checked.priors) + len(checked.likelihoods)
    defined = set(re.findall(r"^(%\d+) =", dumps["density"], re.MULTILINE))
    assert set(re.findall(r"%\d+", dumps["density"])) == defined


def test_resolved_dump_keeps_variance_keyword():
    model = mixlang.Model("y[i] ~ N(0, var=v)\nv ~ Exp(1)")
    assert "Normal(mu=0, var=param(v))" in model.format_stage("resolved", DATA)


def test_density_dump_allows_a_parameter_named_like_a_dtype():
    model = mixlang.Model("y[i] ~ N(f16, 1)\nf16 ~ N(0, 1)")
    assert "(data(y) - f16)" in model.format_stage("density", DATA)


def test_ast_dump_needs_no_data():
    assert mixlang.Model("a = -b").format_stage("ast") == "(Definition a (Unary '-' b))"


def test_unknown_stage_is_rejected():
    with pytest.raises(mixlang.MixlangError, match="got 'llvm'"):
        mixlang.Model("a = 1").format_stage("llvm")
