"""The handlers of the Language Server Protocol."""

import asyncio
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from mixlang.common.errors import Diagnostic, MixlangError
from mixlang.frontends.lsp.analysis import Analysis, analyze_text
from mixlang.frontends.lsp.completion import find_completions
from mixlang.frontends.lsp.hover import describe_occurrence
from mixlang.frontends.lsp.positions import LineIndex
from mixlang.frontends.lsp.quick_fixes import find_quick_fixes
from mixlang.frontends.lsp.symbols import find_declarations, find_occurrence, rename_variable
from mixlang.syntax.formatter import format_source
from mixlang.tables import render

DEBOUNCE_SECONDS = 0.01  # edits that arrived during a check are then checked together

_COMPLETION_KINDS = {
    "column": types.CompletionItemKind.Field,
    "level": types.CompletionItemKind.EnumMember,
    "distribution": types.CompletionItemKind.Class,
    "function": types.CompletionItemKind.Function,
    "variable": types.CompletionItemKind.Variable,
}
_NO_DATA_NOTE = Diagnostic("Only the syntax is checked.", fix='add a line such as data "file.csv"')


class ModelServer(LanguageServer):
    """A language server that keeps the latest analysis of each open model file."""

    def __init__(self) -> None:
        super().__init__("mixlang", version("mixlang"), types.TextDocumentSyncKind.Full)
        self.analyses: dict[str, Analysis] = {}
        self.pending_checks: dict[str, asyncio.TimerHandle] = {}

    def analyze_document(self, uri: str) -> tuple[LineIndex, Analysis]:
        """Return the positions and the analysis of the current text of `uri`."""
        lines = LineIndex(self.workspace.get_text_document(uri).source, self.workspace.position_codec)
        if uri not in self.analyses:
            path = to_fs_path(uri)
            directory = Path(path).parent if path else Path(self.workspace.root_path or "")
            self.analyses[uri] = analyze_text(lines.text, directory)
        return lines, self.analyses[uri]

    def discard_analysis(self, uri: str) -> None:
        """Forget the analysis of `uri`, and cancel its pending check."""
        self.analyses.pop(uri, None)
        if pending_check := self.pending_checks.pop(uri, None):
            pending_check.cancel()

    def publish_diagnostics(self, uri: str) -> None:
        """Send the errors and warnings of `uri` to the client."""
        diagnostics = [converted for _, converted in _iter_diagnostics(*self.analyze_document(uri))]
        document_version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri=uri, diagnostics=diagnostics, version=document_version)
        )


def _iter_diagnostics(lines: LineIndex, analysis: Analysis) -> Iterator[tuple[Diagnostic, types.Diagnostic]]:
    """Yield each diagnostic of `analysis` with its form in the protocol."""
    has_only_syntax = analysis.statements and analysis.table is None and not analysis.errors
    for severity, diagnostics in {
        types.DiagnosticSeverity.Error: analysis.errors,
        types.DiagnosticSeverity.Warning: analysis.checked_model.warnings if analysis.checked_model else (),
        types.DiagnosticSeverity.Information: (_NO_DATA_NOTE,) if has_only_syntax else (),
    }.items():
        for diagnostic in diagnostics:
            start, end = (diagnostic.span.start, diagnostic.span.end) if diagnostic.span else (0, 0)
            message = diagnostic.message + f"\nfix: {diagnostic.fix}" * bool(diagnostic.fix)
            yield (
                diagnostic,
                types.Diagnostic(lines.get_range(start, end), message, severity, source="mixlang"),
            )


server = ModelServer()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def schedule_check(ls: ModelServer, params: types.DidChangeTextDocumentParams) -> None:
    """Check the document of `params` once no further edit is waiting."""
    ls.discard_analysis(uri := params.text_document.uri)
    loop = asyncio.get_running_loop()
    ls.pending_checks[uri] = loop.call_later(DEBOUNCE_SECONDS, ls.publish_diagnostics, uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def clear_diagnostics(ls: ModelServer, params: types.DidCloseTextDocumentParams) -> None:
    """Remove the diagnostics of the document of `params`."""
    ls.discard_analysis(uri := params.text_document.uri)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri=uri, diagnostics=[]))


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=['"', "[", "`"]))
def list_completions(ls: ModelServer, params: types.CompletionParams) -> types.CompletionList:
    """Return the completions at the position of `params`."""
    lines, analysis = ls.analyze_document(params.text_document.uri)
    start, end, candidates = find_completions(analysis, lines.get_offset(params.position))
    items = [
        types.CompletionItem(
            label=candidate.text,
            kind=_COMPLETION_KINDS[candidate.kind],
            detail=candidate.detail or None,
            sort_text=f"{index:05}",
            text_edit=lines.create_edit(start, end, candidate.text),
        )
        for index, candidate in enumerate(candidates)
    ]
    # Levels are filtered here, so the client must ask again as the label grows.
    return types.CompletionList(is_incomplete=any(each.kind == "level" for each in candidates), items=items)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def describe_position(ls: ModelServer, params: types.HoverParams) -> types.Hover | None:
    """Return the description of the name at the position of `params`."""
    lines, analysis = ls.analyze_document(params.text_document.uri)
    occurrence = find_occurrence(analysis, lines.get_offset(params.position))
    if occurrence is None or not (tables := describe_occurrence(analysis, occurrence)):
        return None
    content = types.MarkupContent(types.MarkupKind.Markdown, render(tables, "markdown"))
    return types.Hover(content, lines.get_range(occurrence.span.start, occurrence.span.end))


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def find_definitions(ls: ModelServer, params: types.DefinitionParams) -> list[types.Location]:
    """Return the prior or definition of the name at the position of `params`."""
    lines, analysis = ls.analyze_document(uri := params.text_document.uri)
    occurrence = find_occurrence(analysis, lines.get_offset(params.position))
    spans = find_declarations(analysis, occurrence) if occurrence else []
    return [types.Location(uri, lines.get_range(span.start, span.end)) for span in spans]


@server.feature(types.TEXT_DOCUMENT_RENAME)
def rename_symbol(ls: ModelServer, params: types.RenameParams) -> types.WorkspaceEdit:
    """Return the edits that give the name at the position of `params` its new name."""
    lines, analysis = ls.analyze_document(uri := params.text_document.uri)
    try:
        edits = rename_variable(analysis, lines.get_offset(params.position), params.new_name)
    except MixlangError as error:
        raise JsonRpcException(
            error.diagnostics[0].message, types.LSPErrorCodes.RequestFailed.value
        ) from None
    return types.WorkspaceEdit(changes={uri: [lines.create_edit(*edit) for edit in edits]})


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def format_document(ls: ModelServer, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    """Return the edit that formats the document of `params`, unless it has a syntax error."""
    lines, _ = ls.analyze_document(params.text_document.uri)
    try:
        formatted_text = format_source(lines.text)
    except MixlangError:
        return []
    return [] if formatted_text == lines.text else [lines.create_edit(0, len(lines.text), formatted_text)]


@server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
def list_code_actions(ls: ModelServer, params: types.CodeActionParams) -> list[types.CodeAction]:
    """Return the fixes of the diagnostics on the lines of `params`."""
    lines, analysis = ls.analyze_document(uri := params.text_document.uri)
    actions = {
        edit: types.CodeAction(
            title=title,
            kind=types.CodeActionKind.QuickFix,
            diagnostics=[converted],
            edit=types.WorkspaceEdit(changes={uri: [lines.create_edit(*edit)]}),
        )
        for diagnostic, converted in _iter_diagnostics(lines, analysis)
        if converted.range.start.line <= params.range.end.line
        and params.range.start.line <= converted.range.end.line
        for title, edit in find_quick_fixes(analysis, diagnostic)
    }
    return list(actions.values())
