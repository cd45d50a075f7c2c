"""The tutorial's commands run as they are written, and give what it says."""

import os
import re
import subprocess
from pathlib import Path

import shardfuse

ROOT = Path(__file__).parents[2]


def test_the_tutorial(cli):
    (cli.folder / "sample_data").symlink_to(ROOT / "sample_data")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
    path = os.pathsep.join([str(Path(cli.program).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-c", "".join(blocks)],
        cwd=cli.folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "airport_EWR.csv: left out 1 row(s)" in done.stderr
    combined, refined = (
        shardfuse.load(cli.folder / name).logpdf(ROOT / "sample_data/weather/test.csv").mean()
        for name in ("weather.model", "refined.model")
    )
    assert combined < refined
