"""Loading of saved fits."""

from mixlang.api.fit import Fit
from mixlang.api.likelihood_fit import LikelihoodFit, shorten_factor_labels
from mixlang.api.model import Model
from mixlang.inference.progress import track_wait
from mixlang.ir.model import CheckedModel
from mixlang.storage.likelihood_file import deserialize_likelihood_fit, is_likelihood_record
from mixlang.storage.manifest import deserialize_fit
from mixlang.storage.netcdf import FilePath, load_record


@track_wait("load")
def load(path: FilePath) -> Fit | LikelihoodFit:
    """Load the fit that `save` wrote to `path`. The data file is not needed."""
    record = load_record(path)
    if is_likelihood_record(record):
        checked_model, estimate = deserialize_likelihood_fit(record)
        return LikelihoodFit(shorten_factor_labels(checked_model), estimate, _build_model(checked_model))
    checked_model, posterior = deserialize_fit(record)
    return Fit(checked_model, posterior, _build_model(checked_model))


def _build_model(checked_model: CheckedModel) -> Model:
    source = checked_model.program.source
    # The saved text of a LaTeX model is its translation, whose line numbers are not those of the file.
    is_latex = source.name == "LaTeX" or source.name.lower().endswith(".tex")
    name = f"{source.name} (translated)" if is_latex else source.name
    return Model(source.text, name=name, data2=checked_model.program.matrices)
