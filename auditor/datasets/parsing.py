"""Parsers for JSON, YAML and XML files of limited size, and for the scalar values in annotation files."""

import contextlib
import gc
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException, ElementTree

from auditor.core.errors import DataError
from auditor.core.images import IMAGE_SUFFIXES
from auditor.core.limited_read import read_text_file

MAX_JSON_MB = 1024
MAX_YAML_MB = 1
MAX_LIST_FILE_MB = 16
"""For a text file of class names or parts."""
YAML_SUFFIXES = (".yaml", ".yml")

_MAX_INDEX_DIGIT_COUNT = 18
"""Any such number fits in an int64."""
_STRING_OR_NON_FINITE_PATTERN = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_THOUSANDS_COMMA_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_ANNOTATION_TAG_PATTERN = re.compile(r"<(?:\w+:)?(annotations?)[\s>/]", re.IGNORECASE)
_SYNTAX_FIX = "Correct the file, or export it again."


def peek_text(path: Path, byte_count: int = 8192) -> str:
    """Return the start of a file, for format detection. An unreadable file is empty.

    Invalid UTF-8 and NUL are dropped, so that a label file in another encoding is detected, and reading it fails.
    """
    try:
        with path.open("rb") as file:
            return file.read(byte_count).decode("utf-8-sig", "ignore").replace("\0", "")
    except OSError:
        return ""


def peek_annotation_tag(path: Path) -> str | None:
    """Return "annotation" (Pascal VOC) or "annotations" (CVAT), whichever is the first such tag in an XML file."""
    match = _ANNOTATION_TAG_PATTERN.search(peek_text(path, 2048))
    return match[1].lower() if match else None


@contextlib.contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would repeatedly traverse millions of new rows that have no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_json[Value](path: Path, value_type: type[Value] | Any, description: str) -> Value:
    """Decode a JSON file. Numbers may be quoted, and Python's `NaN` and `Infinity` become None.

    Args:
        path: The file.
        value_type: The type that msgspec validates and constructs.
        description: The expected content, for error messages, such as "a class list".
    """
    text = read_text_file(path, MAX_JSON_MB)
    if "NaN" in text or "Infinity" in text:
        # The substitution is slow, and a compressed mask can spell `NaN` in a valid file.
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return cast(Value, msgspec.json.decode(text, type=value_type, strict=False))
        text = _STRING_OR_NON_FINITE_PATTERN.sub(lambda match: match[1] or "null", text)
    try:
        value: Value = msgspec.json.decode(text, type=value_type, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(path, f"the file is not {description}: {error}", _SYNTAX_FIX) from error
    except msgspec.DecodeError as error:
        offset_match = re.search(r"\(byte (\d+)\)", str(error))
        line_number = text.encode().count(b"\n", 0, int(offset_match[1]) if offset_match else None) + 1
        raise DataError(path, f"line {line_number} is not valid JSON: {error}", _SYNTAX_FIX) from error
    except RecursionError:
        raise DataError(path, "the JSON is nested too deeply", _SYNTAX_FIX) from None
    return value


def read_yaml(path: Path) -> Any:
    """Decode only lists, dicts and strings, so that no object is constructed and a class named `no` stays a string."""
    try:
        return yaml.load(read_text_file(path, MAX_YAML_MB), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(path, f"the file is not valid YAML: {' '.join(str(error).split())}", _SYNTAX_FIX) from error
    except RecursionError:
        raise DataError(path, "the YAML is nested too deeply", _SYNTAX_FIX) from None


def read_xml(path: Path) -> Element:
    """Return the root element, with every tag and attribute name in lowercase and without its namespace."""
    try:
        root = ElementTree.fromstring(read_text_file(path).lstrip())
    except ParseError as error:
        raise DataError(path, f"the file is not valid XML: {error}", _SYNTAX_FIX) from error
    except DefusedXmlException as error:
        raise DataError(path, "the XML declares entities, which are unsupported", "Remove its DOCTYPE.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
        element.attrib = {name.rpartition("}")[2].lower(): value for name, value in element.attrib.items()}
    return root


def parse_float(text: str | None, path: Path, location: str) -> float:
    """Parse a number with a decimal point or a decimal comma.

    Args:
        text: The value.
        path: The file that holds the value, for error messages.
        location: Its location in that file, such as "line 3".

    Raises:
        DataError: If `text` is missing, is not a number, or has a comma that could be a thousands separator.
    """
    if text and "," in text and _THOUSANDS_COMMA_PATTERN.fullmatch(text):
        cause = f"{location}: the comma in {text!r} could be a decimal separator or a thousands separator"
        raise DataError(path, cause, "Write numbers with a decimal point and no thousands separator.")
    try:
        return float((text or "").replace(",", ".").replace("−", "-"))
    except ValueError:
        cause = f"expected a number, got {text[:40]!r}" if text else "expected a number, but the value is missing"
        raise DataError(path, f"{location}: {cause}", "Write a number such as 0.5.") from None


def parse_bool(text: str | None) -> bool:
    """Return False for anything but a common spelling of true."""
    return (text or "").strip().lower() in {"1", "1.0", "1,0", "true", "yes", "y"}


def normalize_text(text: str) -> str:
    """Remove the differences in case, whitespace and Unicode form that keyboards and file systems introduce."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_index(text: str) -> bool:
    """Test whether `text` is an unsigned decimal integer that fits in an int64."""
    return text.isdecimal() and len(text) <= _MAX_INDEX_DIGIT_COUNT


def has_image_suffix(file_name: str) -> bool:
    return file_name[file_name.rfind(".") :].lower() in IMAGE_SUFFIXES
