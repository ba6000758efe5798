"""Tables computed from a checked model and its posterior draws."""
