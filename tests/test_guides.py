"""The commands and the code of the manual's tutorials and guides run, in their order."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT

PAGES = sorted(x for part in ("tutorials", "how-to") for x in (ROOT / "docs" / part).glob("*.md"))
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.S | re.M)
# These flags follow a command's own, and so replace them.
BRIEFLY = "--TRAIN_EPISODE=1", "--TEST_EPISODE=2"
SHORTER = {
    "train": BRIEFLY,
    "sweep": (*BRIEFLY, "--SEEDS=1,2"),
    "offline": ("--TRAIN_EPISODE=1",),
    "collect": ("--EPISODES=40",),
    "evaluate": ("--TEST_EPISODE=2",),
    "compare": ("--TEST_EPISODE=6",),
    "tune": ("--STEPS=5000", "--TEST_EPISODE=6"),
    "improve": ("--MINUTES=0.1",),
}
# The engineers' tutorials begin in an empty folder, into which the reader copies one example.
COPIED = {"simulator": "depot.py", "history": "visits.py"}


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Follows a page as a reader would, and gives the names that its Python has defined."""
    (tmp_path / "results").mkdir()
    for name in ("examples", "results/policies"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "argv", ["page"])

    def command(line):
        program, first, *rest = shlex.split(line, comments=True)
        if program == "python":
            runpy.run_path(first, run_name="__main__")
        else:
            assert program == "einet"
            status, _, errors = cli(first, *rest, *SHORTER.get(first, ()))
            assert status == 0, f"{line}\n{errors}"

    def follow(text):
        names = {"__name__": "page"}
        for language, file_name, code in BLOCK.findall(text):
            if file_name:
                Path(file_name).write_text(code)
            elif language == "python":
                exec(code, names)
            elif language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    command(line)
            else:
                assert language in ("console", "text"), "Nothing would check this block."
        return names

    return follow


@pytest.mark.docs
@pytest.mark.parametrize(
    "page", [x for x in PAGES if x.stem != "simulator"], ids=lambda page: page.stem
)
def test_a_reader_can_follow_the_page(page, follow):
    if page.stem in COPIED:
        shutil.copy(ROOT / "examples" / COPIED[page.stem], ".")
    follow(page.read_text())


@pytest.mark.docs
@pytest.mark.optimized
def test_the_first_tutorial_never_loses_to_the_depots_rule_and_serves(follow, monkeypatch):
    """How far its race gets depends on the machine, so a tuned rule may win too."""
    shutil.copy(ROOT / "examples" / COPIED["simulator"], ".")
    monkeypatch.setenv("EINET_CORES", "2")
    names = follow((ROOT / "docs/tutorials/simulator.md").read_text())
    result = names["result"]
    assert not result.improved or result.comparison.verdict_on(result.winner) == "better"
    assert set(result.comparison.info_names) == {"kWh", "short vans"}
    assert names["observation"]["mask"][[x for x in names["action"]["items"] if x >= 0]].all()
    is_network = Path("runs/depot/policy.onnx").exists()
    assert is_network == (result.winner not in ("rule", "tuned"))
    assert names["guard"].last_reason.startswith("hours left is above") == is_network


@pytest.mark.parametrize(
    "block", ["```sh\neinet train --NO_SUCH_FLAG\n```", "```python\nassert 0\n```", "```py\n```"]
)
def test_a_block_that_fails_or_would_be_passed_over_is_noticed(block, follow):
    with pytest.raises(AssertionError):
        follow(block)
