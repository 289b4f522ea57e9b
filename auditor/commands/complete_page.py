"""`onnx-audit report --images`: the report with an image for every entry of its explorer."""

import functools
from pathlib import Path

from msgspec import structs

from auditor.core.errors import DataError, format_parameter
from auditor.core.image_file import ImageFile
from auditor.core.images import IMAGE_SUFFIXES
from auditor.core.progress import logger
from auditor.datasets.directories import list_files_recursively
from auditor.datasets.image_lookup import FileNameIndex
from auditor.outputs.directory import read_saved_image
from auditor.presentation.explorer.building import add_all_tiles
from auditor.presentation.figures import FigureBuilder
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.record import Record
from auditor.reports.records.serialization import read_record
from auditor.reports.renderers.html import render_page


def render_complete_page(record_path: Path, image_directory: Path, directory_name: str) -> tuple[str, dict[str, bytes]]:
    """Return the page, and the image files that it links to, by path relative to the page.

    Args:
        record_path: An audit's record.
        image_directory: It is searched recursively.
        directory_name: The directory of the returned files.

    Raises:
        DataError: If the record has no explorer, or `image_directory` has none of its images.
    """
    record: Record = read_record(record_path)
    if record.explorer is None:
        raise DataError(record_path, "the record has no error explorer", "Pass the audit.json of a new audit.")
    index = EntryIndex(record.explorer)
    cited_indexes = index.find_images(name for finding in record.findings for name in finding.evidence.images)
    image_indexes = sorted({*index.image_indexes.tolist(), *cited_indexes})
    paths = _find_image_files(index, image_indexes, image_directory)
    if not paths:
        example_name = record.explorer.images.names[image_indexes[0]]
        cause = f"expected the audited images, such as {example_name!r}, and found none with the same name and content"
        raise DataError(image_directory, cause, f"Pass their directory in {format_parameter('images')}.")
    if len(paths) < len(image_indexes):
        logger.warning(f"Found {len(paths):,} of the {len(image_indexes):,} audited images with unchanged content.")
    figures = FigureBuilder(directory_name)
    record = structs.replace(record, explorer=add_all_tiles(record.explorer, paths, figures))
    page = render_page(record, functools.partial(read_saved_image, record_path), linked_paths=figures.files)
    return page, figures.files


def _find_image_files(index: EntryIndex, image_indexes: list[int], directory: Path) -> dict[int, Path]:
    """Match by name, and then by digest. An image without a digest needs a unique name."""
    if not directory.is_dir():
        raise DataError(directory, "expected a directory of images", "Check the path.")
    paths = [path for path in list_files_recursively(directory.absolute()) if path.suffix.lower() in IMAGE_SUFFIXES]
    name_index = FileNameIndex(path.as_posix() for path in paths)
    images = index.explorer.images
    path_by_image = {}
    for image_index in image_indexes:
        files = [ImageFile(paths[match]) for match in name_index.find_best_matches(images.names[image_index]).indexes]
        digest = images.digests[image_index]
        matches = [file for file in files if file.is_readable and file.sha256.startswith(digest)]
        if matches and (digest or len(matches) == 1):
            path_by_image[image_index] = matches[0].path
    return path_by_image
