"""Extends rdata's parser to the object types that fitted models and functions bring into a workspace."""

import bz2
import gzip
import io
import lzma
import re
from pathlib import Path
from typing import override

from rdata.parser import DEFAULT_ALTREP_MAP, RObject, RObjectInfo, RObjectType, parse_data
from rdata.parser._parser import get_altrep_name, parse_r_object_info
from rdata.parser._xdr import ParserXDR

_DECOMPRESSORS = {b"\x1f\x8b": gzip.decompress, b"BZh": bz2.decompress, b"\xfd7zXZ": lzma.decompress}
_XDR_HEADER = re.compile(rb"(RDX[23]\n)?X\n")
# Type codes of R's serialization format.
_PERSISTENT_REFERENCE, _PACKAGE, _BASE_NAMESPACE, _UNBOUND_VALUE = 247, 248, 250, 252
_SKIPPED_TYPES = (
    RObjectType.RAW.value,
    RObjectType.BCODE.value,
    RObjectType.WEAKREF.value,
    _PERSISTENT_REFERENCE,
    _PACKAGE,
    _BASE_NAMESPACE,
    _UNBOUND_VALUE,
)
_PAIR_TYPES = (RObjectType.LANG, RObjectType.LIST, RObjectType.ATTRLANG, RObjectType.ATTRLIST)
_HAS_ATTRIBUTES = 1 << 9


def parse_r_file(path: Path) -> RObject:
    """Parse `path`. Objects that cannot be columns of data, such as raw vectors, become NULL."""
    content = path.read_bytes()
    for magic, decompress in _DECOMPRESSORS.items():
        if content.startswith(magic):
            content = decompress(content)
    if (header := _XDR_HEADER.match(content)) is None:
        return parse_data(content).object  # R writes its other formats only on request
    body = memoryview(content)[header.end() :]
    return _Parser(body, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP).parse_all().object


def _make_null() -> RObject:
    return RObject(parse_r_object_info(RObjectType.NILVALUE.value), None, None)


class _Parser(ParserXDR):  # type: ignore[misc]  # rdata's types are not checked
    """An XDR parser that skips the object types that cannot be data."""

    @override
    def parse_R_object(
        self,
        reference_list: list[RObject] | None = None,
        bytecode_rep_list: list[RObject | None] | None = None,
        info_int: int | None = None,
    ) -> RObject:
        """Parse the next object, and append any referenceable one to `reference_list`."""
        references = [] if reference_list is None else reference_list
        type_code = self._peek_type_code()
        if type_code in _SKIPPED_TYPES:
            return self._skip_object(references)
        if type_code == RObjectType.LIST.value:
            return self._parse_pairlist(references)
        return super().parse_R_object(references)

    @override
    def expand_altrep_to_object(self, info: RObject, state: RObject) -> tuple[RObjectInfo, object]:
        """Expand the ALTREP `state`, or return NULL if the class in `info` is unknown."""
        if get_altrep_name(info) not in self.altrep_constructor_dict:
            return _make_null().info, None
        expanded: tuple[RObjectInfo, object] = super().expand_altrep_to_object(info, state)
        return expanded

    def _peek_type_code(self) -> int:
        flags = self.file.read(4)
        self.file.seek(-len(flags), io.SEEK_CUR)
        return int(flags[3])

    def _skip_object(self, references: list[RObject]) -> RObject:
        flags = self.parse_int()
        type_code, null = flags & 0xFF, _make_null()
        if type_code == RObjectType.RAW.value:
            self.parse_string(self.parse_int())
        elif type_code == RObjectType.BCODE.value:
            self.parse_int()  # the number of shared expressions
            self._skip_bytecode(references)
        elif type_code in (_PACKAGE, _PERSISTENT_REFERENCE):
            self.parse_int()  # always 0
            self._parse_vector_value(references)
        if type_code in (_PACKAGE, _PERSISTENT_REFERENCE, RObjectType.WEAKREF.value):
            references.append(null)
        if flags & _HAS_ATTRIBUTES:
            self.parse_R_object(references)
        return null

    def _skip_bytecode(self, references: list[RObject]) -> None:
        self.parse_R_object(references)  # the instructions
        pending_count = self.parse_int()  # the constants, and then the two halves of each pair in them
        while pending_count > 0:
            pending_count -= 1
            kind = RObjectType(self.parse_int())
            if kind == RObjectType.BCREPDEF:
                self.parse_int()  # the index of the shared expression
                kind = RObjectType(self.parse_int())
            if kind == RObjectType.BCODE:
                self._skip_bytecode(references)
            elif kind == RObjectType.BCREPREF:
                self.parse_int()
            else:
                if kind in (RObjectType.ATTRLANG, RObjectType.ATTRLIST):
                    self.parse_R_object(references)
                self.parse_R_object(references)  # the tag of a pair, or the whole of any other constant
                pending_count += 2 * (kind in _PAIR_TYPES)

    def _parse_pairlist(self, references: list[RObject]) -> RObject:
        """Parse without recursion, since a workspace is a pairlist as long as its number of objects."""
        pairs = []
        while self._peek_type_code() == RObjectType.LIST.value:
            info = parse_r_object_info(self.parse_int())
            attributes = self.parse_R_object(references) if info.attributes else None
            tag = self.parse_R_object(references) if info.tag else None
            pairs.append((info, attributes, tag, self.parse_R_object(references)))
        rest = self.parse_R_object(references)
        for info, attributes, tag, element in reversed(pairs):
            rest = RObject(info, (element, rest), attributes, tag)
        return rest
