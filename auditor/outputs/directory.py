"""Saves a record with its images and HTML report, and renders a saved record."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from auditor.core.errors import DataError
from auditor.core.files import CONTENT_HASH_LENGTH, compute_content_hash
from auditor.core.limited_read import read_file
from auditor.outputs.exports import EXPORT_NAMES, JUNIT_FILE_NAME, is_junit_report
from auditor.outputs.output_set import FileContent, OutputSet
from auditor.outputs.redaction import redact_paths
from auditor.reports.records.record import Record
from auditor.reports.records.serialization import encode_record, read_record
from auditor.reports.renderers.html import render_page

MAX_IMAGE_MB = 16
PAGE_NAME = "report.html"
_IMAGE_DIRECTORY_SUFFIX = "-pictures"
_IMAGE_MAGIC_BYTES = (b"\xff\xd8\xff", b"\x89PNG")
_IMAGE_FIX = "Keep the record and its image directory together."


class OutputDirectory:
    """The directory that holds `report.html`, `<record_type>.json`, `<record_type>-pictures/` and other results.

    Args:
        path: The directory. It is created on the first write.
        record_type: The command's name, such as `audit`.
        model_paths: The models or results files. With `record_type`, they identify the results that may be replaced.
        inputs: The command's other arguments. Those that are paths are never replaced.
    """

    def __init__(
        self, path: Path, record_type: str, model_paths: Sequence[Path] = (), inputs: Iterable[object] = ()
    ) -> None:
        self.path = path
        self.image_directory_name = record_type + _IMAGE_DIRECTORY_SUFFIX
        self.record_path = path / f"{record_type}.json"
        self.outputs = OutputSet.for_directory(path, record_type, model_paths)
        self.outputs.add_inputs(inputs)
        self._model_paths = model_paths

    def reserve(self, *names: str) -> None:
        """Apply `OutputSet.reserve` to the record, its page, its image directory and `names`."""
        self.outputs.reserve(PAGE_NAME, self.record_path.name, f"{self.image_directory_name}/image", *names)

    def list_photo_names(self) -> list[str]:
        """Return the dataset images that any earlier run left in the directory."""
        paths = self.path.glob(f"*{_IMAGE_DIRECTORY_SUFFIX}/{'[0-9a-f]' * CONTENT_HASH_LENGTH}.jpg")
        return sorted(path.relative_to(self.path).as_posix() for path in paths)

    def withdraw_verdict(self) -> None:
        """Leave no earlier policy result that CI could take for this run's. Call it before anything can fail.

        The same model's result is deleted. Another model's stays, and only its JUnit XML is renamed, from which CI
        cannot tell the models apart. If a model path does not exist, it may be a typo, so all of it is renamed.
        """
        self.outputs.withdraw(
            lambda name, retained_name: (
                retained_name == self.record_path.name and name.startswith(self.image_directory_name)
            )
        )
        is_model_known = self._model_paths and all(path.exists() for path in self._model_paths)
        names = (JUNIT_FILE_NAME,) if is_model_known else (self.record_path.name, PAGE_NAME, *EXPORT_NAMES)
        self.outputs.set_aside(names, lambda path: is_junit_report(path, self.outputs.owner.command))

    def save(self, record: Record, images: Mapping[str, bytes], files: Mapping[str, FileContent]) -> None:
        """Replace the earlier result with the redacted record, its images, its page and `files`.

        Args:
            record: The command's results.
            images: The content of each image that `record` refers to, by path relative to the directory.
            files: The command's other files, likewise.
        """
        record = redact_paths(record)
        page = render_page(record, images.__getitem__)
        self.outputs.commit(
            {**images, self.record_path.name: encode_record(record), PAGE_NAME: page.encode(), **files},
            has_verdict=getattr(record, "policy", None) is not None,
        )


def render_saved_record(record_path: Path, *, include_images: bool = True) -> str:
    """Render the HTML report of a saved record.

    Args:
        record_path: A record's JSON file, with its image directory beside it.
        include_images: If False, panels show only boxes and saliency maps.
    """
    return render_page(
        read_record(record_path), functools.partial(read_saved_image, record_path), include_images=include_images
    )


def read_saved_image(record_path: Path, relative_path: str) -> bytes:
    """A record is untrusted input, so it must not be able to embed arbitrary files in a page."""
    record_directory = record_path.absolute().parent.resolve()
    path = (record_directory / relative_path.replace("\0", "")).resolve()
    if path.parent.parent != record_directory or not path.parent.name.endswith(_IMAGE_DIRECTORY_SUFFIX):
        raise DataError(record_path, f"it refers to an image outside its own directory ({relative_path!r})", _IMAGE_FIX)
    content = read_file(path, MAX_IMAGE_MB, _IMAGE_FIX)
    if not content.startswith(_IMAGE_MAGIC_BYTES) or path.stem != compute_content_hash(content):
        raise DataError(path, "expected the image that was saved with the record, got other content", _IMAGE_FIX)
    return content
