"""Finds, and plans, the runs that a command's flags name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from einet.config.config import Config, Launch
from einet.config.settings import Settings, setting
from einet.config.task import OWN_RULE, TaskConfig
from einet.core.errors import InputError
from einet.jobs.chain import Chain
from einet.runtime import devices, nvidia, startup
from einet.storage.record import RUNS, Record
from einet.storage.run_folder import RunFolder
from einet.training import offline
from einet.training.plan import Plan, plan_run
from einet.training.records import check_unchanged, is_redefined
from run import tasks
from run.flags import Arguments, Debugging

TRAINING = (TaskConfig, Config, Launch, Debugging)


@dataclass(frozen=True, kw_only=True)
class Place(Settings):
    run_dir: str = setting(
        str, "The run folder; by default under results/runs, named after the flags.", "Run"
    )


@dataclass(frozen=True, kw_only=True)
class Roots(Settings):
    run_dir: tuple[str, ...] = setting(str, "The same as naming a FOLDER.", "Runs", many=True)


def find_runs(arguments: Arguments) -> list[RunFolder]:
    """Returns the runs at or below the folders that were named, each once."""
    roots = [*arguments.words, *(arguments.get(Roots).run_dir or ())]
    if not roots and not Path(RUNS).is_dir():
        return []
    found = (folder for root in roots or [RUNS] for folder in RunFolder.find(root))
    return list({folder.path.resolve(): folder for folder in found}.values())


def plan_from(
    arguments: Arguments,
    run_dir: str | Path | None,
    memory: int | None = None,
    trains_here: bool = False,
    has_gpu: bool = False,
) -> Plan:
    """Plans a launch. Flags that are left out come from the run in `run_dir`, if there is one.

    `has_gpu` says that the other process which is to train will have a GPU.
    """
    task, config, launch = arguments.get(TaskConfig), arguments.get(Config), arguments.get(Launch)
    gives_rule, n_devices = bool(task.rule), 1
    folder = RunFolder(run_dir or "")
    stored = folder.read() if run_dir else None
    if stored and stored.record.logs and not task.given():
        return offline.plan_resumed(folder, config, launch, memory)
    afresh = stored is not None and is_redefined(stored, task, config)
    if stored and not afresh:
        kept = stored_task(folder, stored.record)
        if task.rule == OWN_RULE and not kept.rule_is_plugin:
            task = replace(task, rule=kept.rule)
        check_unchanged(stored, task, kept)
        task, n_devices = task.over(kept.given()), stored.record.config.num_devices
    task = tasks.resolve(task)
    n_devices = config.num_devices or n_devices
    # The devices must be set up before the user's code uses TensorFlow. Doing it here also refuses
    # devices that are not there before a run folder is made.
    has_devices = launch.device or devices.gpu_giver(launch) or n_devices > 1
    if trains_here and (task.is_plugin or has_devices or (not stored and nvidia.gpus())):
        startup.start(launch, n_devices)
        has_gpu = devices.has_gpu()
    facts = tasks.facts(task)
    plan = plan_run(
        task,
        facts,
        config,
        launch,
        run_dir,
        memory,
        afresh,
        gives_rule,
        stored=stored,
        has_gpu=has_gpu,
    )
    if plan.starts_over and (chain := Chain.of(plan.folder)).was_submitted():
        chain.require_no_jobs()
    return plan


def stored_task(folder: RunFolder, record: Record | None = None) -> TaskConfig:
    """Returns a run's task, if it can be made by name. `record` saves reading the folder again."""
    record = record or folder.record()
    if record.logs:
        raise InputError(
            f"{folder} trains on logs, so it has no task. To score or log it, give --ENVIRONMENT; "
            "to train it on one, begin a new run with --WARM_START."
        )
    if not record.task.environment:
        raise InputError(f"The environment of {folder} was made in Python; use it from there.")
    return record.task
