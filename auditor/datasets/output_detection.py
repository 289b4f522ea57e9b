"""Detects onnx-audit's own output files, which users may write into the dataset's directory."""

import re
from collections.abc import Sequence
from pathlib import Path

from auditor.core.files import MANIFEST_SUFFIX
from auditor.core.hashing import compute_file_sha256
from auditor.datasets.parsing import peek_text

# These formats have no field for a signature, so their first characters identify them.
PREDICTIONS_PREFIXES = ('[\n\t{"image_id":', "[\n\t\n]\n")
PREDICTIONS_CSV_HEADER = "file_name,class_index,class_name,probability,image_id"
IGNORE_REGIONS_PREFIXES = ('[\n\t{"rule":"part-aware",', '[\n\t{"rule":"pseudo-label",', "[\n\t\n]\n")
AUGMENTED_IMAGES_HEADER = "image,label,copy_of\r\n"

_MAX_MANIFEST_BYTE_COUNT = 2**16
_SIGNATURE_PATTERN = re.compile(
    r'"onnx_audit_format"\r\n|("generator": "|<!-- )Written by onnx-audit\.|Suggestions to review, not'
)
_REPORT_IMAGE_DIRECTORY_PATTERN = re.compile(r"(audit|compare|explain|labels|remedy)-pictures")


def exclude_output_files(file_paths: Sequence[Path]) -> list[Path]:
    """Drop our own output, so that predictions are not read as annotations, or a report's images as a class."""
    output_paths: set[Path] = set()
    output_directories = {
        path.parent for path in file_paths if _REPORT_IMAGE_DIRECTORY_PATTERN.fullmatch(path.parent.name)
    }
    for path in file_paths:
        if path.suffix.lower() not in (".json", ".csv") and path.name != "junit.xml":
            continue
        prefix = peek_text(path, 1024)
        if (
            prefix.startswith((*PREDICTIONS_PREFIXES, *IGNORE_REGIONS_PREFIXES))
            or _SIGNATURE_PATTERN.search(prefix)
            or (prefix.startswith(PREDICTIONS_CSV_HEADER) and _is_unmodified(path))
        ):
            output_paths.add(path)
        elif prefix.startswith(AUGMENTED_IMAGES_HEADER):
            output_directories.add(path.parent)
    remaining_paths = [path for path in file_paths if path not in output_paths]
    # The user may specify the directory of augmented images itself as the dataset.
    return [path for path in remaining_paths if path.parent not in output_directories] or remaining_paths


def _is_unmodified(path: Path) -> bool:
    """Test whether the file's manifest contains its SHA-256. Users correct predictions in order to obtain labels."""
    manifest_path = path.with_name(f".{path.name}{MANIFEST_SUFFIX}")
    return manifest_path.is_file() and compute_file_sha256(path) in peek_text(manifest_path, _MAX_MANIFEST_BYTE_COUNT)
