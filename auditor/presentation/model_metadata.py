"""What a model file's metadata claims about its origin."""

from collections.abc import Mapping

_MAX_VALUE_LENGTH = 300
# ONNX reserves `model_license` and `model_author`. Ultralytics writes `license`, `author` and `date`.
LICENSE_KEYS = ("model_license", "license", "licence")
AUTHOR_KEYS = ("model_author", "author")
DATE_KEYS = ("date", "export_date", "creation_date", "created", "customvision.metadata.exporteddate")


def find_metadata_value(metadata: Mapping[str, str], keys: tuple[str, ...]) -> str:
    """Return the value of the first of `keys` that has one, in any letter case. A long value is truncated."""
    values = {key.casefold(): " ".join(value.split()) for key, value in metadata.items()}
    value = next(filter(None, map(values.get, keys)), "")
    return value if len(value) <= _MAX_VALUE_LENGTH else f"{value[:_MAX_VALUE_LENGTH]}…"


def describe_exporter(producer: str, metadata: Mapping[str, str], opset: int) -> str:
    """Name the library that wrote the graph. In an Ultralytics export, `version` is the version of that package."""
    description = f"{producer or 'an unnamed exporter'}, opset {opset}"
    if metadata.get("author") == "Ultralytics" and (version := find_metadata_value(metadata, ("version",))):
        return f"Ultralytics {version}, through {description}"
    return description
