"""einet submit [flags]

Trains as a chain of Slurm jobs that carries itself through time limits and pre-emption to the
end of the run. Takes the flags of `einet train` too. `einet status --CANCEL` stops a chain.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from einet.config.settings import Settings, require, setting
from einet.core.errors import ExitStatus, log
from einet.jobs import slurm
from einet.jobs.chain import Chain
from einet.jobs.resources import Resources
from einet.runtime import devices
from einet.training.plan import Plan
from run import flags, process
from run.flags import Arguments
from run.planning import TRAINING, Place, plan_from


@dataclass(frozen=True, kw_only=True)
class DryRun(Settings):
    dry_run: bool = setting(bool, "Print what would be run, and change nothing.", "Slurm")


def main(argv: Sequence[str]) -> int:
    arguments = flags.parse(argv, __doc__, Resources, DryRun, *TRAINING, Place)
    resources = arguments.get(Resources)
    arguments = with_devices(arguments)
    plan = plan_from(arguments, arguments.get(Place).run_dir, resources.total_bytes)
    chain = Chain(plan.folder)
    script = job_script(plan, resources)
    if arguments.get(DryRun).dry_run:
        print(script, end="")
        return ExitStatus.DONE
    if plan.is_done():
        log.info("%s is already done.", plan.folder)
        return ExitStatus.DONE
    Chain.of(plan.folder).require_no_jobs()
    slurm.check(script)
    plan.prepare()
    log.info("Submitted job %s.", chain.submit(script))
    log.info("Run folder:  %s", plan.folder)
    log.info("Log:         %s", chain.log_path)
    log.info("Progress:    einet status %s", shlex.quote(str(plan.folder)))
    return ExitStatus.DONE


def with_devices(arguments: Arguments) -> Arguments:
    """Makes the run use its --GPUS, with a replica for each GPU or node if it has several nodes."""
    resources, values = arguments.get(Resources).with_defaults(), dict(arguments.values)
    if resources.gpus and not values["device"]:
        values["device"] = devices.ANY_GPU
    if resources.nodes > 1 and not values["num_devices"]:
        values["num_devices"] = resources.nodes * (resources.gpus or 1)
    return replace(arguments, values=values)


def job_script(plan: Plan, resources: Resources) -> str:
    command = [*process.command("_link"), *plan.launch.as_flags()]
    if (nodes := resources.nodes or 1) > 1:
        config, n_devices = plan.record.config, nodes * (resources.gpus or 1)
        require(
            config.num_devices == n_devices, config, "num_devices", f"{n_devices} on these nodes"
        )
        command.append("--SRUN")
    if resources.gpus:
        _check_gpus(plan, resources.gpus, nodes)
    return Chain(plan.folder).script(resources, command, plan.record.flags())


def _check_gpus(plan: Plan, n_gpus: int, n_nodes: int) -> None:
    """Refuses now the devices that the job would refuse only after its wait in the queue."""
    config, numbers = plan.record.config, devices.gpu_numbers(plan.launch)
    n_own = config.num_devices // n_nodes
    if numbers == []:
        require(n_nodes == 1 or n_own == 1, plan.launch, "device", "left out with these --GPUS")
        return
    require(n_own <= n_gpus, config, "num_devices", f"at most --GPUS={n_gpus}")
    fits = numbers is None or (len(numbers) == n_own and max(numbers) < n_gpus)
    require(fits, plan.launch, "device", f"left out, or {n_own} numbers below --GPUS={n_gpus}")


if __name__ == "__main__":
    process.launch(main)
