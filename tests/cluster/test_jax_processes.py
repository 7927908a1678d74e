"""A data-parallel masked training step across two `jax.distributed` processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.cluster


def train(process_count, devices_per_process):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices_per_process)}
    program = [sys.executable, Path(__file__).with_name("data_parallel.py"), str(process_count)]
    running = [
        subprocess.Popen([*program, str(index), str(port)], env=environment, stdout=subprocess.PIPE)
        for index in range(process_count)
    ]
    try:
        outputs = [process.communicate(timeout=120)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * process_count
    return [json.loads(output.splitlines()[-1]) for output in outputs]


@pytest.fixture(scope="module")
def reports():
    return train(process_count=2, devices_per_process=2)


def test_two_processes_train_like_one(reports):
    (single_process,) = train(process_count=1, devices_per_process=1)
    assert (np.diff(single_process["losses"]) < 0).all()
    for report in reports:
        assert report["local_row_count"] == 4
        np.testing.assert_allclose(report["losses"], single_process["losses"], rtol=1e-5)
        np.testing.assert_allclose(report["output"], single_process["output"], atol=1e-5)


def test_a_bad_index_in_one_process_fails_the_call_in_both(reports):
    message = "gather: index out of range: 3 on axis 1 of size 3"
    for report in reports:
        assert report["eager_error"] == f"IndexError: {message}"
        assert message in report["compiled_error"]
