"""The intermediate representation: a checked model and its expressions. It imports no compiler pass."""
