"""python -m results.redraw

Writes each study's table and figure from the stored curves and scores. It trains nothing.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from einet.config.task import TaskConfig
from einet.errors import ExitStatus, log
from einet.reports.groups import group_runs
from einet.reports.intervals import Interval
from einet.reports.tables import Cell, Table
from einet.storage import files, metrics
from einet.storage.run_folder import RunFolder
from results.catalog import HERE, RULES, SCORES, Experiment, experiments
from run import flags, plot, process

_HEADER = "experiment", "steps", "scored at N", "score (95% interval)", "by seed", "simple rule"


def main(argv: Sequence[str]) -> int:
    flags.parse(argv, __doc__)
    stored = [each for each in experiments() if _runs(each)]
    rules = {_task(run): run for each in stored if each.study == RULES for run in _runs(each)}
    for study, found in itertools.groupby(stored, lambda each: each.study):
        if study == RULES:
            continue
        members = list(found)
        rows = [row for each in members for row in _rows(each, rules)]
        (HERE / f"{study}.md").write_text(Table(_HEADER, rows).markdown(), "utf-8")
        runs = [run for each in members for run in _runs(each)]
        lines = [rule for task, rule in rules.items() if task in map(_task, runs)]
        figure = [HERE / f"{study}.png"]
        plot.write(group_runs(runs + lines), figure, metrics.TEST_REWARD, with_rules=False)
        log.info("Wrote results/%s.md and its figure.", study)
    return ExitStatus.DONE


def _runs(experiment: Experiment) -> list[RunFolder]:
    paths = map(experiment.published, experiment.seeds)
    return [RunFolder(path) for path in paths if (path / SCORES).exists()]


def _task(run: RunFolder) -> TaskConfig:
    return replace(run.record().task, sorted=0)


def _scores(run: RunFolder) -> dict[int, float]:
    """The mean over the episodes, by N."""
    by_n = files.read_json(run.path / SCORES)["by_n"]
    return {int(n): statistics.fmean(episodes) for n, episodes in by_n.items()}


def _rows(experiment: Experiment, rules: dict[TaskConfig, RunFolder]) -> Iterator[list[Cell]]:
    runs = _runs(experiment)
    steps = max(metrics.read(run.metrics_path)[-1].step for run in runs)
    for n in _scores(runs[0]):
        by_seed = [_scores(run)[n] for run in runs]
        rule = rules.get(replace(_task(runs[0]), n_equivariant=n))
        yield [
            experiment.name,
            f"{steps:,}",
            n,
            str(Interval.of(by_seed)),
            ", ".join(f"{score:.3f}" for score in by_seed),
            f"{_scores(rule)[n]:.3f}" if rule else None,
        ]


if __name__ == "__main__":
    process.launch(main)
