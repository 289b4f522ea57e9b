import onnx
import pytest

import auditor
from auditor.commands.filing import Filing
from auditor.core.errors import ParameterError
from auditor.demo_data import DETECTOR_PATH
from auditor.reports.records.serialization import read_record


def test_audit_records_filing_options_and_file_metadata(scenes, tmp_path, run_cli):
    proto = onnx.load(DETECTOR_PATH)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    onnx.helper.set_model_props(proto, metadata | {"License": "AGPL-3.0 <i>", "date": "2025-03-04T10:11:12"})
    onnx.save(proto, model_path := tmp_path / "model.onnx")
    recipe_path = tmp_path / "recipe.toml"
    auditor.inspect(DETECTOR_PATH, scenes, save_recipe=recipe_path, progress=False)
    filing = ["--vendor", "<b>Vendor</b> & Co", "--model-version", "2.1", "--report-id", "QA-17"]

    result = run_cli(
        "audit", model_path, scenes, "--out", tmp_path / "out", "--checks", "data", "--recipe", recipe_path, *filing
    )

    assert result.returncode == 0, result.stderr
    provenance = read_record(tmp_path / "out/audit.json").provenance
    (model,) = provenance.models
    assert (model.vendor, model.version, provenance.report_id) == ("<b>Vendor</b> & Co", "2.1", "QA-17")
    assert (model.license, model.export_date) == ("AGPL-3.0 <i>", "2025-03-04T10:11:12")
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;Vendor&lt;/b&gt; &amp; Co" in page
    assert "AGPL-3.0 &lt;i&gt;" in page


@pytest.mark.parametrize(
    ("vendor", "expected"), [((), ("", "")), (" a ", ("a", "a")), (["a"], ("a", "a")), (["a", "b"], ("a", "b"))]
)
def test_filing_gives_each_model_a_vendor(vendor, expected):
    assert Filing.from_arguments(2, vendor, "", "").vendors == expected


def test_filing_rejects_other_value_count():
    with pytest.raises(ParameterError):
        Filing.from_arguments(3, "", ["1", "2"], "")
