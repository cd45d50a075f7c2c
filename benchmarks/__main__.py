"""Time shardfuse beside its peers, and print Markdown tables."""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

SECTIONS = {
    "iteration": "iteration.gaussians",
    "mixtures": "iteration.other_families",
    "fit": "commands.whole_fit",
    "commands": "commands.other_commands",
    "scoring": "library.scoring",
    "scipy": "library.against_scipy",
    "families": "library.every_family",
    "calls": "library.every_call",
    "formats": "commands.every_format",
    "large": "scale.larger_than_memory",
    "many": "scale.many_models",
    "pooling": "accuracy.pooling",
    "bootstrap": "accuracy.best_bootstrap",
    "history": "accuracy.history",
    "awkward": "accuracy.awkward",
    "rounds": "accuracy.rounds",
    "soundness": "soundness.real_splits",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="folder of .npz files with train and test arrays")
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--limit", type=float, default=60, help="seconds that a peer may take")
    settings = parser.parse_args()
    if unknown := set(settings.sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()}")
    settings.data = settings.data.resolve()
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # everyone gets the native kernels
        os.environ.pop(name, None)
    for section in settings.sections or SECTIONS:
        module, function = SECTIONS[section].split(".")
        with tempfile.TemporaryDirectory() as folder:
            settings.scratch = Path(folder)
            print(f"\n## {section}\n")
            getattr(importlib.import_module(f"benchmarks.{module}"), function)(settings)


if __name__ == "__main__":
    main()
