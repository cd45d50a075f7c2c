"""The `shardfuse` command. Nothing here imports a numerical library until a command runs."""

import gc
import sys


def main() -> None:
    from shardfuse.cli.ending import run_to_the_end

    gc.set_threshold(50_000)  # imports make many objects and no garbage
    status = run_to_the_end(_run)
    gc.freeze()  # spares a last collection on the way out
    sys.exit(status)


def _run() -> None:
    from shardfuse.cli.app import run

    run()
