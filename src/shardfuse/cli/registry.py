"""The commands, in the order of `--help`. Each is the function `command` in cli/NAME.py."""

COMMANDS = [
    "fit",
    "combine",
    "eval",
    "refine",
    "score",
    "sample",
    "impute",
    "show",
    "diff",
    "check",
    "split",
    "compare",
    "plot",
]
