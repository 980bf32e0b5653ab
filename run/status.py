"""einet status [FOLDER ...] [flags]

Lists the runs at or below each folder, by default results/runs, as running, paused, finished or
failed, with their progress and their latest test score up to the step that is saved.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from einet.config.settings import Settings, setting
from einet.core.errors import ExitStatus, InputError, log
from einet.core.numerals import score_text
from einet.core.tables import Cell, Table
from einet.jobs.chain import Chain
from einet.jobs.status import Status, statuses
from run import flags, process
from run.planning import Roots, find_runs


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    cancel: bool = setting(bool, "Cancel the Slurm chains of these runs; each saves first.", "Runs")


def main(argv: Sequence[str]) -> int:
    arguments = flags.parse(argv, __doc__, Roots, Options, takes_words=True)
    if not arguments.get(Options).cancel:
        found = statuses(find_runs(arguments))
        header = "state", "epochs", "progress", "test score", "run", "note"
        print(Table(header, list(map(_row, found))).text() if found else "No runs found.")
        return ExitStatus.DONE
    if not (arguments.words or arguments.get(Roots).run_dir):
        raise InputError("--CANCEL needs the folder of a run, or one that holds several.")
    chains = {chain.name: chain for chain in map(Chain.of, find_runs(arguments))}.values()
    n_jobs = sum(chain.cancel() for chain in chains if chain.was_submitted())
    log.info("Cancelled %d jobs.", n_jobs)
    return ExitStatus.DONE


def _row(status: Status) -> list[Cell]:
    step, total = status.steps
    score = None if status.test_score is None else score_text(status.test_score)
    if score and status.test_step < step:
        score += f" (at step {status.test_step:,})"
    return [
        status.state,
        "{}/{}".format(*status.epochs),
        f"{min(100 * step // max(total, 1), 100)}% ({step:,} steps)",
        score,
        str(status.folder),
        status.note,
    ]


if __name__ == "__main__":
    process.launch(main)
