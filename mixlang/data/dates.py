"""Canonical labels for dates and timestamps, which types and programs format differently."""

import re
from datetime import UTC, datetime, time

_ISO_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[-+]\d\d:?\d\d)?", re.ASCII
)


def normalize_date_label(text: str) -> str:
    """Format an ISO 8601 timestamp `text` in UTC if it has an offset, and otherwise midnight as a date."""
    if (value := _parse_timestamp(text)) is None:
        return text
    return str(value.astimezone(UTC)) if value.tzinfo else _format_naive(value)


def drop_utc_offset(text: str) -> str:
    """Format an ISO 8601 timestamp `text` without its offset, if it is local midnight or in UTC.

    Other timestamps keep the offset: without one, a time could be either local or in UTC.
    """
    if (value := _parse_timestamp(text)) is None or (value.utcoffset() and value.time() != time()):
        return text
    return _format_naive(value.replace(tzinfo=None))


def _parse_timestamp(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if _ISO_TIMESTAMP.fullmatch(text) else None
    except ValueError:
        return None


def _format_naive(value: datetime) -> str:
    return str(value.date() if value.time() == time() else value)
