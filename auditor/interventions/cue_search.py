"""Finds the small region of an image, on or off the subject, whose loss makes the subject's score collapse.

The loss of ordinary evidence lowers a score gradually, so its effect shrinks with the erased area. A cue's does not.
"""

import heapq
import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from auditor.core.arrays import Pixels
from auditor.core.geometry import compute_ioa
from auditor.engine.query_engine import QueryEngine
from auditor.interventions.cue_site import CueCanvas, CueSite, crop_region
from auditor.interventions.mark_outline import MarkHint, MarkOutline, outline_mark
from auditor.interventions.subject_probe import Region, SubjectItem, compute_region_area, copy_regions

MIN_CUE_EFFECT = 0.9
"""In log-odds. A score of 0.5 that falls to 0.29 has lost this much."""
SEARCH_QUERY_COUNT = 15
"""The typical cost of a search."""

_ERASURE_QUERY_COUNT = 3
_MAX_BISECTION_COUNT = 18
_MIN_CELL_SIDE = 0.03
_MAX_CELL_AREA = 0.02
_MAX_CUE_AREA = 0.05
_CELL_MARGIN = 0.035
_WINDOW_SIDE = 0.4
_SURROUNDINGS_MARGIN = 0.25
_LARGE_HINT_MARGIN = 0.09
_MAX_COMPLETE_SUBJECT_FRACTION = 0.9
_MIN_CUE_SIDE = 0.015
_MAX_SUBJECT_FRACTION = 0.35
"""The largest part of its subject's box that a cue may cover."""
_MAX_OUTLINED_SUBJECT_FRACTION = 0.5
_RETAINED_EFFECT = 0.75
_SHRINK_ROUND_COUNT = 3
_CONTROL_COUNT = 4
_CONTROL_DRAW_COUNT = 40


class CueSearchResult(NamedTuple):
    site: CueSite | None
    is_complete: bool
    """False if the subject fills the image, so that there is no background to search."""
    query_count: int
    hint_index: int | None
    """That of the hint which led to `site`."""


class _Base(NamedTuple):
    erased_regions: tuple[Region, ...] = ()
    spared_regions: tuple[Region, ...] = ()


class _Cell(NamedTuple):
    """Erasing `region` after `erased_regions` takes the log-odds from `before` to `after`."""

    region: Region
    erased_regions: tuple[Region, ...]
    before: float
    after: float

    @property
    def effect(self) -> float:
        return self.before - self.after


@dataclass(frozen=True, eq=False)
class CueSearchItem(SubjectItem[CueSearchResult]):
    seed: int
    hints: tuple[MarkHint, ...] = ()
    """The marks to try first, in order."""

    @property
    def query_count(self) -> int:
        return SEARCH_QUERY_COUNT

    def run(self, engine: QueryEngine) -> CueSearchResult:
        canvas = CueCanvas(engine, self)
        search = _Search(canvas, np.random.default_rng(self.image.derive_seed(self.seed)))
        site, hint_index = self._find_site(canvas, search)
        return CueSearchResult(site, search.is_complete, canvas.query_count, hint_index)

    def _find_site(self, canvas: CueCanvas, search: _Search) -> tuple[CueSite | None, int | None]:
        """Return the site, and the index of the hint that led to it."""
        for hint_index, hint in enumerate(self.hints):
            outline = outline_mark(canvas, hint)
            site = search.try_outline(outline) if outline else None
            if site is None and hint.circle:
                site = search.try_circle(*hint.circle)
            if site:
                return site, hint_index
        return search.search_background() if canvas.subject_regions else search.search_image(), None


@dataclass(frozen=True, eq=False)
class MarkErasureItem(CueSearchItem):
    """Erases the first hinted mark that can be outlined, and returns its site however small the effect is."""

    @property
    def query_count(self) -> int:
        return _ERASURE_QUERY_COUNT

    def _find_site(self, canvas: CueCanvas, search: _Search) -> tuple[CueSite | None, int | None]:
        for hint_index, hint in enumerate(self.hints):
            if (outline := outline_mark(canvas, hint)) and (site := search.try_outline(outline, is_forced=True)):
                return site, hint_index
        return None, None


class _Search:
    def __init__(self, canvas: CueCanvas, rng: np.random.Generator) -> None:
        self._canvas = canvas
        self._rng = rng
        self._copy_regions: tuple[Region, ...] = ()
        self._original = canvas.score_edit(canvas.pixels)
        self._subject_region = max(canvas.subject_regions, key=compute_region_area, default=canvas.bounds)

    @property
    def is_complete(self) -> bool:
        """Whether the background is mostly erasable, or else the whole image is searched."""
        canvas = self._canvas
        return not canvas.subject_regions or self._subject_fraction <= _MAX_COMPLETE_SUBJECT_FRACTION

    @property
    def _subject_fraction(self) -> float:
        return compute_region_area(self._subject_region) / compute_region_area(self._canvas.bounds)

    def try_outline(self, outline: MarkOutline, *, is_forced: bool = False) -> CueSite | None:
        """Erase a whole mark from the image as it is, then without its copies, then without the background.

        With `is_forced`, it is erased once, from the image without its copies, and any effect gives a site.
        """
        canvas = self._canvas
        region = outline.region
        subject_boxes = np.array(canvas.subject_regions, float).reshape(-1, 4)
        covered_fraction = compute_ioa(subject_boxes, np.array([region], float)).max(initial=0)
        if covered_fraction > _MAX_OUTLINED_SUBJECT_FRACTION:
            return None
        is_on_subject = bool(covered_fraction) or not canvas.subject_regions
        bases = [_Base()]
        if outline.copy_regions:
            self._copy_regions = outline.copy_regions
            bases.append(_Base(outline.copy_regions, (region,)))
        if is_forced:
            bases = bases[-1:]
        elif canvas.subject_regions and outline.mask is not None:
            bases.append(_Base((canvas.bounds,), (*canvas.subject_regions, region)))
        for base in bases:
            pixels = canvas.build_base(*base)
            with_cue = canvas.score_edit(pixels) if base.erased_regions else self._original
            without_cue = canvas.score_edit(
                canvas.erase_cue(pixels, region, is_on_subject=is_on_subject, mask=outline.mask)
            )
            if is_forced or with_cue - without_cue >= MIN_CUE_EFFECT:
                site = self._describe_site(base, region, region, (with_cue, without_cue), is_on_subject=is_on_subject)
                return site and replace(site, is_outlined=True, mask=outline.mask)
        return None

    def try_circle(self, x: float, y: float, radius: float) -> CueSite | None:
        """Erase a window around a recurring mark, and then a larger one, in case it is one letter of a watermark."""
        canvas = self._canvas
        is_on_subject = not canvas.subject_regions or any(
            left - radius < x < right + radius and top - radius < y < bottom + radius
            for left, top, right, bottom in canvas.subject_regions
        )
        for margin in (1.5 * radius + _MIN_CUE_SIDE * canvas.side / 2, _LARGE_HINT_MARGIN * canvas.side):
            window = canvas.pad_region((x, y, x, y), margin)
            bases = [_Base()]
            if canvas.subject_regions:  # isolating the subject removes the other copies
                bases.insert(0, _Base((canvas.bounds,), (*canvas.subject_regions, window)))
            for base in bases:
                if site := self._build_site(base, window, is_on_subject=is_on_subject):
                    return site
        return None

    def search_background(self) -> CueSite | None:
        """Erase the background in stages, and bisect the stage with the largest effect.

        Where a cue has several copies, that stage holds the last of them.
        """
        canvas = self._canvas
        order = itertools.count()
        root = _Cell(canvas.bounds, (), self._original, canvas.score_edit(canvas.background_fill))
        queue = [(-root.effect, next(order), root)]
        best_cell = None
        for _ in range(_MAX_BISECTION_COUNT):
            if not queue or queue[0][2].effect < max(
                MIN_CUE_EFFECT, _RETAINED_EFFECT * best_cell.effect if best_cell else 0
            ):
                break
            cell = heapq.heappop(queue)[2]
            left, top, right, bottom = cell.region
            if compute_region_area(cell.region) <= _MAX_CELL_AREA * compute_region_area(canvas.bounds):
                best_cell = cell
                queue.clear()
                if max(right - left, bottom - top) <= _MIN_CELL_SIDE * canvas.side:
                    break
            first, second = _split_region(cell.region)
            erased_regions = (*cell.erased_regions, first)
            middle = canvas.score_edit(copy_regions(canvas.pixels, canvas.background_fill, erased_regions))
            for half in (
                _Cell(first, cell.erased_regions, cell.before, middle),
                _Cell(second, erased_regions, middle, cell.after),
            ):
                heapq.heappush(queue, (-half.effect, next(order), half))
        if best_cell is None:
            return None
        window = canvas.pad_region(best_cell.region, _CELL_MARGIN * canvas.side)
        base = _Base(best_cell.erased_regions, (*canvas.subject_regions, window))
        return self._build_site(base, window, is_on_subject=False)

    def search_image(self) -> CueSite | None:
        """Erase overlapping windows of the image, and take one whose effect stands out from the others'."""
        canvas = self._canvas
        windows = _tile_region(canvas.bounds)
        edits = [canvas.erase_cue(canvas.pixels, window, is_on_subject=True) for window in windows]
        log_odds = canvas.score_edits(edits)
        if np.median(log_odds) - log_odds.min() < MIN_CUE_EFFECT:
            return None
        return self._build_site(_Base(), windows[int(log_odds.argmin())], is_on_subject=True)

    def _build_site(self, base: _Base, window: Region, *, is_on_subject: bool) -> CueSite | None:
        canvas = self._canvas

        def score_without(base_pixels: Pixels, region: Region) -> float:
            return canvas.score_edit(canvas.erase_cue(base_pixels, region, is_on_subject=is_on_subject))

        base_pixels = canvas.build_base(*base)
        with_cue = canvas.score_edit(base_pixels) if base.erased_regions else self._original
        without_cue = score_without(base_pixels, window)
        if with_cue - without_cue < MIN_CUE_EFFECT:
            return None

        region = window
        max_log_odds = with_cue - max(MIN_CUE_EFFECT, _RETAINED_EFFECT * (with_cue - without_cue))
        steps = [0.4] * 4
        for _, side_index in itertools.product(range(_SHRINK_ROUND_COUNT), range(4)):
            smaller = _shrink_region(region, side_index, steps[side_index], _MIN_CUE_SIDE * canvas.side)
            if smaller != region and (log_odds := score_without(base_pixels, smaller)) <= max_log_odds:
                region = smaller
                without_cue = log_odds
            else:
                steps[side_index] /= 2

        area = compute_region_area(region)
        area_fraction = area / compute_region_area(self._subject_region if is_on_subject else canvas.bounds)
        if area > _MAX_CUE_AREA * compute_region_area(canvas.bounds) or area_fraction > _MAX_SUBJECT_FRACTION:
            return None
        if base.erased_regions:
            log_odds = score_without(canvas.pixels, region)
            if self._original - log_odds >= max(MIN_CUE_EFFECT, _RETAINED_EFFECT * (with_cue - without_cue)):
                base = _Base()
                with_cue = self._original
                without_cue = log_odds
        patch_region = canvas.pad_region(region, (_MIN_CUE_SIDE / 2 if is_on_subject else _CELL_MARGIN) * canvas.side)
        return self._describe_site(base, region, patch_region, (with_cue, without_cue), is_on_subject=is_on_subject)

    def _describe_site(
        self, base: _Base, region: Region, patch_region: Region, log_odds: tuple[float, float], *, is_on_subject: bool
    ) -> CueSite | None:
        """`log_odds` are those with and without the cue. Return None if there is no room for a control patch."""
        canvas = self._canvas
        controls = self._draw_controls(patch_region, self._subject_region if is_on_subject else canvas.bounds)
        if not controls:
            controls = self._draw_controls(patch_region, canvas.bounds)
        patch, *control_patches = (crop_region(canvas.pixels, item) for item in (patch_region, *controls))
        if not control_patches:
            return None
        surroundings = canvas.pad_region(region, _SURROUNDINGS_MARGIN * canvas.side)
        _, _, width, height = canvas.bounds
        center_xy = ((region[0] + region[2]) // 2, (region[1] + region[3]) // 2)
        return CueSite(
            region,
            is_on_subject,
            *base,
            *log_odds,
            patch,
            tuple(control_patches),
            crop_region(canvas.pixels, surroundings),
            tuple((np.array(surroundings) / (width, height, width, height)).tolist()),
            (center_xy[0] / width, center_xy[1] / height),
            canvas.is_on_object(center_xy),
            canvas.list_host_classes(region),
            canvas.image.scale,
        )

    def _draw_controls(self, region: Region, bounds: Region) -> list[Region]:
        """Return random regions in `bounds` that have the size of `region`, and overlap neither it nor a copy."""
        size = np.array(region[2:]) - region[:2]
        if (np.array(bounds[2:]) - bounds[:2] < size).any():
            return []
        corners = self._rng.integers(bounds[:2], bounds[2:] - size + 1, (_CONTROL_DRAW_COUNT, 2))
        occupied_xyxy = np.array([region, *self._copy_regions], float)
        is_free = ~compute_ioa(np.hstack([corners, corners + size]).astype(float), occupied_xyxy).any(axis=1)
        corners = corners[is_free][:_CONTROL_COUNT]
        return [(left, top, left + int(size[0]), top + int(size[1])) for left, top in corners.tolist()]


def _split_region(region: Region) -> tuple[Region, Region]:
    left, top, right, bottom = region
    if right - left >= bottom - top:
        middle = (left + right) // 2
        return (left, top, middle, bottom), (middle, top, right, bottom)
    middle = (top + bottom) // 2
    return (left, top, right, middle), (left, middle, right, bottom)


def _tile_region(region: Region) -> list[Region]:
    """Cover `region` with 16 windows that overlap by half."""
    spans = []
    for start, stop in (region[0::2], region[1::2]):
        side = max(round(_WINDOW_SIDE * (stop - start)), 1)
        spans.append([(offset, offset + side) for offset in np.linspace(start, stop - side, 4).astype(int).tolist()])
    return [(left, top, right, bottom) for left, right in spans[0] for top, bottom in spans[1]]


def _shrink_region(region: Region, side_index: int, fraction: float, min_side: float) -> Region:
    """Move one side inward by `fraction` of the length along its axis."""
    length = region[side_index % 2 + 2] - region[side_index % 2]
    distance = int(max(min(fraction * length, length - min_side), 0))
    sides = list(region)
    sides[side_index] += distance if side_index < 2 else -distance
    return sides[0], sides[1], sides[2], sides[3]
