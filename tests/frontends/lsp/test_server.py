"""The language server, driven over its protocol."""

import os
import shutil

import pytest
from markdown_it import MarkdownIt
from scipy import stats

import mixlang
from tests.frontends.lsp.client import ROOT, Client, ResponseError, apply_edits, get_range_text

MODEL = (ROOT / "examples" / "heights.mix").read_text(encoding="utf-8")

LEVEL_MODEL = """data "heights.csv"
index j = L
height_ij = b0_j + b1 * vtl_ij + r_ij
b0_j = g00 + u0_j
r_ij ~ N(0, sigma)
u0_j ~ N(0, tau), for j = 1, ..., J
g00, b1 ~ N(0, 200)
sigma, tau ~ Half-Cauchy(0, 10)
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("lsp") / "my modèles"
    path.mkdir()
    shutil.copy(ROOT / "examples" / "heights.csv", path)
    return path


@pytest.fixture(scope="module")
def client(directory):
    client = Client(directory / "model.mix")
    yield client
    assert client.shut_down() == 0


def list_fixed_texts(client, text):
    """Return the document after each code action of the first diagnostic of `text`."""
    diagnostic = client.set_text(text)[0]
    actions = client.query_document("codeAction", range=diagnostic["range"], context={"diagnostics": []})
    return [apply_edits(text, action["edit"]["changes"][client.uri]) for action in actions]


def list_completions(client, marker):
    return [item["label"] for item in client.query_position("completion", marker)["items"]]


def get_hover_text(client, marker):
    return client.query_position("hover", marker)["contents"]["value"]


def rename_at(client, marker, new_name):
    edits = client.query_position("rename", marker, newName=new_name)["changes"][client.uri]
    return apply_edits(client.text, edits)


@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_diagnostics_follow_edits_and_cover_the_error(client, line_break):
    assert client.set_text(MODEL) == []
    text = "\ufeff# \f\u2028# 📏\n" + MODEL.replace("nu ~ gamma(2, 0.1)", "nu, `𝛃` ~ gamme(2, 0.1)")
    diagnostic = client.set_text(text := text.replace("\n", line_break))[0]
    assert get_range_text(text, diagnostic["range"]) == "gamme"
    assert "did you mean `Gamma`?" in diagnostic["message"]
    assert diagnostic["severity"] == 1
    assert client.set_text(MODEL) == []


def test_warnings_and_a_missing_data_line_are_not_errors(client):
    assert [each["severity"] for each in client.set_text(MODEL + "unused[i] = 2 * height[i]\n")] == [2]
    assert [each["severity"] for each in client.set_text("y[i] ~ N(mu, 1)")] == [3]


@pytest.mark.parametrize(
    ("correct", "mistaken"),
    [("height[i] ~", "heigth[i] ~"), ("LKJCorr(2)", "LKJCor(2)"), ("nu, mu[i]", "nu, mu"), ("S[.] ~", "S ~")],
)
def test_a_code_action_undoes_a_mistake(client, correct, mistaken):
    assert MODEL in list_fixed_texts(client, MODEL.replace(correct, mistaken))


def test_code_actions_add_and_remove_statements(client, directory):
    assert list_fixed_texts(client, MODEL + "unused ~ N(0, 1)\n") == [MODEL]
    (directory / "gaps.csv").write_text("y,g\n1,oak\n,ash\n3,oak\n2,ash\n")
    text = 'data "gaps.csv"\ny[i] ~ N(m, 1)\nm ~ N(0, 1)'
    assert list_fixed_texts(client, text) == [text + "\nmissing drop\n"]
    text += '\nmissing drop\nwhere g == "oak"'
    assert list_fixed_texts(client, text.replace("oak", "oakk")) == [text]


def test_a_code_action_adds_the_missing_priors(client):
    text = LEVEL_MODEL.partition("g00, b1 ~")[0]
    (fixed_text,) = list_fixed_texts(client, text)
    assert fixed_text.startswith(text)
    assert client.set_text(fixed_text) == []


def test_no_code_action_writes_a_template(client):
    assert list_fixed_texts(client, MODEL.replace("gamma(2, 0.1)", "dgamma(2, 0.1)")) == []
    assert list_fixed_texts(client, MODEL.replace("+ A +", "+ A + max(vtl[i], 0) +")) == []


def test_no_code_action_removes_the_prior_of_another_name(client):
    assert list_fixed_texts(client, MODEL.replace("nu ~", "nu, unused ~")) == []


def test_completion_works_in_an_unfinished_statement(client):
    client.set_text(MODEL + 'x ~ \ny[i] = hei\nwhere A == ""\n# comm\n')
    assert {"Normal", "MVNormal"} <= set(list_completions(client, "x ~ |"))
    assert "height" not in list_completions(client, "x ~ |")
    assert {"height", "sigma_A:L", "exp"} <= set(list_completions(client, "= hei|"))
    assert list_completions(client, "# comm|") == []
    items = client.query_position("completion", 'A == "|"')["items"]
    assert [item["label"] for item in items] == ['"a"', '"c"']
    assert 'where A == "c"\n' in apply_edits(client.text, [items[1]["textEdit"]])


def test_hover_gives_the_range_of_a_prior_and_the_coding_of_a_term(client):
    client.set_text(MODEL)
    half_t_limit = 12 * stats.t.ppf(0.5 + 0.975 / 2, 3)
    assert f"{half_t_limit:.2f}" in get_hover_text(client, "mu[i], sig|ma)")
    assert f"{half_t_limit:.2f}" in get_hover_text(client, "diag(sigma_L, sigma_|A:L)")
    assert f"{stats.gamma.ppf(0.025, 2, scale=10):.2f}" in get_hover_text(client, "gam|ma(2")
    assert "Coding of A: sum" in get_hover_text(client, "+ |A +")
    assert "numbers from 1 to 15" in get_hover_text(client, "L[|L[i]]")
    assert client.query_position("hover", "# How t|all") is None


def test_hover_keeps_labels_as_text(client, directory):
    (directory / "markup.csv").write_text("y,g\n1,<img src=x>\n2,![a](b)\n")
    client.set_text('data "markup.csv"\ny[i] ~ N(u[g[i]], 1)\nu[.] ~ N(0, 1)')
    html = MarkdownIt().render(get_hover_text(client, "u[|g[i]]"))
    assert "<img" not in html
    assert "![a](b)" in html


@pytest.mark.parametrize(
    ("marker", "line_start"),
    [
        ("t(n|u", "nu ~"),
        ("nu, m|u[i]", "mu[i] ="),
        ("+ |S[S", "S[.] ~"),
        ("S[|S[i]]", "data"),
        ("* |R", "R ~"),
    ],
)
def test_definition_is_the_prior_or_the_equation(client, marker, line_start):
    client.set_text(MODEL)
    (location,) = client.query_position("definition", marker)
    assert MODEL.splitlines()[location["range"]["start"]["line"]].startswith(line_start)


def test_rename_changes_a_parameter_and_not_the_column_of_its_name(client):
    client.set_text(MODEL)
    assert rename_at(client, "+ |S[S", "speaker") == MODEL.replace("S[S[", "speaker[S[").replace(
        "S[.]", "speaker[.]"
    )
    assert rename_at(client, "t(n|u", "ν") == MODEL.replace("nu", "ν")


@pytest.mark.parametrize(
    ("marker", "new_name", "reason"),
    [
        ("+ |A +", "b", "would change the model"),
        ("t(n|u", "sigma", "already has"),
        ("t(n|u", "a + b", "must be a name"),
        ("hei|ght[i]", "y", "Only a parameter"),
    ],
)
def test_rename_rejects_a_change_of_meaning(client, marker, new_name, reason):
    client.set_text(MODEL)
    with pytest.raises(ResponseError, match=reason):
        rename_at(client, marker, new_name)


def test_subscripted_names_are_known_by_their_stems(client):
    assert client.set_text(LEVEL_MODEL) == []
    assert "Normal(0, tau)" in get_hover_text(client, "+ u|0_j")
    assert "Column vtl" in get_hover_text(client, "* vt|l_ij")
    (location,) = client.query_position("definition", "= b|0_j")
    assert LEVEL_MODEL.splitlines()[location["range"]["start"]["line"]].startswith("b0_j =")
    assert rename_at(client, "+ u|0_j", "v") == LEVEL_MODEL.replace("u0_j", "v_j")
    assert rename_at(client, "+ u|0_j", "v_j") == LEVEL_MODEL.replace("u0_j", "v_j")
    assert "N(0, sigma)" in get_hover_text(client, "+ |r_ij")
    assert rename_at(client, "= b|0_j", "beta_0") == LEVEL_MODEL.replace("b0_j", "beta_0j")
    assert client.query_document("formatting", options={"tabSize": 4, "insertSpaces": True}) == []


def test_a_code_action_keeps_the_subscript(client):
    assert list_fixed_texts(client, LEVEL_MODEL.replace("vtl_ij", "vtll_ij")) == [LEVEL_MODEL]


def test_formatting_restores_spacing_and_keeps_line_breaks(client):
    expected = MODEL.replace("\n", "\r\n")
    client.set_text(expected.replace(" ~ ", "~").replace(", ", " ,").replace(" + ", "+   "))
    options = {"tabSize": 4, "insertSpaces": True}
    assert apply_edits(client.text, client.query_document("formatting", options=options)) == expected
    client.set_text("y ~ N(")
    assert client.query_document("formatting", options=options) == []


def test_data_is_read_again_only_after_it_changes(client, directory):
    path, text = directory / "changing.csv", 'data "changing.csv"\ny[i] ~ N(m, 1)\nm ~ N(0, 1)\n'
    assert "does not exist" in client.set_text(text)[0]["message"]
    path.write_text("y\n1\n2\n")
    assert client.set_text(text) == []
    status = path.stat()
    path.write_text("z\n1\n2\n")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert client.set_text(text + "\n") == []
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))
    with pytest.raises(mixlang.MixlangError) as error:
        mixlang.Model(text, base_directory=directory).check()
    assert client.set_text(text)[0]["message"].startswith(error.value.diagnostics[0].message)


def test_a_pipe_is_not_opened(client, directory):
    os.mkfifo(directory / "pipe.csv")
    assert "not a regular file" in client.set_text('data "pipe.csv"')[0]["message"]


def test_every_request_is_answered_while_a_model_is_typed(client):
    for length in range(60, len(MODEL), 11):
        client.set_text(MODEL[:length])
        lines = MODEL[:length].split("\n")
        position = {"line": len(lines) - 1, "character": len(lines[-1])}
        assert "items" in client.query_document("completion", position=position)
        client.query_document("hover", position=position)
        assert isinstance(client.query_document("definition", position=position), list)
        whole_range = {"start": {"line": 0, "character": 0}, "end": position}
        assert isinstance(
            client.query_document("codeAction", range=whole_range, context={"diagnostics": []}), list
        )
