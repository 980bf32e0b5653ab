"""Chooses the devices of a process, which must be done before TensorFlow computes anything."""

from __future__ import annotations

import functools
import logging
import os
from typing import Any

from einet.config.config import Launch
from einet.core import lazy_tf as tf
from einet.core.errors import EinetError, InputError, log
from einet.runtime import nvidia
from einet.runtime.all_reduce import ReplicaGroup
from einet.runtime.cluster import Cluster
from einet.runtime.pause import signals_end_process

ANY_GPU = "gpu"  # the value of --DEVICE that asks for the first GPUs, and never the CPU
_SLURM_GPUS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS")  # a count, and two lists
_joined: list[ReplicaGroup] = []  # holds the cluster's group, once this process has joined it


def gpu_numbers(launch: Launch) -> list[int] | None:
    """Returns the numbers of the GPUs that --DEVICE names, or None if it leaves them open."""
    if not launch.device or launch.device.strip().lower() == ANY_GPU:
        return None
    names = launch.device.lower().replace("gpu:", "").replace(" ", "").split(",")
    if names == ["cpu"]:
        return []
    if not all(name.isdecimal() for name in names) or len(set(names)) < len(names):
        raise InputError(
            f"--DEVICE must be gpu, cpu, or GPUs' numbers as in 0,1, not {launch.device!r}."
        )
    return list(map(int, names))


def gpu_giver(launch: Launch) -> str | None:
    """Returns what gave this process a GPU, which is --DEVICE or Slurm, or None if neither did."""
    if launch.device:
        return None if gpu_numbers(launch) == [] else f"--DEVICE={launch.device}"
    count, *lists = (os.environ.get(name, "") for name in _SLURM_GPUS)
    return "Slurm" if count not in ("", "0") or any(lists) else None


def has_gpu() -> bool:
    """Whether TensorFlow, which has been set up, computes on a GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


def require_gpu_if_given(launch: Launch) -> None:
    if (giver := gpu_giver(launch)) and not tf.config.list_physical_devices("GPU"):
        raise InputError(
            f"{giver} gave this run a GPU, but TensorFlow sees 0 GPUs: {nvidia.why_unseen()}. "
            "--DEVICE=cpu trains without one."
        )


def warn_of_unseen_gpus(launch: Launch) -> None:
    """Warns if the machine has a GPU that TensorFlow does not see. The run then uses the CPU."""
    if launch.device or tf.config.list_physical_devices("GPU"):
        return
    if gpu_giver(launch) or ("CUDA_VISIBLE_DEVICES" not in os.environ and nvidia.gpus()):
        log.warning("There is a GPU, but TensorFlow does not see it: %s.", nvidia.why_unseen())


def claim(launch: Launch, n_devices: int, cluster: Cluster | None) -> None:
    """Shows TensorFlow only this process's share of the devices, and joins the other processes."""
    n_workers = len(cluster.addresses) if cluster else 1
    n_own, left_over = divmod(n_devices, n_workers)
    gpus = _chosen_gpus(launch, n_own, cluster)
    if left_over or (cluster and not gpus and n_own > 1):
        valid = f"{n_workers}, a CPU for each worker"
        if gpus:
            valid = f"a multiple of the {n_workers} workers"
        raise InputError(f"--NUM_DEVICES must be {valid}, not {n_devices}.")
    if tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        if launch.gpu_option:
            os.environ.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)  # it would override the limit
            limit = tf.config.LogicalDeviceConfiguration(launch.gpu_option * _gpu_megabytes())
            tf.config.set_logical_device_configuration(gpu, [limit])
        else:
            tf.config.experimental.set_memory_growth(gpu, True)
    if cluster:
        _join(cluster, len(gpus))
    elif not gpus:
        split_cpu(n_own)


def split_cpu(n_devices: int) -> None:
    """Splits the CPU into logical devices, unless there are GPUs or it is split already."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    n_made = len(tf.config.get_logical_device_configuration(cpu) or [cpu])
    if n_made >= n_devices or tf.config.get_visible_devices("GPU"):
        return
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * n_devices
        )
    except RuntimeError:
        raise InputError(
            f"TensorFlow has already started with one CPU device, so for num_devices={n_devices} "
            "call tf.config.set_logical_device_configuration before it computes anything."
        ) from None


@functools.cache
def replica_group(n_devices: int) -> ReplicaGroup:
    if _joined:
        return _joined[0]
    if gpus := tf.config.list_logical_devices("GPU"):
        if len(gpus) < n_devices:
            raise InputError(
                f"--NUM_DEVICES must be at most {len(gpus)}, the GPUs here, not {n_devices}."
            )
        return ReplicaGroup(tf.distribute.MirroredStrategy(gpus[:n_devices]))
    cpus = tf.config.list_logical_devices("CPU")[:n_devices]
    return ReplicaGroup(tf.distribute.MirroredStrategy(cpus, tf.distribute.ReductionToOneDevice()))


def spans_processes() -> bool:
    return bool(_joined)


def describe(n_devices: int) -> str:
    """Says in words where a run computes."""
    gpus = tf.config.get_visible_devices("GPU")[:n_devices]
    details = map(tf.config.experimental.get_device_details, gpus)
    names = [
        f"GPU {gpu.name.rpartition(':')[2]} ({each.get('device_name', 'unnamed')})"
        for gpu, each in zip(gpus, details, strict=True)
    ]
    where = ", ".join(names) or "the CPU"
    if _joined:
        return f"{where} and other workers, as {n_devices} replicas"
    return f"{where}, as {n_devices} replicas" if n_devices > 1 else where


def _chosen_gpus(launch: Launch, n_own: int, cluster: Cluster | None) -> list[Any]:
    present, numbers = tf.config.list_physical_devices("GPU"), gpu_numbers(launch)
    if numbers is None:
        first = 0
        # If there are too few GPUs for all workers on this host, each worker sees only its own.
        if cluster and len(present) >= n_own * len(cluster.neighbours):
            first = n_own * cluster.neighbours.index(cluster.worker)
        numbers = list(range(first, first + n_own)) if present else []
    if numbers and len(numbers) != n_own:
        raise InputError(
            f"--DEVICE must name {n_own} GPUs, one for each replica here, not {len(numbers)}."
        )
    if max(numbers, default=-1) >= len(present):
        raise InputError(
            f"This run needs GPU {max(numbers)}, but TensorFlow sees {len(present)} GPUs."
        )
    return [present[number] for number in numbers]


def _gpu_megabytes() -> int:
    """Returns the smallest GPU's memory, which TensorFlow needs for a limit but does not tell."""
    if sizes := [gpu.megabytes for gpu in nvidia.gpus() if gpu.megabytes]:
        return min(sizes)
    raise EinetError("--GPU_OPTION needs the GPU's memory, which nvidia-smi does not tell here.")


def _join(cluster: Cluster, n_gpus: int) -> None:
    """Joins the cluster, and waits until all of its workers have joined."""
    tf.get_logger().setLevel(logging.ERROR)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(cluster.addresses)}),
        task_type="worker",
        task_id=cluster.worker,
        num_accelerators={"GPU": n_gpus},
        rpc_layer="grpc",
    )
    log.info("Waiting for the workers at %s.", ", ".join(cluster.addresses))
    with signals_end_process():
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
        _joined.append(ReplicaGroup(strategy, cluster.worker))
