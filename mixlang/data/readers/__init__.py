"""One reader for each file format or in-memory source."""
