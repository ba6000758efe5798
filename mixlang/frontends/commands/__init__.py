"""The commands that the command line and the REPL share. Importing a module here registers its commands."""

from importlib import import_module

from mixlang.frontends.commands.definition import COMMANDS

# In the order that help lists them.
for _module in (
    "models",
    "r_calls",
    "results",
    "validation",
    "effects",
    "evidence",
    "likelihood",
    "planning",
    "figures",
    "reporting",
):
    import_module(f"{__name__}.{_module}")

__all__ = ["COMMANDS"]
