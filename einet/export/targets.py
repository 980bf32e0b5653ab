"""Writes a policy as a SavedModel or an ONNX file, which run without einet."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

import einet
from einet.errors import InputError, require_extra
from einet.export import onnx_file
from einet.problem.spec import Spec
from einet.problem.types import Action, Observation, complete
from einet.storage import files

_ABOUT = "einet.json"


def check_target(path: Path) -> None:
    """An export replaces only an earlier export."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"--OUT must lie in a folder that exists, not {path.parent}.")
    if path.suffix == ".onnx":
        require_extra("tf2onnx", "onnx")
        in_the_way = path.is_dir()
    else:
        in_the_way = path.exists() and not (path / "assets.extra" / _ABOUT).is_file()
    if in_the_way:
        raise InputError(f"{path} exists and is not an export of einet; give another --OUT.")


def write(
    decide: Callable[[Observation], Action], signature: Observation, spec: Spec, path: Path
) -> None:
    """ONNX if the name ends in `.onnx`, and otherwise a SavedModel folder."""
    check_target(path)
    write_as = onnx_file.write if path.suffix == ".onnx" else _write_saved_model
    sizes = {"n_picks": spec.n_picks, "n_commands": spec.n_commands}
    about = files.to_json({"einet": einet.__version__, **sizes})
    with tempfile.TemporaryDirectory(dir=path.absolute().parent, prefix=".export") as scratch:
        new = Path(scratch, "new")
        write_as(_function(decide, signature, spec), about, new)
        if path.is_dir():
            shutil.move(path, Path(scratch, "old"))
        os.replace(new, path)


def _write_saved_model(function: Any, about: bytes, path: Path) -> None:
    module = tf.Module()
    module.act = function
    tf.saved_model.save(module, str(path), signatures=module.act)
    (path / "assets.extra").mkdir()
    (path / "assets.extra" / _ABOUT).write_bytes(about)


def _function(decide: Callable[[Observation], Action], signature: Observation, spec: Spec) -> Any:
    """A task without context has no inputs for it."""
    unused = () if spec.n_context else ("context", "context_mask")
    names = [name for name in Observation._fields if name not in unused]

    def act(*parts: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = complete(Observation(**dict(zip(names, parts, strict=True))), spec)
        if spec.n_context:  # ONNX cannot multiply what is empty, so U = 0 gets a row of padding
            rows = [[0, 0], [0, tf.maximum(1 - tf.shape(observation.context)[1], 0)]]
            observation = observation._replace(
                context=tf.pad(observation.context, [*rows, [0, 0]]),
                context_mask=tf.pad(tf.cast(observation.context_mask, tf.float32), rows) > 0,
            )
        picks, commands = decide(observation)
        return {"picks": picks, "commands": commands}

    return tf.function(act, [getattr(signature, name) for name in names], autograph=False)
