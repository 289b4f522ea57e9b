"""Each test starts its own scheduler and workers, on loopback."""

import pickle
import platform
import socket
import sys
import threading
import time

import msgspec
import numpy as np
import pytest
from support.execution import build_detection_item, load_engine, save_detector, save_solid_image
from support.timings import omit_latency

import auditor
from auditor.core.errors import DataError, DeviceError, ModelError
from auditor.core.images import read_image
from auditor.demo_data import DETECTOR_PATH
from auditor.evaluation.inference import DetectionItem
from auditor.execution.dask_worker import execute_task
from auditor.execution.factory import open_executor
from auditor.execution.serialization import compute_code_digest

distributed = pytest.importorskip("distributed")


def start_local_cluster(worker_count):
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def iterate_scalars(value):
    value = msgspec.to_builtins(value)
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_scalars(child)
    else:
        yield value


def test_audit_on_cluster_matches_local_audit_after_worker_is_killed(demo_audit, scenes, tmp_path, monkeypatch):
    audit_finished = threading.Event()
    killed_worker_names = []

    def kill_first_busy_worker():
        while not audit_finished.is_set() and not killed_worker_names:
            if busy_names := [state.name for state in list(cluster.scheduler.workers.values()) if state.processing]:
                killed_worker_names.append(busy_names[0])
                cluster.workers[busy_names[0]].process.process._process.kill()
            time.sleep(0.01)

    with start_local_cluster(2) as cluster:
        monkeypatch.chdir(scenes.parent)  # differs from the workers' working directory
        monkeypatch.setattr(DetectionItem, "run", None)  # so that the client cannot run the items itself
        threading.Thread(target=kill_first_busy_worker, daemon=True).start()
        record = auditor.audit(
            DETECTOR_PATH, scenes.name, tmp_path, effort="quick", scheduler=cluster.scheduler_address
        )
        audit_finished.set()

    local_directory, local_record = demo_audit
    assert killed_worker_names
    assert omit_latency(record.metrics) == omit_latency(local_record.metrics)
    assert record.findings == local_record.findings
    # Dask limits each worker to one BLAS thread, which can change the last bits of a saliency map.
    scalars, expected_scalars = (
        list(iterate_scalars(tuple(section for section in sections if section.check != "latency")))
        for sections in (record.sections, local_record.sections)
    )
    for scalar, expected in zip(scalars, expected_scalars, strict=True):
        if str(expected).startswith("audit-pictures/"):  # a picture's name is a digest, which any bit changes
            difference = read_image(tmp_path / scalar).astype(int) - read_image(local_directory / expected)
            assert np.abs(difference).mean() < 0.5
        else:
            assert scalar == pytest.approx(expected, abs=1e-3)
    assert "Dask" in record.provenance.settings["workers"]


@pytest.mark.parametrize(
    ("fault", "expected_error_type", "expected_subject"),
    [
        ("changed model", ModelError, "model.onnx"),
        ("changed image", DataError, "image.png"),
        ("absent image", DataError, "image.png"),
        ("changed code", DeviceError, "scheduler"),
    ],
)
def test_execute_task_rejects_inputs_that_differ_from_client(tmp_path, fault, expected_error_type, expected_subject):
    model_path = save_detector(tmp_path / "model.onnx")
    image_path = save_solid_image(tmp_path / "image.png")
    pickled_model = pickle.dumps(load_engine(model_path).model)
    pickled_items = pickle.dumps([build_detection_item(image_path)])
    code_digest = compute_code_digest()
    match fault:
        case "changed model":
            save_detector(model_path, (8, 8, 40, 41))
        case "changed image":
            save_solid_image(image_path, 1)
        case "absent image":
            image_path.unlink()
        case "changed code":
            code_digest = "other"

    with pytest.raises(expected_error_type) as error_info:
        execute_task(code_digest, "cpu", pickled_model, pickled_items)

    assert expected_subject in error_info.value.subject
    assert platform.node() in error_info.value.subject


def test_audit_rejects_unreachable_or_empty_cluster(run_cli, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("auditor.execution.dask_executor._CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unresponsive_socket, start_local_cluster(0) as empty_cluster:
        unresponsive_socket.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}", empty_cluster.scheduler_address):
            result = run_cli("audit", DETECTOR_PATH, scenes, "--out", tmp_path, "--scheduler", address)

            assert result.returncode == 2
            assert f"--scheduler {address}" in result.stderr
            assert "`dask worker " in result.stderr


def test_open_executor_names_extra_if_dask_is_not_installed(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "auditor.execution.dask_executor", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)

    with pytest.raises(DeviceError, match="pip install distributed"), open_executor(tmp_path, "unused"):
        pass
