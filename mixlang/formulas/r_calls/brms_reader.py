"""Reads the formulas, family and priors of a call of `brm`."""

from collections.abc import Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.formulas.families import find_family
from mixlang.formulas.priors import prior
from mixlang.formulas.r_calls.brms_priors import inherit_bounds, read_priors, read_stanvars
from mixlang.formulas.r_calls.call_context import R_DEFAULT_LINKS, CallContext, read_link
from mixlang.formulas.r_calls.formula_text import FormulaPrinter, FormulaText
from mixlang.formulas.r_calls.nonlinear_definitions import NonlinearDefinitions
from mixlang.formulas.r_calls.syntax import RCall, RName, RNode, RNumber, RString, RSum, iter_nodes
from mixlang.formulas.r_calls.values import NULL, ValueReader, match_arguments
from mixlang.formulas.term_algebra import parse_right_side
from mixlang.syntax.identifiers import quote_string
from mixlang.syntax.parser import parse_formula
from mixlang.syntax.printer import format_number

BRM_PARAMETERS = (
    "formula data family prior autocor data2 cov_ranef sample_prior sparse knots drop_unused_levels stanvars "
    "stan_funs fit save_pars save_ranef save_mevars save_all_pars init inits chains iter warmup thin cores "
    "threads opencl normalize control algorithm backend future silent seed save_model stan_model_args file "
    "file_compress file_refit empty rename"
)
STAN_OPTIONS = (
    "refresh verbose open_progress show_messages show_exceptions init_r save_warmup save_dso sample_file "
    "diagnostic_file output_dir output_samples tol_rel_obj adapt_delta max_treedepth parallel_chains "
    "threads_per_chain step_size"
)


def read_brm_call(context: CallContext) -> None:
    """Set the formulas, options, priors and sampler settings of `context` from its call of `brm`."""
    match context.get_argument("cov_ranef"):
        case RCall("list", (), keywords) if all(isinstance(matrix, RName) for _, matrix in keywords):
            names = {key: matrix.id for key, matrix in keywords if isinstance(matrix, RName)}
            context.printer.covariance_names = names
        case _:
            context.reject_arguments(["cov_ranef"], "write `gr(g, cov = A)` with `data2`")
    context.reject_arguments(["knots", "stan_funs"])
    if context.get_argument("fit") not in (None, RName("NA")):
        context.reject_arguments(["fit"], "paste the call that created that fit")
    if not context.read_flag("drop_unused_levels", default=True):
        context.reject_arguments(["drop_unused_levels"])
    reader = _FormulaReader(context)
    reader.read_component(context.arguments["formula"])
    reader.finish_model()
    formula_text = " ".join(map(str, context.formulas))
    if not all(f"gr({name}, cov=" in formula_text for name in context.printer.covariance_names):
        context.reject_arguments(["cov_ranef"], "write `gr(g, cov = A)` with `data2`")
    stan_constants = dict(read_stanvars(context.values, context.get_argument("stanvars") or NULL))
    prior_node = context.get_argument("prior") or NULL
    entries = read_priors(
        context.values, NULL if _is_default_prior(context, prior_node) else prior_node, stan_constants
    )
    context.priors += inherit_bounds(list(entries))
    if reader.decomposition and any(item.selector.cls == "b" for item in context.priors):
        message = '`decomp = "QR"` is supported only with flat slopes: brms gives priors to the rotated ones.'
        raise MixlangError(
            message, reader.decomposition.span, "remove it: the sampler decorrelates them itself"
        )
    context.read_sampler_settings()
    match value := context.get_argument("sample_prior"):
        case RString("only"):
            context.fit_defaults["prior_only"] = True
        case RNode() if value not in (RString("yes"), RString("no")):
            context.values.read_boolean(value, "sample_prior")
    context.notes.append("Codings, default priors and the dropping of incomplete rows are those of brms.")


def _is_default_prior(context: CallContext, node: RNode) -> bool:
    """Test whether `node` is an unedited `get_prior` table for the formula, data and family of `context`."""
    if not (isinstance(node, RCall) and node.function in ("get_prior", "default_prior") and node.span):
        return False
    values, arguments = (
        context.values,
        match_arguments(node, ["formula", "data", "family"], ["object", "data2"]),
    )
    formulas = [arguments.get("object") or arguments.get("formula", NULL), context.arguments["formula"]]
    families = {
        _format_family(values, each.get("family", RName("gaussian")))
        for each in (arguments, context.arguments)
    }
    data = arguments.get("data", NULL)
    return (
        values.reduce_node(formulas[0]) == values.reduce_node(formulas[1])
        and len(families) == 1
        and data == context.arguments.get("data")
        and not values.is_assigned_between(data, node, context.call)
    )


class _FormulaReader:
    """Collects the parts of a `brmsformula` or `mvbrmsformula` into a call's context."""

    def __init__(self, context: CallContext) -> None:
        self._context, self._values = context, context.values
        self._response_indices: list[int] = []  # of the formulas that have a response
        self._families: dict[int, RNode] = {}  # by the index of a response's formula
        self._definitions = NonlinearDefinitions(self._values, context.arguments["formula"])
        self.decomposition: RNode | None = None  # the value of `decomp`, if it is "QR"
        if self._definitions.expressions or self._definitions.is_nonlinear:
            context.printer.parameter_names |= self._definitions.parameter_names

    def read_component(self, node: RNode) -> None:
        """Read `node`, which is a formula or anything that `+` can join to one."""
        match value := self._values.reduce_node(node):
            case RSum(terms, signs) if "-" not in signs:
                for term in terms:
                    self.read_component(term)
            case RCall("bf" | "brmsformula"):
                self._read_bf(value)
            case RCall("mvbf" | "mvbrmsformula", args):
                for arg in args:
                    self.read_component(arg)
                self._read_options(replace(value, args=()), ["rescor"])
            case RCall("set_rescor"):
                flag = match_arguments(value, ["rescor"]).get("rescor", RName("TRUE"))
                self._context.options["rescor"] = self._values.read_boolean(flag, "rescor")
            case RCall("set_nl"):
                self._set_nonlinear(match_arguments(value, ["nl"]).get("nl", RName("TRUE", span=value.span)))
            case RCall("lf" | "nlf") if self._response_indices:
                self._add_parameter_formula(value)
            case RCall("acformula", (autocor,), ()) if self._response_indices:
                self._add_autocorrelation(self._response_indices[-1], self._values.reduce_node(autocor))
            case RCall("nlf" | "acformula" | "set_mecor" as function):
                raise MixlangError(f"`{function}()` is not supported.", value.span, "write the equations")
            case RCall(function) if function != "~" and self._response_indices:
                self._families[self._response_indices[-1]] = value
            case _:
                self._add_response_formula(value)

    def _add_response_formula(self, node: RNode) -> None:
        context, definitions = self._context, self._definitions
        is_first = not self._response_indices
        if definitions.expressions and not is_first:
            raise MixlangError("`nlf()` is not supported with several responses.", node.span)
        match node := self._values.parse_string(node) if isinstance(node, RString) else node:
            case RCall("~", (_, _)) if definitions.is_nonlinear:
                node = definitions.substitute_definitions(node)
        formula = context.printer.read_formula(
            node,
            "formula",
            is_stan=is_first and definitions.is_nonlinear,
        )
        self._response_indices.append(len(context.formulas))
        context.formulas.append(formula)

    def _set_nonlinear(self, flag: RNode) -> None:
        """Apply the `flag` of `nl` to the latest response."""
        is_nonlinear = self._values.read_boolean(flag, "nl")
        if len(self._response_indices) <= 1:
            self._context.options["nl"] = is_nonlinear
        elif is_nonlinear:
            message = "`nl = TRUE` is not supported for a response after the first."
            raise MixlangError(message, flag.span, "write that response first, or write the equations")

    def _read_options(self, call: RCall, names: Sequence[str]) -> None:
        for name, node in match_arguments(call, names).items():
            self._context.options[name] = self._values.read_boolean(node, name)

    def _read_bf(self, call: RCall) -> None:
        keywords = dict(call.keywords)
        formulas = [
            *filter(None, [keywords.pop("formula", None)]),
            *(arg for arg in call.args if arg != RName("")),
        ]
        if not formulas:
            raise MixlangError(f"`{call.function}()` has no formula.", call.span, "write `bf(y ~ x)`")
        for node in (*formulas[1:], *keywords.values()):
            self._reserve_parameters(node)
        self.read_component(formulas[0])
        index = self._response_indices[-1]
        for node in formulas[1:]:
            self._add_parameter_formula(node)
        for key, node in keywords.items():
            self._read_bf_option(index, key, node, call.function)

    def _read_bf_option(self, index: int, key: str, node: RNode, function: str) -> None:
        """Apply the argument `key` of a call of `function` to the formula at `index`."""
        match key, self._values.reduce_node(node):
            case (_, RName("NULL")) | ("decomp", RString("none")) | ("sparse" | "loop", _):
                pass
            case "decomp", RString("QR"):
                self.decomposition = node
            case "flist", RCall("list", items, ()):
                for item in items:
                    self._add_parameter_formula(item)
            case "cmc", flag:
                self._set_cell_means(index, flag)
            case "family", family:
                self._families[index] = family
            case "nl", flag:
                self._set_nonlinear(flag)
            case "center", flag:
                if not self._values.read_boolean(flag, key):
                    self._context.formulas[index] = _remove_centering(self._context.formulas[index])
            case "autocor", autocor:
                self._add_autocorrelation(index, autocor)
            case _, RCall("~") as formula:
                self._add_parameter_formula(formula, key)
            case _, RNumber(number):
                self._context.priors.append(prior(f"constant({format_number(number)})", key))
            case _:
                message = f"The argument `{key}` of `{function}()` is not supported."
                raise MixlangError(message, node.span, "remove it, and edit the equations")

    def _reserve_parameters(self, node: RNode) -> None:
        match self._values.reduce_node(node):
            case RCall("~", (left, _)):
                self._context.printer.parameter_names |= {
                    part.id for part in iter_nodes(left) if isinstance(part, RName)
                }

    def _add_parameter_formula(self, node: RNode, name: str | None = None) -> None:
        formulas = self._context.formulas
        match value := self._values.reduce_node(node):
            case RCall("lf" | "nlf" as function, args, keywords):
                start = len(formulas)
                for arg in args[function == "nlf" :]:  # `NonlinearDefinitions` has read that of `nlf`
                    self._add_parameter_formula(arg)
                option_names = ["cmc"] if function == "lf" else ["loop"]
                options = match_arguments(replace(value, args=(), keywords=keywords), option_names)
                for index in range(start, len(formulas)) if "cmc" in options else ():
                    self._set_cell_means(index, options["cmc"])
            case _:
                self._reserve_parameters(node)
                formula = self._context.printer.read_formula(node, "formula", name)
                # `a + b ~ 1` is a formula for each of them.
                formulas += (replace(formula, response=part) for part in formula.response.split(" + "))

    def _set_cell_means(self, index: int, flag: RNode) -> None:
        """Apply the `flag` of `cmc` to the formula at `index`."""
        # A non-linear expression has no factors to code, and its parameters do not inherit `cmc`.
        is_nonlinear = self._definitions.is_nonlinear and index == self._response_indices[0]
        if not self._values.read_boolean(flag, "cmc") and not is_nonlinear:
            self._context.formulas[index] = self._context.formulas[index].add_term("cmc(FALSE)")

    def _add_autocorrelation(self, index: int, node: RNode) -> None:
        printer = self._context.printer
        match node:
            case RCall("~", (terms,)):
                text = printer.format_terms(terms)
            case RCall("cor_ar" | "cor_ma" | "cor_arma" | "cor_cosy" as function):
                name = function.removeprefix("cor_")
                orders = {"ar": ["p", "cov"], "ma": ["q", "cov"], "arma": ["p", "q", "r", "cov"]}
                arguments = match_arguments(node, ["formula", *orders.get(name, [])])
                match self._values.reduce_node(arguments.pop("formula", RCall("~", (RNumber(1),)))):
                    case RCall("~", (RCall("|", (time, group)),)):
                        arguments |= {"time": time, "gr": group}
                    case RCall("~", (time,)):
                        arguments["time"] = time
                    case value:
                        raise self._values.make_value_error(
                            value, "autocor", "a formula such as `~ time | g`"
                        )
                if name == "arma":
                    arguments = {"p": RNumber(0), "q": RNumber(0)} | arguments
                keywords = tuple(item for item in arguments.items() if item != ("time", RNumber(1)))
                text = printer.format_value(RCall(name, (), keywords))
            case _:
                raise self._values.make_value_error(node, "autocor", "a formula such as `~ ar(time, g)`")
        self._context.formulas[index] = self._context.formulas[index].add_term(text)

    def finish_model(self) -> None:
        """Apply the arguments `autocor` and `family` of `brm`. A family inside a formula takes precedence."""
        context = self._context
        if autocor := context.get_argument("autocor"):
            for index in self._response_indices:
                self._add_autocorrelation(index, autocor)
        default = context.get_argument("family") or RString("gaussian")
        if threshold := context.get_argument("threshold"):  # its position in early versions of brms
            if self._families or not isinstance(default, RCall) or "threshold" in dict(default.keywords):
                context.reject_arguments(["threshold"], "write it in the family's call")
            assert isinstance(default, RCall)
            default = replace(default, keywords=(*default.keywords, ("threshold", threshold)))
        families = [
            _format_family(self._values, self._apply_reference_category(index, default))
            for index in self._response_indices
        ]
        if self._definitions.expressions:
            self._definitions.validate_names({item.name for item in find_family(families[0]).auxiliaries})
            context.options["nl"] = True
        context.options["family"] = families[0] if len(set(families)) == 1 else families

    def _apply_reference_category(self, index: int, default: RNode) -> RNode:
        """Return the family of the formula at `index`, and move its `refcat` to the response."""
        match family := self._families.get(index, default):
            case RCall("categorical", _, keywords) if "refcat" in dict(keywords) and index == 0:
                options, formula = dict(keywords), self._context.formulas[index]
                if len(self._response_indices) == 1:  # otherwise the response's name is in other names
                    label = quote_string(self._values.read_string(options.pop("refcat"), "refcat"))
                    response = f"relevel(factor({formula.response}), ref={label})"
                    self._context.formulas[index] = replace(formula, response=response)
                return replace(family, keywords=tuple(options.items()))
        return family


def _remove_centering(formula: FormulaText) -> FormulaText:
    right = parse_right_side(parse_formula(f"y ~ {formula.terms}").terms, (), reserves_intercept=True)
    is_centered = right.population.has_intercept and not right.has_uncentered_intercept
    return formula.add_term("0 + Intercept") if is_centered else formula


def _format_family(values: ValueReader, node: RNode) -> str:
    """Return the family `node` as the text that `mixlang.formula` takes."""
    match value := values.reduce_node(node):
        case RString(name):
            return name
        case RCall("c", (RString(name), RString(link))):
            return f'{name}(link="{link}")'
        case RName(name):
            return f'{name}(link="{R_DEFAULT_LINKS[name]}")' if name in R_DEFAULT_LINKS else name
        case RCall("mixture", args, keywords):
            options = FormulaPrinter(values, (), "brms")
            parts = [*(_format_family(values, arg) for arg in args)]
            parts += (f"{key}={options.format_value(option)}" for key, option in keywords)
            return f"mixture({', '.join(parts)})"
        case RCall("custom_family"):
            raise MixlangError(
                "`family` is a custom family.", value.span, "write its density in the equations"
            )
        case RCall(name, args, keywords):
            positional = ["family", "link"] if name == "brmsfamily" else ["link"]
            arguments = match_arguments(value, positional, [key for key, _ in keywords])
            if name == "brmsfamily":
                name = values.read_string(arguments.pop("family", RName("", span=value.span)), "family")
            elif name in R_DEFAULT_LINKS:
                arguments.setdefault("link", RString(R_DEFAULT_LINKS[name]))
            printer = FormulaPrinter(values, (), "brms")
            parts = [
                key + "=" + printer.format_value(RString(read_link(values, item)) if "link" in key else item)
                for key, item in arguments.items()
            ]
            return f"{name}({', '.join(parts)})" if parts else name
    raise values.make_value_error(value, "family", "a family such as `poisson()`")
