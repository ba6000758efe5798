"""Reading and writing of fit files."""
