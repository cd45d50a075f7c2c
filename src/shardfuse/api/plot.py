"""Pictures of models and of comparisons. matplotlib is loaded only here, and only when needed."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardfuse.api.combine import Models, read_inputs
from shardfuse.api.fit import Names, names_of
from shardfuse.api.inputs import sources_of
from shardfuse.api.model import BY_CONTENT
from shardfuse.diagnostics.trial import Trial
from shardfuse.errors import ShardfuseError, UsageError, warn
from shardfuse.io.output import PathName, atomic_write
from shardfuse.io.overwriting import guard_picture
from shardfuse.io.tables.options import ReadOptions
from shardfuse.parallel.threads import limit_cores
from shardfuse.plots.scene import Scene

# Without these, each format records the time or matplotlib's version.
METADATA: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
STYLE = {
    "axes.labelsize": 9,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "font.size": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 170,
    "svg.hashsalt": "shardfuse",
    "text.parse_math": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
}


def plot(
    models: Models,
    data: Any = None,
    *,
    output: PathName | None = None,
    columns: Names | None = None,
    seed: int = 0,
    reading: ReadOptions = BY_CONTENT,
) -> Any:
    """Draw components and marginal densities over `data`, and return the matplotlib Figure."""
    sources = [] if data is None else sources_of(data)
    check_picture(output)
    from shardfuse.plots.figures import model_figure

    with limit_cores():
        scene = Scene.of(list(read_inputs(models)), sources, names_of(columns), seed, reading)
        with styled():
            return saved(model_figure(scene), output)


def plot_comparison(trials: Sequence[Trial], output: PathName | None = None) -> Any:
    """Draw what `compare` returned, and return the matplotlib Figure."""
    check_picture(output)
    from shardfuse.plots.figures import comparison_figure

    with styled():
        return saved(comparison_figure(trials), output)


def check_picture(output: PathName | None) -> None:
    """Refuse, before any work, a picture that could not be drawn or saved."""
    if output is not None:
        if _format(output) not in METADATA:
            raise UsageError(f"{output}: a picture's name must end in .png, .svg or .pdf")
        guard_picture(output)
    if find_spec("matplotlib") is None:
        raise ShardfuseError(
            "pictures need matplotlib, which is in the plot extra; install shardfuse again from "
            "its folder or git URL with [plot], as in: pip install './shardfuse[plot]' or "
            "pip install 'shardfuse[plot] @ git+URL'"
        )


def _format(output: PathName) -> str:
    return "png" if output == "-" else Path(output).suffix.lower().removeprefix(".")


@contextmanager
def styled() -> Iterator[None]:
    from matplotlib import style

    with style.context(["default", STYLE]):
        yield


def saved(figure: Any, output: PathName | None) -> Any:
    if output is not None:
        with atomic_write(output) as file, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            figure.savefig(file, format=_format(output), metadata=METADATA[_format(output)])
        # matplotlib warns once for every character.
        lacking = "the font lacks some characters of the names or labels; they show as boxes"
        texts = (str(found.message) for found in caught)
        for message in dict.fromkeys(lacking if "Glyph" in text else text for text in texts):
            warn(message)
    return figure
