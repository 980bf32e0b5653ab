"""Compiles programs with XLA, through a cache on disk."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shlex
import threading
from collections.abc import Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from einet.core import lazy_tf as tf
from einet.core.errors import EinetError, log
from einet.runtime import cache

if TYPE_CHECKING:
    from einet.core.xla import Program

_CACHE_FLAG = "--tf_xla_persistent_cache_directory="
_OWN_CACHE_FLAG = re.compile(rf' ?{_CACHE_FLAG}"[^"]*/xla_[0-9a-f]{{8}}"')
# What TensorFlow says of a cache entry that is short, empty or garbled.
_DAMAGED_ENTRY = re.compile("Read less bytes than requested|as binary proto|serialized", re.I)
_COMPILING = threading.Lock()  # compiling needs much memory, so programs take turns
# XLA's older code generator takes half the time and a third of the memory of the newer ones.
CPU_COMPILER_FLAGS = (
    "--xla_backend_optimization_level=2 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters,xla_cpu_disable_tiled_emitter "
    "--xla_cpu_prefer_vector_width=512"  # where the processor has such vectors
)
# A run resumes bit for bit only if every compilation picks the same kernels, which rules out
# timing them, and if no scatter adds or writes in whatever order its threads arrive.
GPU_COMPILER_FLAGS = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"


def use_cache(gpu_numbers: list[int] | None) -> None:
    """Turns the cache on for the GPUs that --DEVICE names. Call it before importing TensorFlow."""
    compiler_flags = os.environ.get("XLA_FLAGS", CPU_COMPILER_FLAGS)
    if cache_folder() is None and (folder := cache.open_folder(compiler_flags, gpu_numbers)):
        flags = os.environ.get("TF_XLA_FLAGS", "")
        os.environ["TF_XLA_FLAGS"] = f'{flags} {_CACHE_FLAG}"{folder}"'


def set_compiler_flags(on_gpu: bool) -> None:
    """Chooses XLA's flags. Call it before TensorFlow computes anything."""
    if on_gpu:
        # Clusters often set XLA_FLAGS to find CUDA. The user's flags come last, so they win.
        os.environ["XLA_FLAGS"] = f"{GPU_COMPILER_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
        # TF32 rounds to 10 bits, so the Q-values would differ from those of a CPU or an export.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    else:
        os.environ.setdefault("XLA_FLAGS", CPU_COMPILER_FLAGS)


def forget_inherited_flags(environment: MutableMapping[str, str]) -> None:
    """Takes out the flags that einet chose for one node's hardware, and leaves the user's."""
    compiler = environment.get("XLA_FLAGS", "").removeprefix(f"{GPU_COMPILER_FLAGS} ")
    left = {
        "XLA_FLAGS": "" if compiler == CPU_COMPILER_FLAGS else compiler,
        "TF_XLA_FLAGS": _OWN_CACHE_FLAG.sub("", environment.get("TF_XLA_FLAGS", "")),
    }
    for name, flags in left.items():
        if flags:
            environment[name] = flags
        elif environment.get(name):
            del environment[name]


def compile(programs: Iterable[Program[Any]]) -> None:
    """Compiles, or loads from the cache, even if the cache is damaged or cannot be written."""
    for program in programs:
        with _COMPILING, explained_exhaustion():
            try:
                _compile_mending_cache(program)
            except tf.errors.OpError as error:
                if not cache.is_named_in(error.message):
                    raise
                with cache.bypassed(error.message):
                    program.compile()
            if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
                trim(0)  # glibc would keep what the compiler has freed, most of a gigabyte


@contextlib.contextmanager
def explained_exhaustion() -> Iterator[None]:
    try:
        yield
    except (MemoryError, tf.errors.ResourceExhaustedError) as error:
        raise EinetError(f"Out of memory: {' '.join(str(error).split())[:200]}") from None


def _compile_mending_cache(program: Program[Any]) -> None:
    """Compiles a program. If its cache entry is damaged, it clears the cache and tries again."""
    try:
        program.compile()
    except tf.errors.OpError as error:
        folder = cache_folder()
        if not (folder and any(folder.glob("*.pb")) and _DAMAGED_ENTRY.search(error.message)):
            raise
        where = folder.resolve()
        log.warning("An entry is damaged; clearing the cache in %s and compiling again.", where)
        for entry in folder.glob("*.pb"):
            entry.unlink(missing_ok=True)
        program.compile()


def cache_folder() -> Path | None:
    """Returns the folder in which this process keeps compiled programs, if it keeps any."""
    for flag in shlex.split(os.environ.get("TF_XLA_FLAGS", "")):
        if flag.startswith(_CACHE_FLAG):
            return Path(flag.removeprefix(_CACHE_FLAG))
    return None
