"""Trains one run of `results.remake`, scores its final weights, and stores what is published."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace

import envs
from einet.errors import ExitStatus
from einet.storage import checkpoints, files, metrics
from einet.storage.run_folder import RunFolder
from einet.training import runtime
from results.catalog import HERE, SCORES, Experiment
from run import flags, process, train
from run.planning import Place

_EPISODES = 20
_TRANSFER = {"targets/circles_n50": 200, "targets/circles_n200": 50}  # another N to score on
_POLICIES = {"targets/prey_k7": "prey", "targets/circles_n50": "circles"}  # seed 0 is shipped


def main(argv: Sequence[str]) -> int:
    if status := train.main(argv):
        return status
    folder = RunFolder(flags.parse(argv, __doc__, Place).get(Place).run_dir)
    experiment, record = Experiment(*folder.path.parts[-3:-1]), folder.record()
    sizes = {record.task.n_equivariant, _TRANSFER.get(str(experiment), record.task.n_equivariant)}
    scores = {str(n): _score(folder, n) for n in sorted(sizes)}

    published = _begin_copy(folder, RunFolder(experiment.published(record.config.seed)))
    files.write_atomically(published.path / SCORES, files.to_json({"by_n": scores}))
    if str(experiment) in _POLICIES and record.config.seed == 0:
        shipped = _begin_copy(folder, RunFolder(HERE / "policies" / _POLICIES[str(experiment)]))
        weights = {checkpoints.POLICY: folder.policy(), checkpoints.BEST: folder.policy("best")}
        shipped.checkpoints.save(folder.checkpoints.progress(), weights, keep=2)
    return ExitStatus.DONE


def _score(folder: RunFolder, n_items: int) -> list[float]:
    runtime.start(None)
    from einet.training.trial import Trial

    record = folder.record()
    env = envs.make(**replace(record.task, n_equivariant=n_items).given())
    trial = Trial(env, record, folder.policy() if record.config.learns else {}, record.config.seed)
    return [round(score, 5) for score in trial.scores(_EPISODES)]


def _begin_copy(source: RunFolder, copy: RunFolder) -> RunFolder:
    """Replaces `copy` with the settings and the test curve of `source`."""
    shutil.rmtree(copy.path, ignore_errors=True)
    copy.path.mkdir(parents=True)
    source.record().write(copy.config_path)
    curve = [row for row in metrics.read(source.metrics_path) if row.tag == metrics.TEST_REWARD]
    files.write_atomically(copy.metrics_path, metrics.HEADER + metrics.encode(curve))
    return copy


if __name__ == "__main__":
    process.launch(main)
