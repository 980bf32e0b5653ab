"""A program whose trace is kept in a file, so that a later process need not trace it again."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.python.eager.context import context
from tensorflow.python.framework.ops import uid

from einet.core.tracing import explained_compiling
from einet.core.xla import Carry, Program
from einet.storage import files

_CONSTANT = -1  # in place of a variable's number
_ROUND_COUNT = 100_000  # far more than the tensors that restoring a checkpoint makes


class StoredProgram(Program[Carry]):
    """A program that returns a new value for its first argument. Only eager code can call it.

    TensorFlow names functions by a count of all that it has made, and XLA's cache knows programs by
    those names. So a trace is valid only at the count at which it began, and loading it moves the
    count to where tracing would have left it.

    Args:
        stem: The start of the file's path. It must change with all that the trace depends on.
        variables: All that the function may capture, in an order that is the same in every process.
    """

    def __init__(
        self,
        stem: Path,
        variables: Sequence[tf.Variable],
        function: Callable[..., Carry],
        *example: Any,
    ) -> None:
        self._handles = [variable.handle for variable in variables]
        self._path = stem.with_name(f"{stem.name}_{uid()}.npz")
        self._loaded: tuple[bytes, list[tf.Tensor]] | None = None  # its name, and what it captured
        super().__init__(function, *example)

    def __call__(self, *arguments: Any) -> Carry:
        if self._loaded is None:
            return super().__call__(*arguments)
        (name, captured), like = self._loaded, self._example[0]
        inputs = [*self._tensors(tf.nest.flatten(arguments)), *captured]
        with explained_compiling():
            outputs = context().call_function(name, inputs, len(tf.nest.flatten(like)))
        return tf.nest.pack_sequence_as(like, outputs)

    def _begin(self) -> None:
        try:
            stored = files.read_arrays(self._path)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):  # it is missing or damaged
            super()._begin()
            stored = self._as_arrays()
            with contextlib.suppress(OSError):  # Compiling warns of a cache that is not writable.
                files.write_atomically(self._path, stored)
        # A fresh trace is loaded too. It holds Python's stacks, so XLA's cache would tell it apart.
        self._load(stored)

    def _trace(self) -> Any:
        self._loaded = None  # This is also how a program recovers from a failed compilation.
        return super()._trace()

    def _as_arrays(self) -> dict[str, Any]:
        library = self.traced.graph.as_graph_def().library
        library.function.append(self.traced.function_def)
        numbers = {id(handle): number for number, handle in enumerate(self._handles)}
        captured = self.traced.captured_inputs
        sources = [numbers[id(x)] if x.dtype == tf.resource else _CONSTANT for x in captured]
        arrays = {f"constant {i}": x.numpy() for i, x in enumerate(captured) if sources[i] < 0}
        arrays["library"] = np.frombuffer(library.SerializeToString(), np.uint8)
        return {**arrays, "sources": sources, "count": uid()}

    def _load(self, stored: files.Arrays) -> None:
        while uid() <= stored["count"]:
            pass
        functions = FunctionDefLibrary.FromString(stored["library"].tobytes()).function
        for function in functions:
            while context().has_function(function.signature.name):
                context().remove_function(function.signature.name)
            context().add_function_def(function)
        captured = [
            tf.constant(stored[f"constant {i}"]) if source == _CONSTANT else self._handles[source]
            for i, source in enumerate(stored["sources"])
        ]
        self._loaded = functions[-1].signature.name.encode(), captured


def round_count_up() -> None:
    """Lets what is traced next have the same name in a new run and in a resumed one."""
    while uid() % _ROUND_COUNT:
        pass
