"""The device changes neither the budgets nor the results of an audit."""

import pytest
from support.timings import omit_latency

import auditor
from auditor.demo_data import DETECTOR_PATH
from auditor.engine.query_engine import QueryEngine


def test_cuda_audit_equals_cpu_audit(simulated_gpus, scenes, tmp_path, monkeypatch):
    query_counts = {"cpu": [], "cuda": []}
    record_queries = QueryEngine.record_queries

    def record_by_device(engine, query_count):
        query_counts[engine.model.runner.device.device_type].append(query_count)
        record_queries(engine, query_count)

    monkeypatch.setattr(QueryEngine, "record_queries", record_by_device)

    cpu_record, cuda_record = (
        auditor.audit(DETECTOR_PATH, scenes, tmp_path / device, recipe="yolov8", device=device, progress=False)
        for device in query_counts
    )

    assert sum(query_counts["cuda"]) == sum(query_counts["cpu"]) > 5000
    assert [finding.title for finding in cuda_record.findings] == [finding.title for finding in cpu_record.findings]
    assert omit_latency(cuda_record.metrics) == pytest.approx(omit_latency(cpu_record.metrics), abs=1e-3)
