"""What a job asks Slurm for, and how flags for that become `#SBATCH` lines."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from einet.config.settings import Settings, flag, setting
from einet.core.errors import InputError

_LONGEST_WARNING = 120  # seconds between SIGUSR1 and the time limit
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_OURS = ("--job-name", "--array", "--output", "--dependency", "--wrap")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")  # Slurm takes only one of them
_ENOUGH_BYTES = 2**60

_slurm = partial(setting, group="Slurm")


@dataclass(frozen=True, kw_only=True)
class Resources(Settings):
    """What each job of a chain asks for."""

    partition: str = _slurm(str, "The partition.")
    account: str = _slurm(str, "The account to charge.")
    time: str = _slurm(
        str, "Each job's time limit: minutes, H:MM:SS or D-H:MM:SS.", default="1:00:00"
    )
    nodes: int = _slurm(int, "Nodes a job, each with one worker of the run.", low=1, default=1)
    gpus: int = _slurm(int, "GPUs a node.", default=0)
    cpus: int = _slurm(int, "Cores a node.", low=1, default=2)
    slurm_memory: str = _slurm(str, "Memory a node, such as 8G.", default="4G")
    memory: str = _slurm(str, "With a size, the older name of --SLURM_MEMORY.")
    setup: tuple[str, ...] = _slurm(
        str, "A line of shell to run first, such as 'module load gcc'.", many=True, default=()
    )
    sbatch: tuple[str, ...] = _slurm(
        str, "Another sbatch option, such as --qos=long.", many=True, default=()
    )

    @property
    def total_bytes(self) -> int:
        """The memory of all nodes. If only Slurm knows it, this is more than any run needs."""
        job, given = self.with_defaults(), self._users_options()
        name = next((name for name in _MEMORY_OPTIONS if name in given), None)
        if name is None:
            return self._memory_bytes() * job.nodes
        cpus = _count(given.get("--cpus-per-task", job.cpus))
        if "--cpus-per-gpu" in given:
            cpus = _count(given["--cpus-per-gpu"]) * job.gpus
        times = {"--mem": 1, "--mem-per-cpu": cpus, "--mem-per-gpu": job.gpus}[name]
        return _bytes(given[name]) * times * job.nodes or _ENOUGH_BYTES

    def times(self, n_runs: int) -> Resources:
        """Returns what a job needs in which so many runs share the GPUs.

        Cores and memory are multiplied, unless the user's own options of sbatch set them.
        """
        job, given, more = self.with_defaults(), self._users_options(), dict[str, Any]()
        if "--cpus-per-gpu" not in given:
            more["cpus"] = n_runs * job.cpus
        if given.keys().isdisjoint(_MEMORY_OPTIONS):
            more |= {"slurm_memory": f"{n_runs * self._memory_bytes() // 2**20}M", "memory": None}
        return replace(self, **more)

    def directives(self, name: str) -> list[str]:
        """Returns the `#SBATCH` lines of a job. The user's own options override einet's."""
        job, given = self.with_defaults(), self._users_options()
        megabytes = self._memory_bytes() // 2**20
        for field in ("partition", "account", "sbatch"):
            if not "".join(getattr(job, field) or "").isprintable():
                raise InputError(f"{flag(field)} must be one line of printable text.")
        options = {
            "--job-name": name,
            "--partition": job.partition,
            "--account": job.account,
            "--time": job.time,
            "--nodes": job.nodes > 1 and job.nodes,
            "--ntasks-per-node": job.nodes > 1 and 1,
            "--gres": job.gpus and f"gpu:{job.gpus}",
            "--cpus-per-task": "--cpus-per-gpu" not in given and job.cpus,
            "--mem": given.keys().isdisjoint(_MEMORY_OPTIONS) and f"{megabytes}M",
            "--signal": f"B:USR1@{min(_LONGEST_WARNING, _seconds(job.time) // 4)}",
            "--open-mode": "append",
        }
        lines = [f"{option}={_quote(str(value))}" for option, value in options.items() if value]
        lines += ["--requeue", *map(_extra, job.sbatch)]
        return [f"#SBATCH {line}" for line in lines]

    def _users_options(self) -> dict[str, str]:
        """Returns the options of --SBATCH, and of SBATCH_* variables that no flag overrides."""
        given = dict(option.partition("=")[::2] for option in self.sbatch or ())
        open_options = [] if self.cpus else ["--cpus-per-gpu"]
        if not (self.slurm_memory or self.memory or given.keys() & _MEMORY_OPTIONS):
            open_options += ["--mem-per-cpu", "--mem-per-gpu"]
        for option in open_options:
            if value := os.environ.get(f"SBATCH_{option[2:].upper().replace('-', '_')}"):
                given.setdefault(option, value)
        return given

    def _memory_bytes(self) -> int:
        if self.memory and self.slurm_memory:
            raise InputError(f"Give either --SLURM_MEMORY or --MEMORY={self.memory}, not both.")
        size = self.memory or self.with_defaults().slurm_memory
        if _bytes(size) < 2**20:
            name = "--MEMORY must be lstm, none or" if self.memory else "--SLURM_MEMORY must be"
            raise InputError(f"{name} a size such as 8G or 500M, not {size!r}.")
        return _bytes(size)


def _bytes(size: str) -> int:
    """Returns a size in bytes, or 0 if it is not one. As in Slurm, a bare number is megabytes."""
    match = re.fullmatch(r"(\d+)(?:([KMGT])B?)?", size.upper())
    return int(match[1]) * 1024 ** " KMGT".index(match[2] or "M") if match else 0


def _count(text: str | int) -> int:
    return int(text) if str(text).isdecimal() else 0


def _seconds(limit: str) -> int:
    """Reads Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if match := _TIME.fullmatch(limit):
        days, *parts = (int(part) if part else None for part in match.groups())
        units = (3600, 60, 1) if days is not None or parts[2] is not None else (60, 1, 0)
        total = 86400 * (days or 0) + sum((n or 0) * u for n, u in zip(parts, units, strict=True))
        if total >= 60:
            return total
    raise InputError(
        f"--TIME must be at least a minute, as minutes, H:MM:SS or D-H:MM:SS, not {limit!r}."
    )


def _extra(option: str) -> str:
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"--[a-z][a-z-]*", name):
        raise InputError(f"--SBATCH must be --option or --option=value, not {option!r}.")
    if name in _OURS:
        raise InputError(f"--SBATCH cannot give {name}, because einet sets that option itself.")
    return name + equals + (_quote(value) if equals else "")


def _quote(value: str) -> str:
    """Quotes a value for sbatch, which parses directives by other rules than the shell."""
    if re.fullmatch(r"[\w.,:@/+-]+", value):
        return value
    return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
