"""Decides what a launch is to do, and refuses bad input, before anything on disk changes."""

from __future__ import annotations

import contextlib
import errno
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from einet import plugins
from einet.config import presets
from einet.config.config import Config, Launch
from einet.config.settings import Settings, flag, require
from einet.config.task import TaskConfig
from einet.errors import InputError, log, require_extra
from einet.problem.spec import Spec
from einet.storage.files import user_path
from einet.storage.lock import locked
from einet.storage.record import LogSource, Record
from einet.storage.run_folder import RunFolder
from einet.training import cluster, devices

_REPLAY_COPIES = 2  # the replay itself, and one more while it is saved or restored
_KWARGS = {"env_kwargs", "test_env_kwargs", "embed_tokens"}
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TaskFacts(NamedTuple):
    """What planning needs to know of the environments."""

    spec: Spec
    test_spec: Spec
    constrained: bool = False
    fixed_size: int | None = None  # of a vector environment that the user made
    has_rule: bool = True
    logs: LogSource | None = None
    in_python: bool = False

    @classmethod
    def of(cls, env: Any, test_env: Any) -> TaskFacts:
        constrained = getattr(env, "allowed_after", None) is not None
        size, has_rule = getattr(env, "fixed_size", None), hasattr(env, "rule")
        return cls(
            env.spec, test_env.spec, constrained, size, has_rule, in_python=hasattr(env, "codec")
        )


@dataclass(frozen=True)
class Plan:
    folder: RunFolder
    record: Record
    launch: Launch
    target_epochs: int  # how many are done when this launch has done its job

    def create(self) -> None:
        """Makes the run folder, if it is not there."""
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
        """The caller holds the run folder's lock."""
        if not self.folder.exists() or self.folder.record() != self.record:
            self.record.write(self.folder.config_path)


def plan_run(
    task: TaskConfig,
    facts: TaskFacts,
    given: Config,
    launch: Launch,
    run_dir: str | Path | None,
    memory: int | None = None,
) -> Plan:
    """Plans a new run, or the next stretch of the one in `run_dir`. `task` is resolved.

    `memory` is the bytes that the run will have on all its nodes, if it is not to run here.
    """
    launch = launch.with_defaults()
    devices.gpu_numbers(launch)
    if given.warm_start:
        given = replace(given, warm_start=str(user_path(given.warm_start).resolve()))
    if run_dir is None:
        if not (task.environment or facts.logs):
            raise InputError("Give run_dir: einet cannot tell your own environments apart.")
        run_dir = _new_record(task, facts, given).default_folder()
    folder = RunFolder(run_dir)
    if folder.exists():
        record = _resumed_record(folder, task, facts, given)
    else:
        if os.path.exists(folder.metrics_path) or os.path.exists(folder.checkpoints.path):
            raise InputError(f"--RUN_DIR={folder} holds results but no config.json; name another.")
        record = _new_record(task, facts, given)
        _check_warm_start(record)
        if record.config.learns and record.config.warmup_steps >= record.config.total_steps:
            log.warning("The run ends within its --WARMUP_STEPS, so it will learn nothing.")
    _check_fit(record, facts)
    _check_workers(record.config, facts)
    require(
        record.config.num_workers or not given.ray_address,
        given,
        "ray_address",
        "left out without --NUM_WORKERS",
    )
    _check_memory(record, memory or _memory_bytes() * _n_workers(record.config))

    n_epochs = given.total_reload or record.config.total_reload
    if launch.reload_ep is None:
        return Plan(folder, record, launch, n_epochs)
    if launch.reload_ep >= n_epochs:
        raise InputError(
            f"--RELOAD_EP must be from 0 to {n_epochs - 1} with --TOTAL_RELOAD={n_epochs}, "
            f"not {launch.reload_ep}."
        )
    if not folder.exists():
        check_catch_up(launch, 0)
    return Plan(folder, record, launch, launch.reload_ep + 1)


def check_catch_up(launch: Launch, epochs_done: int) -> None:
    if launch.reload_ep is not None and launch.reload_ep > epochs_done and not launch.catch_up:
        raise InputError(
            f"--RELOAD_EP must be at most {epochs_done}, the next epoch of this run, with "
            f"--noCATCH_UP, not {launch.reload_ep}."
        )


def check_unchanged(folder: RunFolder, given: Settings, stored: Settings) -> None:
    """Refuses a setting that contradicts the run. Settings that it does not use are let be."""
    for name, value in given.fixed().items():
        if getattr(stored, name) not in (None, value):
            raise InputError(
                f"{flag(name)} must be {getattr(stored, name)!r} or left out to resume {folder}, "
                f"not {value!r}."
            )


def _new_record(task: TaskConfig, facts: TaskFacts, given: Config) -> Record:
    spec = facts.spec
    if given.warm_start and (source := RunFolder(given.warm_start)).exists():
        spec = replace(spec, encodings=source.record().spec.encodings)  # its weights expect them
    config = presets.resolve(given, spec)
    return Record(task, spec, config, config.total_reload, facts.constrained, logs=facts.logs)


def _resumed_record(folder: RunFolder, task: TaskConfig, facts: TaskFacts, given: Config) -> Record:
    stored = folder.record()
    if bool(facts.logs) != bool(stored.logs):
        raise InputError(f"{folder} is a run on {'logs' if stored.logs else 'an environment'}.")
    if facts.logs and stored.logs:
        check_unchanged(folder, facts.logs.config, stored.logs.config)
        if facts.logs.digest != stored.logs.digest:
            raise InputError(f"{folder} began on other logs; use --WARM_START to go on with these.")
        stored = replace(stored, logs=facts.logs)
    check_unchanged(folder, task, stored.task)
    if added := sorted(task.given().keys() & _KWARGS - stored.task.given().keys()):
        raise InputError(f"{flag(added[0])} must be left out to resume {folder}.")
    if (facts.spec, facts.constrained) != (stored.spec, stored.constrained):
        raise InputError(f"{folder} is a run of another task: {stored.spec}.")
    n_epochs = given.total_reload or stored.config.total_reload
    if n_epochs < stored.horizon:
        raise InputError(
            f"--TOTAL_RELOAD must be at least {stored.horizon} or left out to resume {folder}, "
            f"not {n_epochs}."
        )
    if _has_moved(stored.config.warm_start, given.warm_start):
        stored = replace(stored, config=replace(stored.config, warm_start=given.warm_start))
    check_unchanged(folder, replace(given, total_reload=stored.config.total_reload), stored.config)
    upkeep = {name: value for name, value in given.given().items() if name not in given.fixed()}
    if (
        n_epochs < stored.config.total_reload
        and n_epochs <= folder.checkpoints.progress().epochs_done
    ):
        n_epochs = stored.config.total_reload  # an earlier command, run again, shortens nothing
    return replace(stored, config=replace(stored.config, **upkeep, total_reload=n_epochs))


def _has_moved(old: str, new: str | None) -> bool:
    return bool(old and new and not RunFolder(old).exists() and RunFolder(new).exists())


def _check_fit(record: Record, facts: TaskFacts) -> None:
    config = record.config
    if config.learns:
        record.check_weights_fit(replace(record, spec=facts.test_spec), "The test environment")
    if config.targets == "sarsa" and not facts.logs:
        raise InputError(
            "--TARGETS=sarsa is for logs, which hold the pick after a sequence's last."
        )
    if facts.fixed_size not in (None, config.num_envs):
        raise InputError(
            f"--NUM_ENVS must be {facts.fixed_size}, the size of the vector environment, not "
            f"{config.num_envs}."
        )
    if config.agent == "greedy" and not facts.has_rule:
        raise InputError("--AGENT=greedy needs a batched environment that has a rule.")
    if config.agent == "slateq" and record.constrained:
        raise InputError("--AGENT=slateq cannot choose its slates under allowed_after.")
    if presets.architecture(config) == "custom":
        plugins.load(config.layer, "--LAYER")


def _check_workers(config: Config, facts: TaskFacts) -> None:
    if not config.num_workers:
        return
    require_extra("ray", "ray")
    for refused, reason in (
        (not facts.in_python, "a batched task is compiled into the learner; see --NUM_DEVICES"),
        (not config.learns, f"--AGENT={config.agent} learns nothing"),
        (config.num_devices > 1, "Ray actors feed a learner on one device"),
    ):
        require(not refused, config, "num_workers", f"0, since {reason}")


def _check_warm_start(record: Record) -> None:
    if not record.config.warm_start:
        return
    source = RunFolder(record.config.warm_start)
    try:
        n_sets = len(set(source.policy()["leaders"]))
    except InputError as problem:
        raise InputError(f"--WARM_START must name a trained run: {problem}") from None
    source.record().check_weights_fit(record, f"--WARM_START={source}")
    if n_sets > 1 and record.config.network == "SHAREEINET":
        raise InputError(
            f"--WARM_START={source} has {n_sets} parameter sets, which cannot merge, so "
            "--NETWORK must be DIFFEINET or progressive, not SHAREEINET."
        )


def _check_memory(record: Record, memory: int) -> None:
    if not record.config.learns:
        return
    spec, config = record.spec, record.config
    item_bytes = 4 * spec.item_bounds.size + 1 + spec.n_commands
    context_bytes = 4 * spec.context_bounds.size + 1
    row_bytes = spec.n_items * item_bytes + spec.n_context * context_bytes + 8 * spec.n_picks + 6
    past_floats = spec.n_items * (spec.item_bounds.size + 1 + spec.n_commands)
    past_floats += spec.n_context * (spec.context_bounds.size + 1)
    row_bytes += 4 * config.history_len * past_floats + 8 * (config.memory_width or 0)
    most = memory // (_REPLAY_COPIES * config.num_devices * row_bytes)
    if record.config.buffer_size > most:
        raise InputError(
            f"--BUFFER_SIZE must be at most {most} for this task to fit in "
            f"{memory / 2**30:.1f} GiB of memory, not {record.config.buffer_size}."
        )


def _n_workers(config: Config) -> int:
    workers = cluster.find() if config.num_devices > 1 else None
    return len(workers.addresses) if workers else 1


def _memory_bytes() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    if slurm_megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", "0")):
        limits.append(slurm_megabytes * 2**20)
    return min(limits)
