"""A chain of Slurm jobs that carries one run to its end.

The first thing that each job, or *link*, does is queue its successor, to start when it ends for
whatever reason. So the chain outlives a time limit, pre-emption or a dead node even if no signal
arrives. A link that finishes the run, or fails for real, cancels the successor. A chain's jobs
are found by their name, so there is no list of ids to go stale.

Several small runs can share one chain, and so one GPU. The chain's files then lie in the folder of
the first run. Each of the others is a *guest*, whose folder holds the path of that *host*.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import textwrap
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from einet.core.errors import EinetError, ExitStatus, InputError, log
from einet.jobs import slurm
from einet.jobs.resources import Resources
from einet.jobs.slurm import Job
from einet.storage import files
from einet.storage.lock import BusyError
from einet.storage.record import short_hash
from einet.storage.run_folder import RunFolder

_HOST = "host"
_MOST_STALLS = 4
_SECONDS_IF_BUSY = 60
_RETRY_AFTER = (0, 5, 20)  # seconds


@dataclass(frozen=True)
class _State:
    """The content of `slurm/chain.json`. A copied run ignores it, as its chain's name differs."""

    name: str
    array: tuple[str, int] | None = None  # the name and index of a first link in a job array
    step: int = -1  # the runs' steps when the latest link began
    stalls: int = 0  # links in a row that saved no progress
    guests: Sequence[str] = ()  # their folders


class Chain:
    """The chain that lies in a run's folder. `guests` are for one that is yet to be submitted."""

    def __init__(self, folder: RunFolder, guests: Sequence[RunFolder] = ()) -> None:
        self.folder = RunFolder(folder.path.resolve())
        self._new_guests = [str(guest.path.resolve()) for guest in guests]
        self.name = f"einet-{short_hash(str(self.folder.path))}"
        self._home = self.folder.path / "slurm"
        self.script_path = self._home / "job.sh"
        self.log_path = self._home / "log.txt"
        self._state_path = self._home / "chain.json"
        self._cluster_path = self._home / "cluster"  # holds the name of the jobs' cluster
        self._ended_path = self._home / "ended"  # marks a chain that was ended on purpose

    @classmethod
    def of(cls, folder: RunFolder) -> Chain:
        """Returns the chain that last carried a run, which is its host's or else its own."""
        own = cls(folder)
        if (pointer := own._home / _HOST).exists():
            host = cls(RunFolder(os.fsdecode(pointer.read_bytes())))
            if any(run.path == own.folder.path for run in host.runs()):
                return host
        return own

    def runs(self) -> list[RunFolder]:
        """Returns the host, and the guests that have not been submitted elsewhere since."""
        state, path = self._state(), os.fsencode(self.folder.path)
        pointers = (
            Path(guest, self._home.name, _HOST) for guest in (state.guests if state else ())
        )
        guests = (x.parents[1] for x in pointers if x.exists() and x.read_bytes() == path)
        return [self.folder, *map(RunFolder, guests)]

    def script(
        self, resources: Resources, link_command: Sequence[str], flags: Sequence[str]
    ) -> str:
        """Returns the job script. `link_command` must end up calling `run_link`.

        The run's `flags` appear only in a comment, since a link reads them from `config.json`.
        """
        lines = [
            "#!/bin/bash",
            *resources.directives(self.name),
            "set -e",
            "# Until Python listens for them, these would end the chain instead of pausing it.",
            "trap '' TERM USR1",
            f"cd {shlex.quote(os.getcwd())}",
            *(f"eval {shlex.quote(line)}" for line in resources.setup or ()),
            *(f"# {line}" for line in textwrap.wrap(" ".join(flags), 98, break_on_hyphens=False)),
            f"exec {shlex.join([*link_command, f'--RUN_DIR={self.folder}'])}",
        ]
        return "\n".join(lines) + "\n"

    def was_submitted(self) -> bool:
        return self._state() is not None

    @property
    def cluster(self) -> str | None:
        return self._cluster_path.read_text() or None if self._cluster_path.exists() else None

    def jobs(self, queue: Sequence[Job] | None = None) -> list[Job]:
        """Returns the chain's jobs. It asks Slurm, unless it is given the `queue`."""
        state, cluster = self._state(), self.cluster
        first = (state.array[0], str(state.array[1])) if state and state.array else None
        return [
            job
            for job in (queue_of([self]) if queue is None else queue)
            if job.cluster == cluster
            and (job.name == self.name or (job.name, job.array_index) == first)
        ]

    def require_no_jobs(self) -> None:
        if jobs := self.jobs():
            raise InputError(f"{self.folder} already has a chain, with job {jobs[0].id}.")

    def broken(self, queue: Sequence[Job]) -> bool:
        """Returns whether the chain has no jobs left, though nothing ended it on purpose."""
        return self.was_submitted() and not self.jobs(queue) and not self._ended_path.exists()

    def submit(self, script: str) -> str:
        """Returns the first job's id."""
        self._prepare(script, _State(self.name))
        return _start([self], self.script_path, self.log_path)

    def cancel(self) -> int:
        """Cancels all links and returns their number. A running one saves first."""
        self._ended_path.touch()  # stops a successor that is being queued right now
        jobs = self.jobs()
        slurm.cancel(jobs)
        return len(jobs)

    def run_link(self, train: Callable[[], int]) -> int:
        """Does one job's work around `train`, which returns an exit status."""
        state = self._state()
        if state is None or slurm.own_job_id() is None:
            raise InputError(f"{self.folder} has no chain here; start one with `einet submit`.")
        if self._ended_path.exists():
            return ExitStatus.DONE
        status: int = ExitStatus.FAILED
        try:
            self._note_cluster(slurm.own_cluster(self.script_path))
            self._queue_successor()
            self._count_stalls(state)
            status = train()
        except BusyError as error:  # perhaps a dead node, whose lock is yet to expire
            log.warning("%s The next job will try again.", error)
            time.sleep(_SECONDS_IF_BUSY)
            status = ExitStatus.PAUSED
        except EinetError as error:
            for run in self.runs():
                run.note_failure(str(error))
            raise
        finally:
            if status != ExitStatus.PAUSED:
                with contextlib.suppress(OSError):  # the failure may be a full disk
                    self._ended_path.touch()
                with contextlib.suppress(slurm.SlurmError):  # a successor would stop at once
                    slurm.cancel(self._successors())
        if status == ExitStatus.PAUSED and not self._ended_path.exists():
            self._queue_successor()  # in case the controller was down the first time
        return status

    def _queue_successor(self) -> None:
        """Tries a few times if the controller is busy. If all fail, this link trains anyway."""
        for seconds in _RETRY_AFTER:
            time.sleep(seconds)
            try:
                if not self._successors():  # a requeued link has one already
                    options = f"--dependency=afterany:{slurm.own_job_id()}", *slurm.on(self.cluster)
                    job = slurm.submit(self.script_path, self.log_path, *options)
                    log.info("Queued job %s to go on.", job.id)
                return
            except slurm.SlurmError as error:
                log.warning("Could not queue the next job: %s", error)

    def _successors(self) -> list[Job]:
        return [job for job in self.jobs() if job.name == self.name and job.waiting]

    def _count_stalls(self, state: _State) -> None:
        if os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
            return  # being pre-empted is not the run's fault
        step = sum(run.checkpoints.progress().step for run in self.runs())
        stalls = state.stalls + 1 if step == state.step else 0
        if stalls >= _MOST_STALLS:
            raise EinetError(
                f"{stalls} jobs in a row ended without saving any progress: raise --TIME or "
                f"--SLURM_MEMORY, and see {self.log_path}."
            )
        self._write(replace(state, step=step, stalls=stalls))

    def _prepare(self, script: str, state: _State) -> None:
        self._home.mkdir(exist_ok=True)
        files.write_atomically(self.script_path, os.fsencode(script))
        self._write(replace(state, guests=self._new_guests))
        (self._home / _HOST).unlink(missing_ok=True)
        for guest in map(RunFolder, self._new_guests):
            (home := guest.path / self._home.name).mkdir(exist_ok=True)
            files.write_atomically(home / _HOST, os.fsencode(self.folder.path))
            guest.clear_failure()
        self._ended_path.unlink(missing_ok=True)
        self._cluster_path.unlink(missing_ok=True)
        self.folder.clear_failure()

    def _note_cluster(self, cluster: str | None) -> None:
        """The job and its submitter both call this, so the name is kept apart from `_State`."""
        if cluster and cluster != self.cluster:
            self._cluster_path.write_text(cluster)

    def _write(self, state: _State) -> None:
        files.write_atomically(self._state_path, files.to_json(asdict(state)))

    def _state(self) -> _State | None:
        if not self._state_path.exists():
            return None
        try:
            state = _State(**files.read_json(self._state_path))
        except (TypeError, ValueError):
            return _State(self.name)  # a chain can go on without the damaged file
        return state if state.name == self.name else None


def queue_of(chains: Iterable[Chain]) -> list[Job]:
    """Returns this user's jobs on the clusters where these chains are."""
    return slurm.queue(chain.cluster for chain in chains)


def submit_array(scripts: Sequence[tuple[Chain, str]], resources: Resources, home: Path) -> str:
    """Begins chains as one job array, whose script and log go to `home`, and returns its id."""
    name = f"einet-sweep-{uuid.uuid4().hex[:8]}"
    lines = ["#!/bin/bash", *resources.directives(name), f"#SBATCH --array=0-{len(scripts) - 1}"]
    lines.append('case "$SLURM_ARRAY_TASK_ID" in')
    for index, (chain, script) in enumerate(scripts):
        chain._prepare(script, _State(chain.name, (name, index)))
        job, output = shlex.quote(str(chain.script_path)), shlex.quote(str(chain.log_path))
        lines.append(f"  {index}) exec bash {job} >>{output} 2>&1 ;;")
    files.write_atomically(home / "array.sh", os.fsencode("\n".join([*lines, "esac\n"])))
    return _start([chain for chain, _ in scripts], home / "array.sh", home.resolve() / "array.log")


def _start(chains: Sequence[Chain], script: Path, log_path: Path) -> str:
    """Submits the job that begins these chains, and returns its id."""
    try:
        job = slurm.submit(script, log_path)
        for chain in chains:
            chain._note_cluster(job.cluster)
        slurm.confirm(job)
    except EinetError:
        for chain in chains:
            chain._ended_path.touch()
        raise
    return job.id
