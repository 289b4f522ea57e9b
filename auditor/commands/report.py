"""`onnx-audit report`."""

import os
from pathlib import Path

from auditor.commands.complete_page import render_complete_page
from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.core.text import format_list
from auditor.outputs.directory import PAGE_NAME, render_saved_record
from auditor.outputs.exports import EXPORT_NAMES, get_export_format, render_export
from auditor.outputs.output_set import OutputSet
from auditor.reports.records.serialization import read_record
from auditor.reports.renderers.csv import collect_tables

_MAX_LISTED_TABLE_COUNT = 40


def report(
    record: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    table: str | None = None,
    photos: bool = True,
    images: str | os.PathLike[str] | None = None,
) -> Path:
    """Render or export a saved record, and return the path written. It needs neither the model nor the data.

    Args:
        record: A record's JSON file, with its image directory beside it.
        out: The file to write. Its extension selects the format: `.md` for the model card, `.xml` for the policy's
            JUnit XML, `.csv` for a table, and otherwise HTML.
        table: The id of the table for a `.csv` file. By default, the stem of `out`.
        photos: If False, the HTML shows only saliency maps and boxes.
        images: The directory of an audit's images. The HTML then shows every error with its image, from a directory
            that is written beside it.
    """
    record_path = Path(record)
    output_path = Path(out)
    outputs, output_name = _select_outputs(record_path, output_path)
    export_format = get_export_format(output_path)
    if table and export_format != ".csv":
        fix = f"Pass a path that ends in .csv in {format_parameter('out')}."
        raise ParameterError(format_parameter("table", table), "a table is written as CSV", fix)
    if images is not None and (export_format != ".html" or not photos):
        cause = "this adds images to an HTML report"
        raise ParameterError(format_parameter("images", images), cause, "Omit it, or write HTML with photos.")
    files: dict[str, bytes] = {}
    if images is not None:
        if outputs.owner.command != "report":
            cause = "a page with every image cannot replace the audit's own page"
            raise ParameterError(format_parameter("out", out), cause, "Choose another name, such as all-errors.html.")
        content, files = render_complete_page(record_path, Path(images), f"{output_path.stem}-images")
    elif export_format == ".html":
        content = render_saved_record(record_path, include_images=photos)
    else:
        content = _export_record(record_path, export_format, table or output_path.stem)
    has_verdict = getattr(read_record(record_path), "policy", None) is not None
    is_partial = outputs.owner.command != "report"
    outputs.commit({**files, output_name: content.encode()}, has_verdict=has_verdict, is_partial=is_partial)
    return output_path


def _select_outputs(record_path: Path, output_path: Path) -> tuple[OutputSet, str]:
    """Return the set that `output_path` belongs to, and its name in that set.

    A file that the record's own command writes remains that command's, so that either command can replace it.
    """
    directory = record_path.parent
    names = {os.path.realpath(directory / name): name for name in (PAGE_NAME, *EXPORT_NAMES)}
    name = names.get(os.path.realpath(output_path))
    if name and (entry := OutputSet.for_directory(directory, "report", []).find_entry(record_path.name)):
        return OutputSet(directory, entry.owner), name
    outputs = OutputSet.for_file(output_path, "report", [record_path])
    outputs.withdraw()
    outputs.reserve(output_path.name)
    return outputs, output_path.name


def _export_record(record_path: Path, export_format: str, table_id: str) -> str:
    record = read_record(record_path)
    content = render_export(record, export_format, table_id)
    if content is not None:
        return content
    if export_format == ".md":
        raise DataError(record_path, "only an audit has a model card", "Pass an audit.json.")
    if export_format == ".xml":
        cause = "it holds no policy result to write as JUnit XML"
        raise DataError(record_path, cause, f"Audit with {format_parameter('policy')}.")
    table_ids = format_list(collect_tables(record), _MAX_LISTED_TABLE_COUNT)
    raise ParameterError(
        record_path, f"it has no table {table_id!r}", f"{format_parameter('table')} takes {table_ids}."
    )
