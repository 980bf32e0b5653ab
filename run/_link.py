"""Runs one job of a chain. `einet submit` writes the script that calls this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from einet.config.config import Launch
from einet.config.settings import Settings, setting
from einet.core.errors import ExitStatus
from einet.jobs import slurm
from einet.jobs.chain import Chain
from einet.runtime.pause import Pause
from einet.storage.lock import locked
from einet.storage.run_folder import RunFolder
from run import flags, process
from run.planning import TRAINING, Place, plan_from
from run.side_by_side import train_together
from run.train import train


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    srun: bool = setting(bool, "Train with a worker on each node of the job.", "Slurm")


def main(argv: Sequence[str]) -> int:
    with Pause.on_signals() as pause:
        arguments = flags.parse(argv, __doc__, *TRAINING, Place, Options)
        folder = RunFolder(arguments.get(Place).run_dir)

        def alone() -> int:
            return train(plan_from(arguments, folder.path, trains_here=True), pause)

        def with_workers() -> int:
            """Trains on all nodes. A worker that dies and notes no failure counts as a pause."""
            with locked(folder.path):
                pass  # raises if a dead node's lock has not expired yet, so that the chain knows
            launch = arguments.get(Launch)
            command = [*process.command("train"), f"--RUN_DIR={folder}", *launch.as_flags()]
            status = slurm.run_workers(command, pause)
            if status == ExitStatus.BAD_INPUT and not folder.failure():
                folder.note_failure(f"A worker refused its input; see {Chain(folder).log_path}.")
            if status in (ExitStatus.DONE, ExitStatus.BAD_INPUT):
                return status
            return ExitStatus.FAILED if folder.failure() else ExitStatus.PAUSED

        chain = Chain(folder)
        if len(runs := chain.runs()) > 1:
            return chain.run_link(lambda: train_together(runs, arguments.get(Launch), pause))
        return chain.run_link(with_workers if arguments.get(Options).srun else alone)


if __name__ == "__main__":
    process.launch(main)
