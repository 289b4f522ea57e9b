"""Removal of absolute paths from the strings of a record."""

import json
import tomllib

import pytest

from auditor.outputs.redaction import redact_paths, redact_toml
from auditor.reports.records.provenance import ModelProvenance


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/kim/My Photos/a.jpg is broken", "…/a.jpg is broken"),
        ("cannot open 'C:\\Users\\kim\\a.jpg'", "cannot open '…/a.jpg'"),
        ("\\\\server\\share\\a.jpg", "…/a.jpg"),
    ],
)
def test_redaction_keeps_only_file_name_of_absolute_path(text, expected):
    assert redact_paths({"key": (text,)}) == {"key": (expected,)}


@pytest.mark.parametrize("text", ["/m/0k4j", "AP50/data/x", "images/a.jpg", "https://example.com/data/a", "1 / 2"])
def test_redaction_preserves_other_slashes(text):
    assert redact_paths({"key": (text,)}) == {"key": (text,)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("from /acme/secret/a.onnx", "from …/a.onnx"),
        ("/Acme Share/Kim's Photos/a.jpg", "…/a.jpg"),
        ("/nfs/Acme, Inc/data for acme/a.jpg", "…/a.jpg"),
        ("C:\\Program Files (x86)\\Acme Corp\\a.toml.", "…/a.toml."),
        ("D:/Users/kim/OneDrive - Acme/raw", "…/raw"),
        ("\\\\?\\C:\\secret\\a.jpg", "…/a.jpg"),
        ("\\\\nas-01\\c$\\My Share\\a.jpg and //nas/share/b.jpg", "…/a.jpg and …/b.jpg"),
        ("~/secret dir/a.jpg ~kim/b.jpg $HOME/x/c.jpg %USERPROFILE%\\x\\d.jpg", "…/a.jpg …/b.jpg …/c.jpg …/d.jpg"),
        ("file:///acme/x/a.jpg and host:/acme/x/b.jpg", "…/a.jpg and host:…/b.jpg"),
        ("/acme/x/a.csv gives AP50/car", "…/a.csv gives AP50/car"),
        ("/acme/x/val for cat/dog", "…/val for cat/dog"),
        ("/acme/x/val https://example.com/data/a", "…/val https://example.com/data/a"),
        ("s3://data/x/a.jpg, /m/0k4j, AP50/*, ~5/10, cat / dog / wolf", None),
    ],
)
def test_redact_toml_reduces_paths_in_comment_and_description(text, expected):
    document = f'# {text}\ndescription = {json.dumps(text)}\noutput = "/data/head/Conv#0"\n'

    redacted = redact_toml(document)

    assert redacted.startswith(f"# {expected or text}\n")
    assert tomllib.loads(redacted) == {"description": expected or text, "output": "/data/head/Conv#0"}


def test_redaction_applies_root_of_note_to_other_fields():
    model = ModelProvenance("m.onnx", "0", 1, recipe='description = "/acme/x/m.pt"', recipe_basis="Uses /acme/x/m.pt")

    assert "acme" not in repr(redact_paths(model))
