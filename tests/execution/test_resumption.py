"""Audits that reuse the cache of an earlier or concurrent run."""

import json
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.execution import count_cached_results

import auditor
from auditor.adapters.runtime.runner import Runner
from auditor.demo_data import DETECTOR_PATH
from auditor.execution.cache import CACHE_FILE_NAME
from auditor.outputs.directory import render_saved_record


@pytest.fixture
def reference_directory(demo_audit):
    return demo_audit[0]


def read_record_without_times(output_directory):
    record = json.loads((output_directory / "audit.json").read_text("utf-8"))
    del record["provenance"]["created"], record["provenance"]["seconds"]
    del record["metrics"]["latency_ms"], record["intervals"]["latency_ms"]
    record["sections"] = [section for section in record["sections"] if section["check"] != "latency"]
    return record


def test_audit_reuses_cache_after_dataset_moves(reference_directory, scenes, tmp_path, monkeypatch):
    inference_calls = []
    run_inference = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *arguments: inference_calls.append(1) or run_inference(*arguments))
    shutil.copy(reference_directory / CACHE_FILE_NAME, tmp_path)
    moved_annotation_path = shutil.copytree(scenes.parent, tmp_path / "moved") / scenes.name

    auditor.audit(DETECTOR_PATH, moved_annotation_path, tmp_path, effort="quick", progress=False)

    assert read_record_without_times(tmp_path) == read_record_without_times(reference_directory)
    assert len(inference_calls) < 40 + 32  # recipe matching, the time forecast and latency, but not one for each image


def test_cache_file_contains_no_path_or_image(reference_directory, scenes):
    content = (reference_directory / CACHE_FILE_NAME).read_bytes()

    assert str(scenes.parent).encode() not in content
    assert DETECTOR_PATH.name.encode() not in content
    assert b"|u1" not in content  # the dtype of an image array
    assert b"<f4" in content


@pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
def test_audit_resumes_after_sigint_and_sigkill(reference_directory, scenes, tmp_path):
    command = [sys.executable, "-m", "auditor", "audit", DETECTOR_PATH, scenes, "--out", tmp_path, "--effort", "quick"]
    cache_path = tmp_path / CACHE_FILE_NAME
    for stop_signal, expected_status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        initial_size = cache_path.stat().st_size if cache_path.exists() else 50_000
        with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            while process.poll() is None and not (cache_path.exists() and cache_path.stat().st_size > initial_size):
                time.sleep(0.01)
            process.send_signal(stop_signal)
            assert process.wait(20) == expected_status
    assert count_cached_results(tmp_path) > 0

    auditor.audit(DETECTOR_PATH, scenes, tmp_path, effort="quick", progress=False)

    assert read_record_without_times(tmp_path) == read_record_without_times(reference_directory)


def test_concurrent_audits_leave_consistent_outputs(reference_directory, scenes, tmp_path):
    def run_audit(seed):
        return auditor.audit(DETECTOR_PATH, scenes, tmp_path, effort="quick", checks="explanations", seed=seed)

    shutil.copy(reference_directory / CACHE_FILE_NAME, tmp_path)

    with ThreadPoolExecutor(2) as pool:
        records = list(pool.map(run_audit, (1, 2)))

    assert [record.provenance.seed for record in records] == [1, 2]
    assert render_saved_record(tmp_path / "audit.json") == (tmp_path / "report.html").read_text("utf-8")
    assert count_cached_results(tmp_path) == count_cached_results(reference_directory) + 4
