import itertools
from types import SimpleNamespace

import pytest
from support.synthetic_audits import REGIONS_XYXY, run_quick_audit, write_region_images, write_text
from support.toy_models import save_region_classifier

from auditor.checks import latency
from auditor.commands.sources import PredictionSource
from auditor.core.assumptions import Alternative, Aspect, Assumption, Source


@pytest.fixture
def audit_latency(tmp_path, monkeypatch):
    """Audit with a bound of 20 ms, and a clock on which the first 32 inferences take 10 ms and later ones 40 ms."""
    durations = itertools.chain([0, 0.01] * 32, itertools.cycle([0, 0.04]))
    monkeypatch.setattr(latency, "time", SimpleNamespace(perf_counter=itertools.accumulate(durations).__next__))
    write_region_images(tmp_path, [0, 1, 2] * 2)
    rows = "".join(f"{image_id}.png,{'abc'[image_id % 3]}\n" for image_id in range(6))

    def run_audit(aspect):
        assumption = Assumption(aspect, Source.DEFAULT, "", (Alternative("other", {"resize": "stretch"}),))
        monkeypatch.setattr(PredictionSource, "list_assumptions", lambda *_: [assumption])
        return run_quick_audit(
            tmp_path,
            save_region_classifier(tmp_path / "model.onnx", REGIONS_XYXY, gain=8),
            write_text(tmp_path / "labels.csv", f"image,label\n{rows}"),
            recipe="imagenet",
            names=list("abc"),
            checks="accuracy",
            policy=write_text(tmp_path / "policy.toml", "[max]\nlatency_ms = 20"),
        )

    return run_audit


@pytest.mark.parametrize(
    ("aspect", "expected_status"), [(Aspect.RESIZE, "passed"), (Aspect.INPUT_SIZE, "not assessed")]
)
def test_latency_bound_must_hold_for_each_open_input_size(audit_latency, aspect, expected_status):
    record = audit_latency(aspect)

    assert record.metrics["latency_ms"] == pytest.approx(10)
    assert [rule.status for rule in record.policy.rules] == [expected_status]
