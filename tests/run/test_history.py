"""From a history table to a ranked list, and retraining on few rows."""

import csv
import json
import re
import runpy
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import einet
from einet.storage.run_folder import RunFolder
from tests.helpers import ROOT


@pytest.mark.slow
def test_the_tutorial_finds_the_gain_and_retraining_on_little_keeps_it(cli):
    runpy.run_path(str(ROOT / "examples/visits.py"))
    page = (ROOT / "docs/tutorials/history.md").read_text().replace("\\\n", "")
    train, *others = (shlex.split(x) for x in re.findall(r"^einet (.*)", page, re.M))
    status, out, _ = cli(*train)
    assert status == 0
    assert "There is evidence that the policy beats the logged policy" in out
    printed = {words[0]: cli(*words) for words in others}
    assert [x[0] for x in printed.values()] == [0, 0, 0]
    assert "weeks late" in printed["explain"][1]
    assert "Nothing can correct" in Path("runs/visits/report.html").read_text()

    with open("ranked.csv") as ranked, open("next_week.csv") as table:
        rows, items = (
            list(csv.DictReader(ranked)),
            {x["borrower"]: x for x in csv.DictReader(table)},
        )
    assert sorted(x["borrower"] for x in rows) == sorted(items)
    chosen = [items[x["borrower"]] for x in rows if x["visited"] == "1"]
    assert len(chosen) == 50
    assert all(int(x["weeks late"]) for x in chosen)  # A visit does nothing for the others.
    assert np.mean([int(x["balance"]) for x in chosen]) > 1300  # of 1,100 on average
    north = np.float32([[*x.values()][2:] for x in items.values()][:100])
    picks = einet.load_policy("runs/visits").act(north)[0]
    assert [x["borrower"] for x in rows[:10]] == [f"N-{i:03}" for i in picks]

    record = RunFolder("runs/visits").record()
    swapped = replace(record.spec, feature_names=("Income", "balance", "weeks_late"))
    with pytest.raises(einet.InputError, match=r"features=Income\+balance\+weeks_late"):
        record.check_weights_fit(replace(record, spec=swapped), "It")

    found = json.loads(cli("estimate", "--LOGS=history.csv", "--POLICY=runs/visits", "--JSON")[1])
    assert found["gain"]["low"] > 0
    assert "only its held-out steps" in found["warnings"][0]
    assert "must be of one step" in cli("rank", "--RUN_DIR=runs/visits", "--TABLE=history.csv")[2]

    lines = Path("history.csv").read_text().splitlines(keepends=True)
    Path("few.csv").write_text("".join(lines[:501]))
    again = "--LOGS=few.csv", train[-1], "--WARM_START=runs/visits", "--RUN_DIR=again"
    status, _, err = cli("offline", *again)
    assert status == 0
    assert "no evidence that the policy beats the run that it started from" in err
    assert RunFolder("again").record().config.learning_rate < 1e-3
    assert len({*picks} & {*einet.load_policy("again").act(north)[0]}) >= 9
