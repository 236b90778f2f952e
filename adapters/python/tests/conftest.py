"""A small click log, the binary, and the examples of the manual."""

import json
import os
import pathlib
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

MANUAL = pathlib.Path(__file__).parents[3] / "docs" / "python.md"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame():
    """Text, ids and fractions, each with missing cells."""
    random, rows = np.random.default_rng(7), 6000
    user, ad, price = random.integers(0, 60, rows), random.integers(0, 25, rows), random.lognormal(2, 1, rows)
    logit = 1.5 * np.sin(user) + np.cos(ad) - 0.5 * np.log(price)
    columns = {"click": (random.logistic(size=rows) < logit).astype(int), "user": [f"u{name}" for name in user]}
    log = pd.DataFrame(columns | {"ad_id": ad, "price": price.round(3)})
    for name in ["user", "ad_id", "price"]:
        log[name] = log[name].mask(random.random(rows) < 0.03)
    return log


@pytest.fixture
def csv(frame, tmp_path):
    frame.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


class Binary:
    """The one that OARLOCK_BINARY names, or else the wheel's command."""

    program = os.environ.get("OARLOCK_BINARY", "oarlock")

    def run(self, *arguments):
        return subprocess.run([self.program, *map(str, arguments)], capture_output=True, text=True)

    def lines(self, *arguments):
        ended = self.run(*arguments)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.splitlines()

    def json(self, *arguments):
        return json.loads("".join(self.lines(*arguments, "--json")))


@pytest.fixture
def binary():
    return Binary()


@pytest.fixture
def run_manual():
    """Runs the examples under the headings that `wanted` picks, one after another, and gives their variables."""

    def run(wanted):
        subprocess.run(["oarlock", "demo"], check=True, capture_output=True)
        variables = {}
        for section in re.split(r"^## ", MANUAL.read_text(encoding="utf-8"), flags=re.MULTILINE):
            heading = section.partition("\n")[0]
            for example in re.findall(r"```python\n(.*?)```", section, re.DOTALL) if wanted(heading) else []:
                exec(compile(example, f"{MANUAL.name}: {heading}", "exec"), variables)
        return variables

    return run
