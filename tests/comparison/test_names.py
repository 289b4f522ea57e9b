from pathlib import Path

import pytest

from auditor.comparison.names import qualify_file_names, remove_suffixes


@pytest.mark.parametrize(
    ("paths", "expected_names"),
    [
        (["/x/a.onnx", "/y/b.onnx"], ["a", "b"]),
        (["/x/a.onnx", "/x/a.onnx"], ["a", "a"]),
        (["/x/a.onnx", "/x/a.json"], ["a.onnx", "a.json"]),
        (["/secret/v1/weights/a.onnx", "/secret/v2/weights/a.onnx", "/secret/b.onnx"], ["v1/a", "v2/a", "b"]),
        (["/x/v1/a.onnx", "/x/v2/a.onnx", "/y/v1/a.onnx"], ["x/v1/a", "v2/a", "y/v1/a"]),
        (["/a.onnx", "/x/a.onnx"], ["a", "x/a"]),
    ],
)
def test_names_show_only_distinguishing_directories(paths, expected_names):
    assert remove_suffixes(qualify_file_names(list(map(Path, paths)))) == expected_names
