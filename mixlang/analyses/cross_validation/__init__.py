"""Cross-validation by refitting."""
