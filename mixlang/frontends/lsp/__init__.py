"""The language server. Only `server` and `positions` know the protocol; the rest works on text offsets."""
