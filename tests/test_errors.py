"""Messages name flags, and a Python caller is told the keyword for each."""

import inspect
import pickle
from dataclasses import fields

import numpy as np
import pytest

import shardfuse
from shardfuse.api.fit import Fitter
from shardfuse.errors import KEYWORDS, ShardfuseWarning, UsageError
from shardfuse.fusion.combine import CombineOptions


def test_an_error_and_a_warning_name_the_keywords(tmp_path):
    with pytest.raises(shardfuse.ShardfuseError, match="--min-rows is min_rows="):
        shardfuse.fit(np.eye(9), min_rows=-1)
    (path := tmp_path / "a.csv").write_text("x,t\n" + "".join(f"{i * i},a\n" for i in range(30)))
    with pytest.warns(ShardfuseWarning, match="--columns is columns=, --exclude is exclude="):
        shardfuse.fit(path, "gaussian")


@pytest.mark.parametrize("kind", [UsageError, ShardfuseWarning])
def test_keywords_appear_once_however_a_message_is_passed_on(kind):
    first = pickle.loads(pickle.dumps(kind("drop -k, or set --delimiter")))
    again = type(first)(f"a.csv: {first}; or drop -k and --as")
    assert type(again) is kind
    assert str(again) == (
        "a.csv: drop -k, or set --delimiter; or drop -k and --as [in Python: -k is components=, "
        "--delimiter is ReadOptions(delimiter=), --as is families=]"
    )


def test_cells_paths_and_other_programs_flags_get_no_keyword():
    message = "top-k.csv: '--seed' and 'a -k' are no numbers; raise --memory-limit"
    assert str(UsageError(message)) == message


def test_every_keyword_exists():
    functions = [Fitter.of, CombineOptions, *(getattr(shardfuse, f) for f in shardfuse.__all__)]
    taken = {
        name
        for function in functions
        if not (isinstance(function, type) and issubclass(function, Exception))
        for name in inspect.signature(function).parameters
    }
    taken |= {f"ReadOptions({field.name}" for field in fields(shardfuse.ReadOptions)}
    assert {keyword.partition("=")[0] for keyword in KEYWORDS.values()} <= taken


def test_the_command_line_prints_flags_alone(cli):
    stderr = cli("fit", "-", "--skip-rows", "-1", status=2).stderr
    assert stderr == "shardfuse: error: --skip-rows must be 0 or more, not -1\n"
