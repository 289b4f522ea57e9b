"""The settings that a result depends on, and how each of them is known."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Aspect(StrEnum):
    """A setting that changes the measured metrics. Records show the values."""

    DECODER = "decoder"
    CLASS_ORDER = "class order"
    CHANNEL_ORDER = "channel order"
    NORMALIZATION = "normalization"
    INPUT_SIZE = "input size"
    RESIZE = "resize mode"
    INTERPOLATION = "interpolation"
    NMS = "NMS"
    THRESHOLD = "score threshold"


class Basis(StrEnum):
    """How a setting is known. Records show the values."""

    STATED = "stated"
    VERIFIED = "verified"
    ASSUMED = "assumed"


class Source(StrEnum):
    """Where a setting comes from. Records show the values."""

    USER = "user"
    METADATA = "metadata"
    """The model file's metadata, or its exporter's configuration file."""
    GRAPH = "graph"
    LABELS = "labels"
    FAMILY = "family convention"
    DEFAULT = "default"

    @property
    def basis(self) -> Basis:
        if self in (Source.USER, Source.METADATA):
            return Basis.STATED
        return Basis.VERIFIED if self in (Source.GRAPH, Source.LABELS) else Basis.ASSUMED


@dataclass(frozen=True)
class Alternative:
    """Another value of a setting that the deployment may use."""

    value: str
    """For display, such as "stretch"."""
    changes: Mapping[str, object]
    """New values of fields of the recipe's `input` or `output` table, by field name."""


@dataclass(frozen=True)
class Assumption:
    """One setting. It is *open* if it has alternatives, and a policy rule must then hold under each of them."""

    aspect: Aspect
    source: Source
    value: str
    """For display."""
    alternatives: tuple[Alternative, ...] = ()
