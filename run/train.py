"""einet train [flags]

Trains a policy, or resumes the run that these flags, or --RUN_DIR alone, name. A flag without a
listed default takes it from the preset and the task. Values ignore letter case.

Exit status: 0 done, 2 bad input, 75 paused and resumable, 1 anything else.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from einet.errors import ExitStatus, log
from einet.training import runtime
from einet.training.api import carry_out
from einet.training.pause import Pause
from einet.training.plan import Plan
from run import flags, process
from run.planning import TRAINING, Place, plan_from

if TYPE_CHECKING:
    from einet.problem.types import Environment


def main(argv: Sequence[str]) -> int:
    with Pause.on_signals() as pause:
        arguments = flags.parse(argv, __doc__, *TRAINING, Place)
        return train(plan_from(arguments, arguments.get(Place).run_dir), pause)


def train(plan: Plan, pause: Pause) -> int:
    def make_env() -> Environment:
        import envs

        runtime.start(plan.launch.gpu_option)
        return envs.make(**plan.record.task.given())

    result = carry_out(plan, make_env, pause)
    folder, n_epochs = shlex.quote(str(result.run_dir)), plan.record.config.total_reload
    if result.paused:
        log.info("Paused by %s; everything is saved.", result.paused)
    reward = "" if result.test_reward is None else f", test reward {result.test_reward:.3f}"
    log.info(
        "%d of %d epochs done, %s steps%s.",
        result.epochs_done,
        n_epochs,
        f"{result.step:,}",
        reward,
    )
    log.info("Run folder:  %s", result.run_dir)
    log.info("Curves:      tensorboard --logdir %s", folder)
    if result.epochs_done < n_epochs:
        log.info("Go on:       einet train --RUN_DIR=%s", folder)
    return ExitStatus.PAUSED if result.paused else ExitStatus.DONE


if __name__ == "__main__":
    process.launch(main)
