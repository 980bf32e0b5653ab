"""The documentation's flags and links exist, and the published results open."""

import re

import numpy as np
import pytest

import einet
from einet_benchmarks.studies.catalog import RESULTS, experiments
from run import flags
from run.planning import TRAINING, plan_from
from tests.helpers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_flags_and_links_exist(page):
    source = "".join(
        p.read_text()
        for name in ("einet", "run", "einet_benchmarks", "examples")
        for p in (ROOT / name).rglob("*.py")
    )
    text = page.read_text()
    for name in re.findall(r"--(?:no)?([A-Z_]{3,})", text):
        assert re.search(rf"^    +{name.lower()}(: \S.* = | = Setting\()", source + text, re.M), (
            name
        )
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link


@pytest.mark.parametrize("experiment", experiments(), ids=str)
def test_stored_curves_have_the_settings_that_their_flags_give_today(experiment):
    for seed in experiment.seeds:
        assert (experiment.published(seed) / "config.json").exists()
        arguments = flags.parse(
            [f"--flagfile={experiment.flagfile}", f"--SEED={seed}"], "", *TRAINING
        )
        stored = plan_from(arguments, experiment.published(seed)).record
        assert stored.settings == plan_from(arguments, None).record.settings


def test_the_shipped_prey_policy_closes_in():
    cells = np.array([[3, 5], [7, 5], *[[x, 0] for x in range(8)]])
    prey = np.array([[5, 5], [0, 9], [9, 9], [5, 9]])
    picks, commands = einet.load_policy(RESULTS / "policies/prey").act(
        cells / 4.5 - 1, prey / 4.5 - 1
    )
    assert {(0, 3), (1, 1)} <= set(zip(picks, commands, strict=True))
