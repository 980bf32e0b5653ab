"""einet doctor [flags]

Checks in about a minute that einet works here. It lists versions and devices, says which recipe
suits them, tries the file system, and trains, saves and resumes a small run. Run it first on a new
cluster, in a job like the ones you will train in, and paste its output into a bug report.

Exit status: 0 if every check passed, 2 bad input, 1 anything else.
"""

from __future__ import annotations

import os
import platform
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from einet.config.config import Launch
from einet.config.settings import Settings, setting
from einet.core.errors import EinetError, ExitStatus, InputError
from einet.runtime import devices, nvidia
from einet.runtime.pause import in_background
from einet.storage import checkpoints, file_system, metrics
from einet.storage.files import user_path
from einet.storage.record import RUNS, package_versions
from einet.storage.run_folder import RunFolder
from run import flags, process

# The default task and network. Replay with priorities scatters, which a GPU may do in any order.
_RUN = ["--PRIORITIZED", "--TRAIN_STEP=32", "--TRAIN_EPISODE=160", "--TOTAL_RELOAD=2"]
_RUN += ["--TEST_EPISODE=1", "--TEST_PERIOD=5120", "--SAVE_PERIOD=1024"]
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "XLA_FLAGS",
    "TF_XLA_FLAGS",
    "SLURM_JOB_ID",
    "SLURM_JOB_GPUS",
    "LD_LIBRARY_PATH",
)
_CUDA_LIBRARIES = ("libcudart.so.12", "libcublas.so.12", "libcudnn.so.9", "libnccl.so.2")
_ON_CPU = "--PRESET=fast suits the CPU, and new runs take it"
_ON_GPU = (
    "--PRESET=gpu suits the GPU, and new runs on a batched task take it unless you size them; "
    "a simulator in Python needs cores rather than a GPU"
)


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    run_dir: str = setting(str, "Where runs will go; nothing is left there.", "Run", default=RUNS)


def main(argv: Sequence[str]) -> int:
    arguments = flags.parse(
        argv, __doc__, Options, Launch, without=("reload_ep", "catch_up", "max_minutes")
    )
    launch, place = arguments.get(Launch), user_path(arguments.get(Options).with_defaults().run_dir)
    devices.gpu_numbers(launch)
    home = next(x for x in (place.absolute(), *place.absolute().parents) if os.path.exists(x))
    if not (home.is_dir() and os.access(home, os.W_OK)):
        raise InputError(f"--RUN_DIR must be a folder that you can write to, not {place}.")

    _say("versions", ", ".join(map(" ".join, package_versions().items())))
    _say("machine", f"{platform.platform()}, {os.cpu_count()} cores")
    if variables := [f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ]:
        _say("variables", " ".join(variables))
    for gpu in nvidia.gpus():
        _say("nvidia-smi", f"{gpu.model}, {gpu.megabytes or '?'} MiB, driver {gpu.driver}")
    if other := _other_cuda():
        _say("warning", f"{other} is on LD_LIBRARY_PATH, so it replaces pip's CUDA library")
    _say("folder", str(home))
    with tempfile.TemporaryDirectory(prefix=".einet-doctor-", dir=home) as name:
        scratch = Path(name)
        unbroken = RunFolder(scratch / "unbroken")
        training = in_background(lambda: _train(unbroken, launch))  # while TensorFlow loads here
        n_gpus = _count_gpus()
        why = "" if n_gpus else f": {nvidia.why_unseen()}"
        _say("devices", f"TensorFlow sees {n_gpus} GPUs{why}")
        _say("recipe", _ON_GPU if n_gpus and devices.gpu_numbers(launch) != [] else _ON_CPU)
        passed = [
            _check("locks", lambda: file_system.check_locks(scratch)),
            _check("renames", lambda: file_system.check_renames(scratch)),
            _check("training", training.result)
            and _check("resuming", lambda: _resume(unbroken, scratch / "resumed", launch)),
        ]
    print("All checks passed." if all(passed) else "A check FAILED.")
    return ExitStatus.DONE if all(passed) else ExitStatus.FAILED


def _say(topic: str, text: str) -> None:
    print(f"{topic:<12}{text}", flush=True)


def _check(topic: str, check: Callable[[], str]) -> bool:
    try:
        _say(topic, f"ok: {check()}")
    except (EinetError, OSError) as problem:
        _say(topic, f"FAILED: {problem}")
        return False
    return True


def _other_cuda() -> Path | None:
    """Returns a CUDA library that the loader would prefer to the one that pip installed."""
    if not any(name.startswith("nvidia-") for name in package_versions()):
        return None
    folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    paths = (Path(folder, name) for folder in folders for name in _CUDA_LIBRARIES)
    return next((x for x in paths if os.path.exists(x) and "site-packages" not in x.parts), None)


def _count_gpus() -> int:
    """Counts the GPUs without taking one, since some clusters let only one process have it."""
    import tensorflow as tf

    return len(tf.config.list_physical_devices("GPU"))


def _train(folder: RunFolder, launch: Launch) -> str:
    output = _call_train(folder, *_RUN, *launch.as_flags())
    where = output.partition("Training on ")[2].partition(".\n")[0]
    rates = metrics.curve(metrics.read(folder.metrics_path), metrics.RATE)
    return f"{statistics.median(rates.values()):,.0f} steps a second on {where}"


def _resume(unbroken: RunFolder, path: Path, launch: Launch) -> str:
    """Takes a copy back to its first epoch, and lets a new process train the second again."""
    resumed = RunFolder(shutil.copytree(unbroken.path, path))
    shutil.rmtree(resumed.checkpoints.paths()[0])
    _call_train(resumed, *launch.as_flags())
    ours, theirs = _bits(resumed), _bits(unbroken)
    if different := [name for name in theirs if ours.get(name) != theirs[name]]:
        raise EinetError(
            f"{len(different)} of {len(theirs)} arrays differ from those of an unbroken run, such "
            f"as {different[0]}; runs resume here, but not bit for bit"
        )
    return f"all {len(theirs)} arrays equal those of an unbroken run, bit for bit"


def _bits(folder: RunFolder) -> dict[str, bytes]:
    newest = folder.resume_point()
    assert newest
    parts = (checkpoints.STATE, checkpoints.REPLAY)
    return {f"{x} {name}": y.tobytes() for x in parts for name, y in newest.arrays(x).items()}


def _call_train(folder: RunFolder, *arguments: str) -> str:
    command = [*process.command("train"), f"--RUN_DIR={folder}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        reason = done.stderr.strip().removeprefix("error: ")
        raise EinetError(reason or f"it ended with status {done.returncode}")
    return done.stdout


if __name__ == "__main__":
    process.launch(main)
