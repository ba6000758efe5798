"""The arguments with which `Model.update` expands a formula model again."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mixlang.common.errors import MixlangError
from mixlang.common.messages import suggest_names
from mixlang.common.validation import validate_boolean
from mixlang.data.read import read_table
from mixlang.formulas.priors import FormulaPrior, PriorMatcher
from mixlang.formulas.update import update_formulas

if TYPE_CHECKING:
    from mixlang.api.model import Model


def build_updated_arguments(
    model: Model,
    formulas: str | Sequence[str] | None,
    data: object,
    priors: FormulaPrior | Iterable[FormulaPrior] | None,
    keep_priors: bool,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the `formula` arguments of `model`, updated by `formulas`, `data`, `priors` and `options`."""
    record, old_options = model.formula_record, model.formula_options
    if record is None or old_options is None or record.source != model.source:
        message = "`update` needs a model from `mixlang.formula`."
        raise MixlangError(message, fix="edit the text in `model.source`, and pass it to `mixlang.Model`")
    if data is None and model.data is None:
        raise MixlangError("This model no longer has its data.", fix="pass `data`")
    arguments = {**old_options, "data2": model.data2}
    for name in options.keys() - arguments.keys():
        raise MixlangError(f"`update` has no option `{name}`.", fix=suggest_names(name, arguments))
    if "family" in options:
        arguments["link"] = None
    arguments |= options
    kept_priors = old_options["priors"] if validate_boolean("keep_priors", keep_priors) else ()
    arguments["priors"] = PriorMatcher(kept_priors).override_priors(priors)
    table, texts = read_table(model.data if data is None else data), list(record.formulas)
    updates = formulas if isinstance(formulas, list | tuple) else [] if formulas is None else [formulas]
    for update in updates:
        texts = update_formulas(texts, update, table.columns, bool(arguments["nl"]))
    return {"formulas": texts, "data": table, **arguments}
