"""Programs, loops and branches that are traced once and compile with XLA.

On a GPU a small operation costs about as much as launching its kernel, and a branch or a loop of
unknown length makes the host wait for the device. So `repeat`, `either` and `until` trace another
form there, which computes the same values with more arithmetic, fewer kernels and no waiting.

A body should make its own constant tensors. TensorFlow names those that it captures in a random
order, and the names are part of the compilation cache's key.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import tensorflow as tf

from einet.core.eager_mode import is_eager
from einet.core.nests import packer
from einet.core.tracing import explained_compiling, explained_tracing
from einet.core.user_calls import calling

if is_eager():
    tf.config.run_functions_eagerly(True)

Carry = TypeVar("Carry")
Output = TypeVar("Output")

_MOST_UNROLLED = 16  # iterations; more would take long to compile


def on_gpu() -> bool:
    """Whether this process compiles its programs for a GPU."""
    return bool(tf.config.get_visible_devices("GPU"))


class Program(Generic[Output]):
    """A function as one XLA program, traced at once for arguments like `example`.

    A function that `calls_python` stays a plain graph, and XLA compiles only the parts that it
    passes to `compiled`. In eager mode nothing is traced, and each call runs the function itself.
    """

    def __init__(
        self, function: Callable[..., Output], *example: Any, calls_python: bool = False
    ) -> None:
        self._calls_python = calls_python
        self._function = function
        self._example = example
        self._device = tf.zeros([]).device  # the caller's, on which it is to be compiled
        if not tf.config.functions_run_eagerly():
            self._begin()

    @functools.cached_property
    def traced(self) -> Any:
        """The concrete function. A program that was made in eager mode traces it on first use."""
        return self._trace()

    def __call__(self, *arguments: Any) -> Output:
        leaves = tf.nest.flatten(arguments)
        if tf.config.functions_run_eagerly():
            run = tf.autograph.experimental.do_not_convert(self._flat)  # as tf.map_fn would
            with calling("The uncompiled code"):
                outputs = run(*map(tf.convert_to_tensor, leaves, self._dtypes))
            return tf.nest.map_structure(tf.convert_to_tensor, outputs)
        with explained_compiling():
            if not tf.executing_eagerly():
                return self.traced(*leaves)
            return self._pack(iter(self._run(*self._tensors(leaves))))

    def given(self, *leading: Any) -> Callable[..., Output]:
        """Fixes the first arguments, for many quick calls that take and give NumPy arrays."""
        if tf.config.functions_run_eagerly():
            return lambda *rest: tf.nest.map_structure(lambda x: x.numpy(), self(*leading, *rest))
        fixed, run, pack = self._tensors(tf.nest.flatten(leading)), self._run, self._pack
        example = self._tensors(tf.nest.flatten(self._example))[len(fixed) :]
        is_read = [bool(x.consumers()) for x in self.traced.inputs[len(fixed) :]]

        def call(*rest: Any) -> Output:
            each = zip(tf.nest.flatten(rest), is_read, example, strict=False)
            tensors = [tf.constant(x) if read else unread for x, read, unread in each]
            return pack(tensor.numpy() for tensor in run(*fixed, *tensors))

        return call

    def blank_output(self) -> Output:
        eagerly = tf.config.functions_run_eagerly()
        outputs = self(*self._example) if eagerly else self.traced.structured_outputs
        return tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), outputs)

    def compile(self) -> None:
        """Runs the example, so that no later call has to compile. It may be tried again."""
        if tf.config.functions_run_eagerly():
            return
        try:
            with tf.device(self._device):
                self(*self._example)
        except tf.errors.OpError:
            self.traced = self._trace()  # TensorFlow remembers that the old trace failed
            raise

    def _begin(self) -> None:
        self.traced = self._trace()

    def _run(self, *tensors: tf.Tensor) -> Any:
        """The usual call checks each argument's type in Python, which takes longer than acting."""
        return self.traced.inference_fn.call_flat(*tensors, *self.traced.captured_inputs) or ()

    def _tensors(self, leaves: list[Any]) -> list[tf.Tensor]:
        each = zip(leaves, self._dtypes, strict=False)
        return [x if tf.is_tensor(x) else tf.constant(x, dtype) for x, dtype in each]

    @functools.cached_property
    def _dtypes(self) -> list[tf.DType]:
        return [tf.convert_to_tensor(x).dtype for x in tf.nest.flatten(self._example)]

    @functools.cached_property
    def _pack(self) -> Callable[[Any], Output]:
        return packer(self.traced.structured_outputs)

    def _flat(self, *leaves: tf.Tensor) -> Output:
        return self._function(*tf.nest.pack_sequence_as(self._example, leaves))

    def _trace(self) -> Any:
        def program(*leaves: tf.Tensor) -> Output:
            return self._flat(*leaves)

        function = tf.function(program, jit_compile=not self._calls_python, autograph=False)
        with explained_tracing():
            return function.get_concrete_function(*tf.nest.flatten(self._example))


class Writer(Generic[Carry]):
    """A program that returns a new value for its first argument, and also writes to variables.

    Compiling runs the example, which must not write, so the program has a switch that skips it all.
    """

    def __init__(self, function: Callable[..., Carry], *example: Any) -> None:
        def guarded(really: tf.Tensor, *arguments: Any) -> Carry:
            return tf.cond(really, lambda: function(*arguments), lambda: arguments[0])

        self.program = Program(guarded, tf.constant(False), *example)

    def __call__(self, *arguments: Any) -> Carry:
        return self.program(tf.constant(True), *arguments)


def compiled(function: Callable[[], Output]) -> Output:
    """Runs one part of a plain graph with XLA."""
    return tf.function(function, jit_compile=True, autograph=False)()


def repeat(
    body: Callable[[Carry, tf.Tensor], Carry],
    carry: Carry,
    length: int,
    differentiable: bool = False,
    unroll: bool = False,
) -> Carry:
    """Runs `carry = body(carry, i)` for i in range(length).

    With `unroll`, a short loop is written out on a GPU, so that XLA can fuse its iterations.
    """
    if _is_written_out(length, unroll):
        for i in range(length):
            carry = body(carry, tf.constant(i))
        return carry
    _, carry = tf.while_loop(
        lambda i, _: i < length,
        lambda i, carry: (i + 1, _keep_shapes(carry, body(carry, i))),
        (tf.constant(0), carry),
        maximum_iterations=length if differentiable else None,  # XLA sizes the tape by it
    )
    return carry


def scan(
    body: Callable[[Carry, tf.Tensor], tuple[Carry, Output]],
    carry: Carry,
    length: int,
    like: Output,
    differentiable: bool = False,
    unroll: bool = False,
) -> tuple[Carry, Output]:
    """Runs `carry, output = body(carry, i)` and stacks the outputs, which resemble `like`."""
    if length and _is_written_out(length, unroll):  # ONNX has no tensor array outside a loop
        outputs = []
        for i in range(length):
            carry, output = body(carry, tf.constant(i))
            outputs.append(output)
        return carry, tf.nest.map_structure(lambda *each: tf.stack(each), *outputs)

    def write(loop: tuple[Carry, list[Any]], i: tf.Tensor) -> tuple[Carry, list[Any]]:
        carry, output = body(loop[0], i)
        leaves = tf.nest.flatten(output)
        return carry, [array.write(i, leaf) for array, leaf in zip(loop[1], leaves, strict=True)]

    arrays = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in tf.nest.flatten(like)]
    carry, arrays = repeat(write, (carry, arrays), length, differentiable)
    return carry, tf.nest.pack_sequence_as(like, [array.stack() for array in arrays])


def either(
    condition: tf.Tensor, then: Callable[[], Output], otherwise: Callable[[], Output]
) -> Output:
    """Is like `tf.cond`, for branches that write to no variable. A GPU computes both of them."""
    if not on_gpu():
        return tf.cond(condition, then, otherwise)
    return tf.nest.map_structure(functools.partial(tf.where, condition), then(), otherwise())


def until(
    is_done: Callable[[Carry], tf.Tensor],
    body: Callable[[Carry], Carry],
    carry: Carry,
    most: int | None,
) -> Carry:
    """Runs `carry = body(carry)` until it is done, after which `body` must change nothing.

    If it is known that `most` iterations are enough, and they are few, a GPU runs all of them.
    """
    if most is not None and most <= _MOST_UNROLLED and on_gpu():
        return repeat(lambda carry, _: body(carry), carry, most, unroll=True)
    return tf.while_loop(lambda x: ~is_done(x), lambda x: (body(x),), (carry,))[0]


def size_of(x: tf.Tensor, axis: int) -> Any:
    """Returns the size of an axis: a number if it is known while tracing, or else a tensor."""
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def _is_written_out(length: int, unroll: bool) -> bool:
    return length <= 1 or (unroll and length <= _MOST_UNROLLED and on_gpu())


def _keep_shapes(before: Carry, after: Carry) -> Carry:
    """Restores static sizes that shape inference lost on the way through a loop's body."""
    for old, new in zip(tf.nest.flatten(before), tf.nest.flatten(after), strict=True):
        if isinstance(new, tf.Tensor):
            new.set_shape(old.shape)
    return after
