"""Pastes a suspected cue from one image into another, beside control patches from the same source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from auditor.core.arrays import Bools, Floats, Pixels
from auditor.core.raster import dilate_mask, resize_image
from auditor.engine.query_engine import QueryEngine
from auditor.interventions.cue_site import CueCanvas, CueSite, crop_region
from auditor.interventions.mark_outline import MASK_MARGIN
from auditor.interventions.subject_probe import Region, SubjectItem, SubjectProbe

_ALIGNMENT_MARGIN = 0.04
_POSITION_MARGIN = 0.01
_DETAIL_SIGMA = 3
_IDENTITY_TOLERANCE = 12
_MIN_IDENTICAL_FRACTION = 0.8
_MIN_IDENTITY_PIXEL_COUNT = 16
_RANDOM_PASTE_COUNT = 3
_MAX_PASTED_OBJECT_COUNT = 6


class _Placement(NamedTuple):
    patch: Pixels
    corner_xy: tuple[int, int]
    similarity: float


class TransferResult(NamedTuple):
    with_cue: float
    """The log-odds with the source's patch in place of the target's own."""
    with_controls: tuple[float, ...]
    similarity: float
    """The correlation of the detail in the source's patch with that in the target's."""


@dataclass(frozen=True, eq=False)
class CueTransferItem(SubjectItem[TransferResult]):
    """Replaces the subject's own cue, at `site`, with that of `source`, and with each control."""

    site: CueSite
    source: CueSite
    control_patches: tuple[Pixels, ...] = ()

    @property
    def query_count(self) -> int:
        return 1 + len(self.control_patches)

    def run(self, engine: QueryEngine) -> TransferResult:
        canvas = CueCanvas(engine, self)
        edits, similarity = self.build_edits(canvas)
        with_cue, *with_controls = canvas.score_edits(edits).tolist()
        return TransferResult(with_cue, tuple(with_controls), similarity)

    def build_edits(self, canvas: CueCanvas) -> tuple[list[Pixels], float]:
        """Return the image with the cue of `source` and with each control, and the two cues' similarity."""
        site = self.site
        mask = None
        if site.is_outlined and self.source.is_outlined:
            size = site.patch.shape[1::-1]
            patch, corner_xy = resize_image(self.source.patch, size), site.region[:2]
            similarity = float(_correlate_detail(site.patch, patch)[0, 0])
            if self.source.mask is not None:
                mask = resize_image(self.source.mask.astype(np.float32), size) > 0.5
                similarity = max(similarity, _measure_identity(site, patch, mask))
        else:
            aligned = _align_patch(canvas, self.source.patch, site.region)
            placements = [aligned, *_copy_position(canvas, site, self.source)]
            patch, corner_xy, similarity = max(placements, key=lambda placement: placement.similarity)
        patches = [patch, *(resize_image(control, patch.shape[1::-1]) for control in self.control_patches)]
        base = canvas.erase_site(site)
        if mask is not None:
            patches = [np.where(mask[..., None], pasted, crop_region(base, site.region)) for pasted in patches]
        edits = [paste_patch(base, pasted, corner_xy) for pasted in patches]
        return (edits if site.is_on_subject else list(map(canvas.restore_subject, edits))), similarity


@dataclass(frozen=True, eq=False)
class CueInsertionItem(SubjectItem[tuple[float, ...]]):
    """In an image without the class, returns its top log-odds with the cue pasted, and with a control pasted."""

    patches: tuple[Pixels, ...]
    position_xy: tuple[float, float]
    """Where the cue was found, in fractions of its image."""
    seed: int

    @property
    def query_count(self) -> int:
        return len(self.patches)

    def run(self, engine: QueryEngine) -> tuple[float, ...]:
        probe = SubjectProbe(engine, self)
        return tuple(probe.score_edits([self.build_edit(probe, patch) for patch in self.patches]).tolist())

    def build_edit(self, probe: SubjectProbe, patch: Pixels) -> Pixels:
        """Paste `patch` where it was found, at a corner of each object, and at random."""
        image_size = np.array(probe.bounds[2:])
        rng = np.random.default_rng(self.image.derive_seed(self.seed))
        centers = [self.position_xy * image_size]
        if len(self.annotations):
            boxes_xyxy = probe.image.boxes_xyxy[:_MAX_PASTED_OBJECT_COUNT]
            centers += [*boxes_xyxy[:, [2, 1]], *(rng.random((_RANDOM_PASTE_COUNT, 2)) * image_size)]
        edit = probe.pixels
        for center_x, center_y in centers:
            edit = paste_patch(edit, patch, (int(center_x) - patch.shape[1] // 2, int(center_y) - patch.shape[0] // 2))
        return edit


def paste_patch(pixels: Pixels, patch: Pixels, corner_xy: tuple[int, int]) -> Pixels:
    """Return a copy of `pixels` with the part of `patch` that falls inside it."""
    x, y = corner_xy
    visible = patch[max(-y, 0) : max(len(pixels) - y, 0), max(-x, 0) : max(pixels.shape[1] - x, 0)]
    edited = pixels.copy()
    edited[max(y, 0) : max(y, 0) + len(visible), max(x, 0) : max(x, 0) + visible.shape[1]] = visible
    return edited


def _copy_position(canvas: CueCanvas, site: CueSite, source: CueSite) -> Iterator[_Placement]:
    """Yield what the source has at the same fractions of the image, if its surroundings include them."""
    left, top, right, bottom = np.rint(np.tile(canvas.bounds[2:], 2) * source.surroundings_xyxy).astype(int).tolist()
    region = canvas.pad_region(site.region, _POSITION_MARGIN * canvas.side)
    if left <= region[0] and top <= region[1] and region[2] <= right and region[3] <= bottom:
        surroundings = resize_image(source.surroundings, (right - left, bottom - top))
        patch = crop_region(surroundings, (region[0] - left, region[1] - top, region[2] - left, region[3] - top))
        correlation = _correlate_detail(crop_region(canvas.pixels, region), patch)[0, 0]
        yield _Placement(patch, region[:2], float(correlation))


def _align_patch(canvas: CueCanvas, patch: Pixels, region: Region) -> _Placement:
    """Position `patch` where it best matches the original image, near `region`."""
    margin = round(_ALIGNMENT_MARGIN * canvas.side)
    height, width = patch.shape[:2]
    left = (region[0] + region[2] - width) // 2 - margin
    top = (region[1] + region[3] - height) // 2 - margin
    border = margin + max(height, width)
    padded = np.pad(canvas.pixels, ((border,), (border,), (0,)), "edge")
    window = crop_region(
        padded, (left + border, top + border, left + border + width + 2 * margin, top + border + height + 2 * margin)
    )
    correlations = _correlate_detail(window, patch)
    # The patch must still cover the center of the region that it replaces.
    offsets = np.abs(np.arange(2 * margin + 1) - margin)
    correlations[(offsets > height // 2)[:, None] | (offsets > width // 2)] = -1
    y, x = np.unravel_index(correlations.argmax(), correlations.shape)
    return _Placement(patch, (left + int(x), top + int(y)), float(correlations[y, x]))


def _measure_identity(site: CueSite, patch: Pixels, mask: Bools) -> float:
    """Return the fraction of both marks' pixels that have one color, if it is nearly all, and otherwise 0.

    The edges of a flat mark correlate poorly, since it is lighter than one background and darker than another.
    """
    is_inside = ~dilate_mask(~(mask if site.mask is None else mask | site.mask), MASK_MARGIN + 1)
    is_identical = cv2.absdiff(site.patch, patch).max(axis=2)[is_inside] <= _IDENTITY_TOLERANCE
    fraction = float(is_identical.sum() / max(len(is_identical), _MIN_IDENTITY_PIXEL_COUNT))
    return fraction if fraction >= _MIN_IDENTICAL_FRACTION else 0.0


def _correlate_detail(window: Pixels, patch: Pixels) -> Floats:
    return np.asarray(
        cv2.matchTemplate(_extract_detail(window), _extract_detail(patch), cv2.TM_CCORR_NORMED), np.float32
    )


def _extract_detail(pixels: Pixels) -> Floats:
    values = pixels.astype(np.float32)
    return np.asarray(cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), _DETAIL_SIGMA))
