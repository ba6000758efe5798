import docx
import pytest

import mixlang


@pytest.fixture(scope="module")
def table(fit, model):
    return mixlang.model_table({"Bayes & co": fit, "ML": model.fit_ml(reml=False)}, level=0.9)


def test_cells_equal_the_estimates_of_each_fit(table, fit, model):
    cells, ml_fit = table.to_frame(), model.fit_ml(reml=False)
    for name, effects in {"Bayes & co": fit.fixef(probs=(0.05, 0.95)), "ML": ml_fit.fixef(level=0.9)}.items():
        text = cells.loc[("Population effects", "x"), name]
        values = [float(part.strip("[],")) for part in text.split()]
        assert values == pytest.approx(effects.loc["x", ["Estimate", "Q5", "Q95"]].tolist(), abs=0.005)
    assert cells.loc[("Counts", "Levels of subject")].tolist() == ["12", "12"]
    assert cells.loc[("Criteria", "AIC")].tolist() == ["", f"{ml_fit.aic:.1f}"]
    assert all(cells.loc[("Group effects", "subject: sd(Intercept)")])
    assert r"Bayes \& co" in table.render("latex")


def test_criteria_on_different_rows_get_a_note(model, trials):
    table = mixlang.model_table({"all": model.fit_ml(), "some": model.fit_ml(trials[10:])})
    assert "do not compare" in table.notes[-1]


def test_word_file_holds_labels_as_text(table, fit, tmp_path):
    path = tmp_path / "tables.docx"
    table.to_word(path)
    mixlang.to_word([table, fit.marginal_means("g"), fit.fixef(), "A <paragraph>\x00"], path)
    document = docx.Document(path)
    assert [cell.text for cell in document.tables[0].columns[2].cells] == [
        "Bayes & co",
        *table.to_frame()["Bayes & co"],
    ]
    assert {cell.text for cell in document.tables[1].columns[0].cells} == {"g", "_a$1$", "<b>&\\x"}
    assert document.paragraphs[-1].text == r"A <paragraph>\x00"


def test_export_does_not_replace_another_document(table, tmp_path):
    docx.Document().save(path := tmp_path / "manuscript.docx")
    content = path.read_bytes()
    with pytest.raises(mixlang.MixlangError):
        table.to_word(path)
    assert path.read_bytes() == content
