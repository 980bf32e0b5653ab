"""einet sweep [flags]

Trains a grid or a random sample of settings, each with several seeds, and ranks them. Training
flags apply to every run. Running the same sweep again resumes what is unfinished.

  einet sweep --GRID=GAMMA=0.9,0.95 --GRID=NETWORK=SHARED,PROGRESSIVE --SEEDS=0,1,2
  einet sweep --RANDOM='LEARNING_RATE=loguniform(1e-3,1e-2)' --TRIALS=8 --SLURM --GPUS=1
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from einet.config.config import Config, Launch
from einet.config.settings import Settings, flag, require, setting
from einet.config.task import TaskConfig
from einet.core.errors import ExitStatus, InputError, log, require_extra
from einet.jobs import pool, search, slurm, tuning
from einet.jobs.chain import Chain, queue_of, submit_array
from einet.jobs.resources import Resources
from einet.jobs.search import Search
from einet.jobs.status import statuses
from einet.runtime import devices
from einet.runtime.pause import Pause, Paused
from einet.storage.files import user_path
from einet.storage.record import RUNS, short_hash
from einet.storage.run_folder import RunFolder
from einet.trained.reports.groups import group_runs, headline, ranking
from einet.training.plan import Plan
from run import flags, process
from run.flags import Arguments
from run.planning import TRAINING, plan_from
from run.side_by_side import workplaces
from run.submit import DryRun, job_script, with_devices

_SECONDS_A_POLL = 10

_sweep = partial(setting, group="Sweep")


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    sweep_file: str = _sweep(str, "A YAML file with flags, grid, random, trials and seeds.")
    grid: tuple[str, ...] = _sweep(str, "NAME=a,b,c: try each value.", many=True, default=())
    random: tuple[str, ...] = _sweep(
        str, "NAME=a,b,c, NAME=uniform(a,b) or NAME=loguniform(a,b).", many=True, default=()
    )
    trials: int = _sweep(int, "Random draws for each point of the grid.", low=1)
    seeds: str = _sweep(str, "The seeds of each setting; by default 0,1,2.")
    sweep_dir: str = _sweep(str, "Where the runs go; by default under results/runs/sweeps.")
    jobs: int = _sweep(int, "Local processes; by default one per GPU, or else per core.", low=1)
    slurm: bool = _sweep(bool, "Run as a Slurm array of chains.")
    runs_per_job: int = _sweep(
        int, "With --SLURM, runs that train side by side in one job, on its GPUs.", low=1, default=1
    )
    tune: bool = _sweep(bool, "Run on Ray Tune, at --RAY_ADDRESS, and stop poor settings early.")
    wait: bool = _sweep(bool, "With --SLURM, wait for the chains to end.", default=True)


def main(argv: Sequence[str]) -> int:
    with Pause.on_signals() as pause:
        arguments = flags.parse(
            argv, __doc__, Options, Resources, DryRun, *TRAINING, plugins=_plugins
        )
        options, resources = arguments.get(Options).with_defaults(), arguments.get(Resources)
        if options.slurm and options.tune:
            raise InputError("Give either --SLURM or --TUNE, not both.")
        of_slurm = [name for name in resources.given() if not (options.tune and name == "gpus")]
        if options.runs_per_job > 1:
            of_slurm.append("runs_per_job")
            require((resources.nodes or 1) == 1, resources, "nodes", "1 with --RUNS_PER_JOB")
        if of_slurm and not options.slurm:
            raise InputError(f"{flag(of_slurm[0])} needs --SLURM.")
        address = arguments.values.pop("ray_address") if options.tune else None
        home, plans = _plan(with_devices(arguments), options)
        unfinished, gpus = [plan for plan in plans if not plan.is_done()], 0
        if options.tune:
            gpus = tuning.gpus_a_trial(
                resources.gpus, _most_devices(plans), plans[0].launch, address
            )
        log.info("%d runs in %s, %d of them unfinished.", len(plans), home, len(unfinished))
        if arguments.get(DryRun).dry_run:
            scripts = _chains(unfinished, resources, options.runs_per_job) if options.slurm else []
            for text in [script for _, script in scripts] or [str(x.folder) for x in unfinished]:
                print(text)
            return ExitStatus.DONE
        for plan in () if options.tune else filter(_was_stopped, unfinished):
            (plan.folder.path.parent / tuning.STOPPED).unlink()
        if not options.slurm:
            pause.after(arguments.get(Launch).max_minutes)
        try:
            if options.slurm:
                _run_on_slurm(
                    home,
                    unfinished,
                    resources,
                    options.runs_per_job,
                    pause if options.wait else None,
                )
            elif options.tune:
                _run_on_tune(plans, address, options.jobs, gpus, pause)
            else:
                run_here(unfinished, options.jobs, pause)
        except Paused as request:
            log.info("Stopped by %s. The same command goes on from here.", request)
            return ExitStatus.PAUSED
        return _conclude(home, plans) if options.wait or not options.slurm else ExitStatus.DONE


def run_here(plans: Sequence[Plan], n_jobs: int | None, pause: Pause) -> None:
    """Trains runs that share their launch settings, on local processes."""
    if plans:
        n_jobs = n_jobs and min(n_jobs, len(plans))
        slots, command = workplaces(plans[0].launch, n_jobs, _most_devices(plans))
        for plan in plans:
            plan.prepare()
        pool.run_all(command, [plan.folder for plan in plans], slots, pause)


def _most_devices(plans: Sequence[Plan]) -> int:
    return max(plan.record.config.num_devices for plan in plans)


def _search(arguments: Arguments) -> Search:
    """Returns the search that the flags describe. They override what --SWEEP_FILE says."""
    options = arguments.get(Options).with_defaults()
    wanted = Search(
        flags={**arguments.get(TaskConfig).given(), **arguments.get(Config).given()},
        grid=search.assignments("--GRID", options.grid),
        random=search.assignments("--RANDOM", options.random),
        trials=options.trials,
        seeds=options.seeds,
    )
    if not options.sweep_file:
        return wanted
    return wanted.over(search.read(user_path(options.sweep_file)))


def _plugins(arguments: Arguments) -> Iterator[tuple[str, str]]:
    """Yields the agents and the layers that the sweep names, wherever it does."""
    wanted = _search(arguments)
    for key in flags.PLUGIN_KEYS:
        if values := {**wanted.grid, **wanted.random}.get(key):
            yield from ((key, x) for x in search.choices(key, values, Config.declared()[key]))
        elif key in wanted.flags:
            yield key, wanted.flags[key]


def _plan(arguments: Arguments, options: Options) -> tuple[Path, list[Plan]]:
    """Returns the sweep's folder and a plan for each run, so that all are checked beforehand."""
    wanted, own = _search(arguments), flags.settings_of_plugins(_plugins(arguments))
    declared = TaskConfig.declared() | Config.declared() | own
    points = wanted.points(declared)
    common = {name: declared[name].parse(name, value) for name, value in wanted.flags.items()}
    if wanted.seeds and "seed" in common:
        raise InputError("Give either --SEED or --SEEDS, not both.")
    listed = wanted.seeds or str(common.pop("seed", "0,1,2"))
    seeds = search.choices("seeds", listed, declared["seed"])
    identity = {name: value for name, value in common.items() if declared[name].fixed}
    home = user_path(options.sweep_dir or f"{RUNS}/sweeps/{short_hash(identity)}")
    launch = arguments.get(Launch).given()
    job = arguments.get(Resources).times(options.runs_per_job)
    memory = job.total_bytes // options.runs_per_job if options.slurm else None
    has_gpu = not (options.slurm or options.tune) and bool(pool.gpus())
    plans = [
        plan_from(
            Arguments({**common, **point, **launch, "seed": seed}, [], own),
            home / _folder_name(point) / f"seed_{seed}",
            memory,
            has_gpu=has_gpu,
        )
        for seed in seeds  # outermost, so that an unfinished sweep already compares all settings
        for point in points
    ]
    firsts: dict[tuple[Any, ...], Plan] = {}
    for plan in plans[: len(points)]:
        if (twin := firsts.setdefault(tuple(plan.record.settings.items()), plan)) is not plan:
            names = " and ".join(each.folder.path.parent.name for each in (twin, plan))
            raise InputError(f"{names} would learn the same: sweep flags that these runs use.")
    return home, plans


def _folder_name(point: Mapping[str, Any]) -> str:
    name = ",".join(f"{name.upper()}={value}" for name, value in sorted(point.items()))
    safe = re.sub(r"[^\w=,.+-]", "_", name, flags=re.ASCII)[:150]
    return (name or "defaults") if safe == name else f"{safe}_{short_hash(name)}"


def _chains(
    plans: Sequence[Plan], resources: Resources, runs_per_job: int
) -> list[tuple[Chain, str]]:
    """Shares the runs out among new chains, and returns each chain with its job script."""
    found, job = [], resources.times(runs_per_job)
    for first in range(0, len(plans), runs_per_job):
        group = plans[first : first + runs_per_job]
        script, *_ = [job_script(plan, job) for plan in group]  # which checks every run's devices
        found.append((Chain(group[0].folder, [plan.folder for plan in group[1:]]), script))
    return found


def _run_on_slurm(
    home: Path, plans: Sequence[Plan], resources: Resources, runs_per_job: int, pause: Pause | None
) -> None:
    """Submits the runs that have no chain yet. Given a `pause`, it then waits for all chains."""
    chains = [Chain.of(plan.folder) for plan in plans]
    queue = queue_of(chains)
    if idle := [plan for plan, chain in zip(plans, chains, strict=True) if not chain.jobs(queue)]:
        scripts, job = _chains(idle, resources, runs_per_job), resources.times(runs_per_job)
        most = slurm.largest_array(slurm.check(scripts[0][1]))
        for plan in idle:
            plan.prepare()
        if most:
            parts = (scripts[first : first + most] for first in range(0, len(scripts), most))
            kind, ids = "job arrays", [submit_array(part, job, home) for part in parts]
        else:  # The cluster has turned arrays off.
            kind, ids = "jobs", [chain.submit(script) for chain, script in scripts]
        log.info("Submitted %d chains as the %s %s.", len(scripts), kind, ", ".join(ids))
    if pause is None or not plans:
        return
    log.info("Waiting for the chains; Ctrl-C leaves them running.")
    while _any_alive([Chain.of(plan.folder) for plan in plans]):
        for _ in range(_SECONDS_A_POLL):
            pause.check()
            time.sleep(1)


def _run_on_tune(
    plans: Sequence[Plan], address: str | None, n_jobs: int | None, gpus: int, pause: Pause
) -> None:
    """Runs the sweep on Ray Tune. Finished and stopped runs take part too, as scores to beat."""
    require_extra("ray", "ray")
    by_setting: dict[Path, list[Plan]] = {}
    for plan in plans:
        plan.prepare()
        by_setting.setdefault(plan.folder.path.resolve().parent, []).append(plan)
    trials = [
        tuning.Trial([RunFolder(x.folder.path.resolve()) for x in seeds], seeds[0].target_epochs)
        for seeds in by_setting.values()
    ]
    launch = replace(plans[0].launch, max_minutes=None)  # type: ignore[arg-type]
    if gpus and not launch.device:
        launch = replace(launch, device=devices.ANY_GPU)
    tuning.run_all(
        [*process.command("train"), *launch.as_flags()], trials, address, n_jobs, gpus, pause
    )


def _was_stopped(plan: Plan) -> bool:
    return (plan.folder.path.parent / tuning.STOPPED).exists() and not plan.is_done()


def _any_alive(chains: Sequence[Chain]) -> bool:
    try:
        queue = queue_of(chains)
    except slurm.SlurmError as error:
        log.warning("Still waiting, though %s", error)
        return True
    return any(chain.jobs(queue) for chain in chains)


def _conclude(home: Path, plans: Sequence[Plan]) -> int:
    """Ranks the runs that are done, and names the others."""
    if done := [plan.folder for plan in plans if plan.is_done()]:
        tag = headline(done)
        groups = group_runs(done, tag, [plan.record for plan in plans if plan.folder not in done])
        print(ranking(groups, tag).text())
        (home / "ranking.csv").write_text(ranking(groups, tag, plain=True).csv(), "utf-8")
    if stopped := [plan.folder for plan in plans if _was_stopped(plan)]:
        names = dict.fromkeys(folder.path.parent.name for folder in stopped)
        log.info("Stopped early, and not ranked: %s.", ", ".join(names))
    others = statuses([plan.folder for plan in plans if plan.folder not in done + stopped])
    for status in others:
        log.warning("%s is not ranked: %s. %s", status.folder, status.state, status.note)
    if any(status.state == "failed" for status in others):
        return ExitStatus.FAILED
    return ExitStatus.PAUSED if others else ExitStatus.DONE


if __name__ == "__main__":
    process.launch(main)
