"""Trains one run for `remake`, scores its final weights, and stores what is published."""

from __future__ import annotations

import shutil
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from einet.config.task import TaskConfig
from einet.core.errors import ExitStatus
from einet.runtime import startup
from einet.storage import files, metrics
from einet.storage.run_folder import RunFolder
from einet.trained.reports.intervals import Interval
from einet_benchmarks.studies.catalog import SCORES, Experiment
from run import flags, process, tasks, train
from run.planning import TRAINING, Place

_EPISODES = 20
_MORE_EPISODES = {  # where episodes are short, or differ much
    "queue_scheduling": 2000,
    "slate_recommendation": 2000,
    "gym:FrozenLake-v1": 2000,
    "gym:CartPole-v1": 100,
    "gym:Acrobot-v1": 100,
    "mpe2.simple_spread_v4:parallel_env": 300,
}
_TRANSFER = {"defaults/circles": 200}  # another N to score on


def main(argv: Sequence[str]) -> int:
    if status := train.main(argv):
        return status
    folder = RunFolder(flags.parse(argv, __doc__, Place, *TRAINING).get(Place).run_dir)
    experiment, record = Experiment(*folder.path.parts[-3:-1]), folder.record()
    scores = {record.spec.n_items: _score(folder, record.task)}
    if n := _TRANSFER.get(str(experiment)):
        scores[n] = _score(folder, replace(record.task, n_equivariant=n))

    published = _begin_copy(folder, RunFolder(experiment.published(record.config.seed)))
    rates = metrics.curve(metrics.read(folder.metrics_path), metrics.RATE).values()
    found = {"by_n": scores, "steps_per_second": round(statistics.median(rates))}
    files.write_atomically(published.path / SCORES, files.to_json(found))
    return ExitStatus.DONE


def _score(folder: RunFolder, task: TaskConfig) -> dict[str, Any]:
    """The mean over fresh episodes, and the margin of its 95% interval."""
    startup.start()
    from einet.trained.comparison.players import Player
    from einet.trained.comparison.trials import compare_players

    record = folder.record()
    policy = folder.policy() if record.config.learns else {}
    config, n_episodes = record.config, _MORE_EPISODES.get(task.environment, _EPISODES)
    player = Player.of_run(config.agent, tasks.make(task), record, policy)
    played = compare_players([player], n_episodes, config.train_step, config.seed)
    return Interval.of(played.values(player.name))._asdict()


def _begin_copy(source: RunFolder, copy: RunFolder) -> RunFolder:
    """Replaces `copy` with the settings and the test curve of `source`."""
    shutil.rmtree(copy.path, ignore_errors=True)
    copy.path.mkdir(parents=True)
    record = source.record()
    record.write(copy.config_path)
    curve = [row for row in metrics.read(source.metrics_path) if row.tag == record.headline]
    files.write_atomically(copy.metrics_path, metrics.HEADER + metrics.encode(curve))
    return copy


if __name__ == "__main__":
    process.launch(main)
