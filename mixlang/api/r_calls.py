"""`from_r`, and the model that it returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mixlang.api.matrices import read_data2, select_declared_matrices
from mixlang.api.model import Model
from mixlang.common.errors import MixlangError, issue_warnings
from mixlang.inference.progress import track_wait

if TYPE_CHECKING:
    from mixlang.api.fit import Fit
    from mixlang.api.likelihood_fit import LikelihoodFit


@dataclass(frozen=True, repr=False)
class RCallModel(Model):
    """The model of an R call. That call's settings are the defaults of `fit` and `fit_ml`."""

    fit_defaults: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)
    fit_ml_defaults: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)

    def fit(self, data: object = None, **options: Any) -> Fit:
        """Sample the posterior given `data` as `Model.fit` does, with `options` over `fit_defaults`."""
        return super().fit(data, **{**self.fit_defaults, **options})

    def fit_ml(self, data: object = None, **options: Any) -> LikelihoodFit:
        """Maximise the likelihood on `data` as `Model.fit_ml` does, with `options` over `fit_ml_defaults`."""
        return super().fit_ml(data, **{**self.fit_ml_defaults, **options})

    def to_brms(self) -> str:
        """Return R code that fits this model to a data frame `d` with brms, with the settings of `fit`."""
        return self._write_brms_call(self.fit_defaults)


@track_wait("from_r")
def from_r(
    text: str | os.PathLike[str],
    data: object,
    *,
    call: str | int | None = None,
    data2: Mapping[str, object] | None = None,
) -> RCallModel:
    """Read the call of brms, lme4, rstanarm or glmmTMB in the R code `text`, and bind its model to `data`.

    The code is parsed and never run. A `Path` names a script. `call` selects one of several calls, by the
    variable that it is assigned to or by its one-based number. `data2` holds the matrices that it names.
    """
    from mixlang.data.read import read_table
    from mixlang.formulas.r_calls.reader import convert_r_call

    code, name = (
        (_read_script(Path(text)), Path(text).name) if isinstance(text, os.PathLike) else (text, "R code")
    )
    matrices = read_data2(data2)
    converted = convert_r_call(code, read_table(data), call, matrices or None, name)
    issue_warnings(converted.warnings)
    return RCallModel(
        converted.source,
        name="the expanded call",
        data=converted.table,
        data2=select_declared_matrices(converted.source, matrices),
        formula_record=converted.record,
        fit_defaults=converted.fit_defaults,
        fit_ml_defaults=converted.fit_ml_defaults,
    )


def _read_script(path: Path) -> str:
    from mixlang.formulas.r_calls.script import MAX_SCRIPT_CHARACTERS

    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            return file.read(MAX_SCRIPT_CHARACTERS + 1)
    except OSError as error:
        raise MixlangError(
            f"Cannot read the R script {path}: {error.strerror}.", fix="check the path"
        ) from None
    except UnicodeDecodeError:
        raise MixlangError(f"{path} is not UTF-8 text.", fix="save it with the encoding UTF-8") from None
