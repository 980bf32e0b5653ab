"""One job of a chain. `einet submit` writes the script that calls this."""

from __future__ import annotations

from collections.abc import Sequence

from einet.jobs.chain import Chain
from einet.storage.run_folder import RunFolder
from einet.training.pause import Pause
from run import flags, process
from run.planning import TRAINING, Place, plan_from
from run.train import train


def main(argv: Sequence[str]) -> int:
    with Pause.on_signals() as pause:
        arguments = flags.parse(argv, __doc__, *TRAINING, Place)
        run_dir = arguments.get(Place).run_dir
        chain = Chain(RunFolder(run_dir))
        return chain.run_link(lambda: train(plan_from(arguments, run_dir, trains_here=True), pause))


if __name__ == "__main__":
    process.launch(main)
