"""A minimal client that drives `mixlang lsp` over its standard input and output."""

import json
import re
import subprocess
import sys
from itertools import count
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def count_utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


def get_position(text, offset):
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    return {"line": len(lines) - 1, "character": count_utf16_units(lines[-1])}


def get_offset(text, position):
    line_start = [0, *(match.end() for match in re.finditer(r"\r\n|\r|\n", text))][position["line"]]
    units = text[line_start:].encode("utf-16-le")[: 2 * position["character"]]
    return line_start + len(units.decode("utf-16-le"))


def get_range_text(text, text_range):
    return text[get_offset(text, text_range["start"]) : get_offset(text, text_range["end"])]


def apply_edits(text, edits):
    offsets = [[get_offset(text, edit["range"][side]) for side in ("start", "end")] for edit in edits]
    for (start, end), new_text in sorted(zip(offsets, (edit["newText"] for edit in edits), strict=True))[
        ::-1
    ]:
        text = text[:start] + new_text + text[end:]
    return text


class ResponseError(Exception):
    pass


class Client:
    """A server process with one open document at `path`."""

    def __init__(self, path):
        command = [sys.executable, "-m", "mixlang", "lsp"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT)
        self.uri, self.text, self._ids = path.as_uri(), "", count(1)
        self.capabilities = self.send_request("initialize", {"capabilities": {}})["capabilities"]
        self.send_message(method="initialized", params={})
        document = {"uri": self.uri, "languageId": "mix", "version": 0, "text": ""}
        self.send_message(method="textDocument/didOpen", params={"textDocument": document})

    def send_message(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def wait_for_message(self, is_expected):
        while True:
            lines = iter(lambda: self.process.stdout.readline().strip(), b"")
            headers = dict(line.split(b": ") for line in lines)
            message = json.loads(self.process.stdout.read(int(headers[b"Content-Length"])))
            assert message.get("method") != "window/showMessage", message
            if is_expected(message):
                return message

    def send_request(self, method, params):
        self.send_message(id=(request_id := next(self._ids)), method=method, params=params)
        response = self.wait_for_message(lambda message: message.get("id") == request_id)
        if "error" in response:
            raise ResponseError(response["error"]["message"])
        return response["result"]

    def set_text(self, text):
        """Replace the document by `text`, and return its diagnostics."""
        self.text, version = text, next(self._ids)
        params = {"textDocument": {"uri": self.uri, "version": version}, "contentChanges": [{"text": text}]}
        self.send_message(method="textDocument/didChange", params=params)
        message = self.wait_for_message(lambda message: message.get("params", {}).get("version") == version)
        return message["params"]["diagnostics"]

    def query_document(self, feature, **params):
        return self.send_request(f"textDocument/{feature}", {"textDocument": {"uri": self.uri}, **params})

    def query_position(self, feature, marker, **params):
        """Request `feature` where the document has the text `marker`, whose `|` is the cursor."""
        offset = self.text.index(marker.replace("|", "")) + marker.index("|")
        return self.query_document(feature, position=get_position(self.text, offset), **params)

    def shut_down(self):
        """End the session, and return the server's exit status."""
        self.send_request("shutdown", None)
        self.send_message(method="exit")
        self.process.communicate(timeout=30)
        return self.process.returncode
