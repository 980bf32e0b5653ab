"""Reads a run folder as TensorBoard does."""

import subprocess
from collections import defaultdict

import grpc
import numpy as np
import tensorboard_data_server
from tensorboard import context
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.data import grpc_provider

from einet.storage import metrics
from einet.storage.run_folder import RunFolder
from tests.helpers import wait_until


def in_csv(run_dir):
    curves = defaultdict(list)
    for step, tag, value in metrics.read(RunFolder(run_dir).metrics_path):
        curves[tag].append((step, value))
    return curves


def in_python_loader(run_dir):
    loader = EventAccumulator(str(run_dir)).Reload()
    return {
        tag: [(e.step, e.value) for e in loader.Scalars(tag)] for tag in loader.Tags()["scalars"]
    }


def in_fast_server(run_dir, scratch, n_points):
    """Starts TensorBoard's Rust server on loopback, and waits until it has loaded the run."""
    port_file = scratch / "port"
    port_file.unlink(missing_ok=True)
    options = [f"--logdir={run_dir}", "--host=127.0.0.1", "--port=0", f"--port-file={port_file}"]
    command = [tensorboard_data_server.server_binary(), *options, "--die-after-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        wait_until(lambda: port_file.exists() and port_file.read_text().endswith("\n"))
        address = f"127.0.0.1:{int(port_file.read_text())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))

            def loaded():
                runs = provider.read_scalars(
                    context.RequestContext(),
                    experiment_id="",
                    plugin_name="scalars",
                    downsample=9999,
                )
                tags = runs.get(".", {})
                curves = {tag: [(p.step, p.value) for p in points] for tag, points in tags.items()}
                return sum(map(len, curves.values())) >= n_points and curves

            return wait_until(loaded, seconds=30)


def assert_boards_show_the_history(run_dir, scratch):
    expected = in_csv(run_dir)
    assert all(np.all(np.diff([step for step, _ in curve]) > 0) for curve in expected.values())
    n_points = sum(map(len, expected.values()))
    for shown in (in_python_loader(run_dir), in_fast_server(run_dir, scratch, n_points)):
        assert shown.keys() == expected.keys()
        for tag, curve in expected.items():
            np.testing.assert_allclose(shown[tag], curve, rtol=1e-6)
