"""python -m results.redraw

Writes each study's table and figure from the stored curves and scores. It trains nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from einet.errors import ExitStatus, log
from einet.reports import figures
from einet.reports.groups import group_runs
from einet.reports.intervals import Interval
from einet.reports.tables import Cell, Table
from einet.storage import files, metrics
from einet.storage.run_folder import RunFolder
from results.catalog import HERE, RULES, SCORES, Experiment, experiments
from run import flags, process

_HEADER = "experiment", "steps", "scored at N", "score (95% interval)", "by seed", "rules"


def main(argv: Sequence[str]) -> int:
    flags.parse(argv, __doc__)
    stored = [each for each in experiments() if _runs(each)]
    rules = [run for each in stored if each.study == RULES for run in _runs(each)]
    for study, found in itertools.groupby(stored, lambda each: each.study):
        if study == RULES:
            continue
        members = list(found)
        rows = [row for each in members for row in _rows(each, rules)]
        (HERE / f"{study}.md").write_text(Table(_HEADER, rows).markdown(), "utf-8")
        runs = [run for each in members for run in _runs(each)]
        tasks = {run.record().task.scored for run in runs}
        lines = [rule for rule in rules if rule.record().task.scored in tasks]
        figures.curves(group_runs(runs + lines, None), None).savefig(HERE / f"{study}.png", dpi=100)
        log.info("Wrote results/%s.md and its figure.", study)
    return ExitStatus.DONE


def _runs(experiment: Experiment) -> list[RunFolder]:
    paths = map(experiment.published, experiment.seeds)
    return [RunFolder(path) for path in paths if (path / SCORES).exists()]


def _scores(run: RunFolder) -> dict[int, Interval]:
    """Over the episodes, by N."""
    by_n = files.read_json(run.path / SCORES)["by_n"]
    return {int(n): Interval(**interval) for n, interval in by_n.items()}


def _rows(experiment: Experiment, rules: Sequence[RunFolder]) -> Iterator[list[Cell]]:
    runs = _runs(experiment)
    steps = max(metrics.read(run.metrics_path)[-1].step for run in runs)
    task = runs[0].record().task.scored
    for n in _scores(runs[0]):
        by_seed = [_scores(run)[n].mean for run in runs]
        scored_on = task if task.is_plugin else replace(task, n_equivariant=n)
        rivals = [rule for rule in rules if rule.record().task.scored == scored_on]
        yield [
            experiment.name,
            f"{steps:,}",
            n,
            str(Interval.of(by_seed)),
            ", ".join(f"{score:.3f}" for score in by_seed),
            ", ".join(f"{_name(rule)} {_scores(rule)[n]}" for rule in rivals),
        ]


def _name(rule: RunFolder) -> str:
    record = rule.record()
    return "random" if record.config.agent == "dummy" else record.task.rule or "greedy"


if __name__ == "__main__":
    process.launch(main)
