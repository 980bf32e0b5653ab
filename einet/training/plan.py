"""Decides what a launch is to do, and refuses bad input, before anything on disk changes."""

from __future__ import annotations

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from einet.config import presets
from einet.config.config import Config, Launch
from einet.config.settings import flag, require
from einet.config.task import TaskConfig
from einet.core import fingerprints
from einet.core.errors import InputError, log
from einet.core.fingerprints import Fingerprint
from einet.runtime import devices
from einet.storage.files import user_path
from einet.storage.improved import Improved
from einet.storage.lock import locked
from einet.storage.record import Record
from einet.storage.run_folder import RunFolder, StoredRun
from einet.storage.tuned import Tuned
from einet.training import records, sizes, validation
from einet.training.naming import default_folder
from einet.training.records import Request
from einet.training.validation import TaskFacts


@dataclass(frozen=True)
class Plan:
    """What one launch is to do."""

    folder: RunFolder
    record: Record
    launch: Launch
    target_epochs: int  # how many are done when this launch has done its job
    starts_over: bool = False  # whether it replaces a run that has taken no step
    code: tuple[Fingerprint, ...] = ()  # of the user's files

    def create(self) -> None:
        """Makes the run folder. A full disk is a failure, and any other error is bad input."""
        try:
            self.folder.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"--RUN_DIR must be a folder that you can write to, not {self.folder}: "
                f"{error.strerror}."
            ) from None

    def prepare(self) -> None:
        """Leaves the settings in the run folder, for another process to carry out."""
        self.create()
        with locked(self.folder.path):
            self.store_record()

    def is_done(self) -> bool:
        return self.folder.checkpoints.progress().epochs_done >= self.target_epochs

    def store_record(self) -> None:
        """Stores the settings and the code's fingerprints. The caller holds the folder's lock."""
        is_stored = self.folder.exists() and self.folder.record() == self.record
        if self.starts_over and not is_stored:
            self.folder.clear_blank_run()
            log.warning(
                "%s took no step, so it starts over with these settings alone.", self.folder
            )
        if self.code:
            self.folder.code.note(self.code, self.folder.checkpoints.progress())
        if not is_stored:
            self.record.write(self.folder.config_path)


def plan_run(
    task: TaskConfig,
    facts: TaskFacts,
    given: Config,
    launch: Launch,
    run_dir: str | Path | None,
    memory: int | None = None,
    afresh: bool = False,
    gives_rule: bool = False,
    objects: Mapping[str, Any] | None = None,
    stored: StoredRun | None = None,
    has_gpu: bool = False,
) -> Plan:
    """Plans a new run, or the next stretch of the one in `run_dir`. `task` has its defaults.

    `afresh` says that the run in `run_dir` has taken no step, and that `task` and `facts` were
    found without it. `gives_rule` says that the user named a rule, for a new run to start from.
    `objects` holds the task and the rule, if they were given in Python. `stored` is the run in
    `run_dir`, if the caller has read it already. `memory` is the bytes that a job will have.
    `has_gpu` says that there is a GPU, which the run uses unless --DEVICE says otherwise.
    """
    launch = launch.with_defaults()
    on_gpu = devices.gpu_numbers(launch) != [] and bool(has_gpu or launch.device)
    if run_dir == "":
        raise InputError("--RUN_DIR must name a folder, not be empty.")
    from_python = not (task.environment or facts.logs)
    if run_dir is None and from_python:
        raise InputError("Give run_dir: einet cannot tell your own environments apart.")
    source = None
    if given.warm_start:
        given = replace(given, warm_start=str(user_path(given.warm_start).resolve()))
        source = RunFolder(given.warm_start)
    of_source = source.record() if source and source.exists() else None
    request = Request(task, facts, given, gives_rule, of_source, on_gpu)
    folder = RunFolder(run_dir or default_folder(request))
    if Improved.at(folder.path):
        raise InputError(
            f"{folder} is a folder of `einet improve`; its runs are the folders in it."
        )
    if Tuned.at(folder.path):
        raise InputError(f"{folder} holds a tuned rule. Give it as --RULE, with another --RUN_DIR.")
    stored = stored or folder.read()
    if stored and stored.is_blank and (from_python or run_dir is None):  # the caller cannot tell
        afresh = run_dir is None or facts.spec != stored.record.spec

    record, is_new = records.decide(request, stored, afresh)

    if not stored and any(map(os.path.exists, (folder.metrics_path, folder.checkpoints.path))):
        raise InputError(f"--RUN_DIR={folder} holds results but no config.json; name another.")
    if is_new:
        validation.check_warm_start(record)
        _warn_of_idle_settings(given, record.config)
    elif request.if_new.from_rule and not record.config.from_rule:
        log.warning("%s began without imitating its rule, and goes on so.", folder)
    validation.check(record, facts)
    sizes.check_training(record, facts.test_spec, facts.in_python, launch, memory, is_new)
    has_workers = record.config.num_workers or not given.ray_address
    require(has_workers, given, "ray_address", "left out without --NUM_WORKERS")
    n_epochs = given.total_reload or record.config.total_reload
    if launch.reload_ep is not None:
        valid = f"from 0 to {n_epochs - 1} with --TOTAL_RELOAD={n_epochs}"
        require(launch.reload_ep < n_epochs, launch, "reload_ep", valid)
        n_epochs = launch.reload_ep + 1
    if is_new:
        check_catch_up(launch, 0)
        sizes.warn_of_hours(record)
        record = _surveyed(record, facts)
    code = _fingerprints(record, objects or {})
    if stored and not is_new:
        folder.code.warn_of_changes(stored.step, code)
    return Plan(folder, record, launch, n_epochs, is_new and stored is not None, code)


def check_catch_up(launch: Launch, epochs_done: int) -> None:
    if launch.reload_ep is not None and launch.reload_ep > epochs_done and not launch.catch_up:
        raise InputError(
            f"--RELOAD_EP must be at most {epochs_done}, the next epoch of this run, with "
            f"--noCATCH_UP, not {launch.reload_ep}."
        )


def _fingerprints(record: Record, objects: Mapping[str, Any]) -> tuple[Fingerprint, ...]:
    code = {"task": record.task.environment, "rule": record.task.rule}
    code |= {"agent": record.config.agent, "layer": record.config.layer, **objects}
    return fingerprints.take({role: x for role, x in code.items() if x is not None})


def _warn_of_idle_settings(given: Config, config: Config) -> None:
    if ignored := ", ".join(map(flag, presets.ignored(given))):
        log.warning("--AGENT=%s has no %s, so that has no effect.", config.agent, ignored)
    if config.learns and config.warmup_steps >= config.total_steps:
        log.warning("The run ends within its --WARMUP_STEPS, so it will learn nothing.")


def _surveyed(record: Record, facts: TaskFacts) -> Record:
    """Adds what the features of a user's task need. A warm start has that of its source."""
    config = record.config
    if facts.own_env is None or not (config.learns and config.normalize) or config.warm_start:
        return record
    from einet.rollout.survey import with_preprocessing

    return replace(record, spec=with_preprocessing(record.spec, facts.own_env, config.train_step))
