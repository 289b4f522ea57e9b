"""The inputs and environment of a run."""

from auditor.reports.records.blocks import RecordStruct


class ModelProvenance(RecordStruct, frozen=True):
    """A model file, a COCO results file or a Python function."""

    name: str
    sha256: str
    """Empty for a function."""
    size_bytes: int
    producer: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    recipe: str = ""
    """The complete recipe, as TOML."""
    recipe_basis: str = ""
    """Selection method: why that recipe was used."""
    vendor: str = ""
    """As the user gave it."""
    version: str = ""
    """As the user gave it."""
    license: str = ""
    """As the file's metadata states it."""
    author: str = ""
    """As the file's metadata states it."""
    export_date: str = ""
    """As the file's metadata states it."""


class DatasetProvenance(RecordStruct, frozen=True):
    """The dataset of a run."""

    name: str
    format: str
    images: int
    """Image count."""
    labels_sha256: str | None = None
    """Hash of the label files' concatenated hashes, or of the file itself if there is only one."""
    images_sha256: str | None = None
    """The same for the image files."""
    image_conversions: tuple[str, ...] = ()
    """What decoding assumed about images that are not 8-bit RGB."""


class Provenance(RecordStruct, frozen=True):
    """What is needed to reproduce a run."""

    models: tuple[ModelProvenance, ...]
    data: DatasetProvenance
    seed: int
    settings: dict[str, str | int | float | bool]
    device: str
    """The device that actually ran the model, and why it was selected."""
    versions: dict[str, str]
    created: str
    seconds: float
    """Elapsed time."""
    command: str = ""
    """Reproduces the run, in a directory that contains its input files."""
    report_id: str = ""
    """The identifier under which the user files the report."""
