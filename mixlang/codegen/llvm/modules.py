"""Division of an LLVM module into several, which compile concurrently."""

import re

MIN_MODULE_LINES = 500  # a shorter module does not repay its thread and its target machine

_DEFINITION = re.compile(r"^define (?:internal )?(.*) \{\n((?:[^}\n].*\n|\n)*)\}$", re.MULTILINE)


def split_module(assembly: str, max_count: int) -> list[str]:
    """Return at most `max_count` modules of similar length that together define the functions of `assembly`.

    Each declares the functions of the others. `assembly` must define no global variable.
    """
    functions = sorted(_DEFINITION.findall(assembly), key=lambda function: -len(function[1]))
    count = min(max_count, len(functions), assembly.count("\n") // MIN_MODULE_LINES)
    if count < 2:
        return [assembly]
    modules, lengths = [[_DEFINITION.sub("", assembly)] for _ in range(count)], [0] * count
    for header, body in functions:
        shortest = lengths.index(min(lengths))
        lengths[shortest] += len(body)
        for index, parts in enumerate(modules):
            parts.append(f"define {header} {{\n{body}}}" if index == shortest else f"declare {header}")
    return ["\n".join(parts) for parts in modules]
