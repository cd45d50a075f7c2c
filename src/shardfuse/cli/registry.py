"""The commands, in the order of `--help`. Each is the function `command` in cli/NAME.py."""

COMMANDS = [
    "combine",
    "refine",
    "split",
]
