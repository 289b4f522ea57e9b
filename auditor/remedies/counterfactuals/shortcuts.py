"""Removes a shortcut's cue from the images of its class, and inserts it into others.

An audit's record holds an image of the cue but not the cue, so the check runs again on the training images.
"""

import itertools
from abc import abstractmethod

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.not_assessed import NotAssessedError
from auditor.checks.recurring_marks import find_recurring_marks
from auditor.checks.shortcuts import GlobalShortcut, LocalShortcut, ScoreDrop, ShortcutsResult, check_shortcuts
from auditor.checks.subjects import Subject, get_item_arguments, select_negative_images
from auditor.core.arrays import Pixels
from auditor.core.errors import DataError
from auditor.core.model import TaskType
from auditor.interventions.cue_search import CueSearchItem
from auditor.interventions.cue_site import CueCanvas, CueSite
from auditor.interventions.cue_transfer import CueInsertionItem
from auditor.interventions.global_cues import GlobalCueType
from auditor.interventions.mark_outline import MarkHint
from auditor.interventions.subject_probe import Region, SubjectProbe, compute_region_area, to_scores
from auditor.remedies.base import AuditFinding
from auditor.remedies.counterfactuals.base import EditedImage, EditType, FindingTest, Intervention, scale_annotations
from auditor.stats.significance import MIN_IMAGE_COUNT, SIGNIFICANCE_LEVEL, run_paired_t_test

_MAX_SEARCHED_OBJECT_COUNT = 4
_CONTROL_PROBABILITY = 0.25
_INPAINTING_MARGIN = 0.3
"""As a fraction of the region's longer side."""
_MAX_INPAINTED_FRACTION = 0.05
_MARK_GROUP_SIZE = 12
_MAX_RETEST_IMAGE_COUNT = 100


def format_global_code(cue_type: GlobalCueType) -> str:
    return f"shortcut_{cue_type.value}"


def _inpaint_around(canvas: CueCanvas, pixels: Pixels, region: Region) -> Pixels:
    """Inpaint a small region with a margin. Training would learn to use the traces of a mark that a test tolerates."""
    if compute_region_area(region) > _MAX_INPAINTED_FRACTION * compute_region_area(canvas.bounds):
        return pixels
    margin = _INPAINTING_MARGIN * max(region[2] - region[0], region[3] - region[1])
    left, top, right, bottom = canvas.pad_region(region, margin)
    mask = np.zeros(pixels.shape[:2], bool)
    mask[top:bottom, left:right] = True
    return canvas.erase_cue(pixels, canvas.bounds, is_on_subject=True, mask=mask)


class _ShortcutIntervention[Shortcut: (LocalShortcut, GlobalShortcut)](Intervention):
    def __init__(self, finding: AuditFinding, training: CheckContext) -> None:
        self._finding = finding
        self._class_index = finding.class_indexes[0]
        result = self._run_check(training)
        shortcut = self._select_shortcut(result) if result else None
        if shortcut is None:
            dataset = training.evaluation.dataset
            image_count = training.evaluation.class_presence[:, self._class_index].sum()
            raise DataError(
                dataset.source,
                f"the cue of finding {finding.id} was not found again in the {image_count} training images "
                f"of {dataset.class_names[self._class_index]}",
                "Train on more images that have the cue, such as the audited ones.",
            )
        self._shortcut: Shortcut = shortcut

    def run_test(self, context: CheckContext) -> FindingTest:
        """Where the check's search misses the cue, measure the effect of the one from the training images.

        The search has only the class's few images, and does not know what to look for.
        """
        result = self._run_check(context)
        shortcut = self._select_shortcut(result) if result else None
        # The check also lists a cue that moves only saturated scores, as a cure may leave it.
        if shortcut and (shortcut.drop.is_material or not self._shortcut.drop.is_material):
            return FindingTest(True, shortcut.drop.mean)
        is_found = False if result else None
        drop = self._measure_known_cue(context)
        if drop is None:
            return FindingTest(is_found, shortcut.drop.mean if shortcut else None)
        if drop.is_material and run_paired_t_test(drop.with_cue - drop.without_cue).p_value <= SIGNIFICANCE_LEVEL:
            is_found = True
        return FindingTest(is_found, drop.mean)

    @abstractmethod
    def _measure_known_cue(self, context: CheckContext) -> ScoreDrop | None:
        """Return the class's scores with and without the training images' cue, or None for too few images."""

    @abstractmethod
    def _select_shortcut(self, result: ShortcutsResult) -> Shortcut | None: ...

    def _run_check(self, context: CheckContext) -> ShortcutsResult | None:
        try:
            return check_shortcuts(context, [self._class_index])
        except NotAssessedError:
            return None

    def _get_subject(self, context: CheckContext, image_index: int) -> Subject:
        labels = context.evaluation.dataset.samples[image_index].annotations.labels
        return Subject(image_index, tuple(np.flatnonzero(labels == self._class_index).tolist()))


class LocalCueIntervention(_ShortcutIntervention[LocalShortcut]):
    _sites: dict[int, list[tuple[Subject, CueSite]]]
    """By image index, from the last `prepare_edits`."""

    def build_edits(self, context: CheckContext, image_index: int, generator: np.random.Generator) -> list[EditedImage]:
        """With the original, half of each image's versions have the cue, which then says nothing about the class."""
        arguments = get_item_arguments(context, self._class_index, Subject(image_index, ()))
        canvas = CueCanvas(context.require_engine(), CueSearchItem(*arguments, context.seed))
        annotations = scale_annotations(canvas.image)

        def draw_site() -> CueSite:
            return self._shortcut.transfers[generator.integers(len(self._shortcut.transfers))].site

        def insert_cue(edit_type: EditType) -> EditedImage:
            site = draw_site()
            item = CueInsertionItem(*arguments, (), site.center_xy, int(generator.integers(2**31)))
            return EditedImage(edit_type, item.build_edit(canvas, site.patch), annotations)

        if not context.evaluation.class_presence[image_index, self._class_index]:
            edits = [insert_cue(EditType.CUE_INSERTED)]
            if generator.random() < _CONTROL_PROBABILITY:
                site = draw_site()
                center_xy = np.multiply(site.center_xy, canvas.bounds[2:]).tolist()
                region = canvas.pad_region(2 * center_xy, max(site.patch.shape[:2]) / 2)
                control = EditedImage(EditType.CONTROL, _inpaint_around(canvas, canvas.pixels, region), annotations)
                edits += [control, insert_cue(EditType.CUE_INSERTED)]
            return edits
        sites = self._sites.get(image_index)
        if not sites:
            return []
        canvas.pixels = self._erase_sites(context, canvas.pixels, sites)
        removal = EditedImage(EditType.CUE_REMOVED, canvas.pixels, annotations)
        return [removal, removal, insert_cue(EditType.CONTROL)]

    def _measure_known_cue(self, context: CheckContext) -> ScoreDrop | None:
        """Paste the cue into the images without the class."""
        negative_indexes = select_negative_images(context.evaluation, self._class_index)[:_MAX_RETEST_IMAGE_COUNT]
        if len(negative_indexes) < MIN_IMAGE_COUNT:
            return None
        sites = (transfer.site for transfer in self._shortcut.transfers)
        items = [
            CueInsertionItem(
                *get_item_arguments(context, self._class_index, Subject(image_index, ())),
                (site.patch, site.control_patches[0]),
                site.center_xy,
                context.seed,
            )
            for image_index, site in zip(negative_indexes, itertools.cycle(sites))
        ]
        return ScoreDrop(*to_scores(np.array(context.executor.run(context.require_engine(), items, "Pasting a cue")).T))

    def _select_shortcut(self, result: ShortcutsResult) -> LocalShortcut | None:
        return next(iter(result.local_shortcuts), None)

    def _erase_sites(self, context: CheckContext, pixels: Pixels, sites: list[tuple[Subject, CueSite]]) -> Pixels:
        for subject, site in sites:
            item = CueSearchItem(*get_item_arguments(context, self._class_index, subject), context.seed)
            canvas = CueCanvas(context.require_engine(), item)
            erased = _inpaint_around(canvas, canvas.erase_site(site), site.region)
            pixels = np.where(erased != canvas.pixels, erased, pixels)
        return pixels

    def prepare_edits(self, context: CheckContext) -> None:
        """Search every image of the class for its cue, with a detector's objects one at a time."""
        image_indexes = np.flatnonzero(context.evaluation.class_presence[:, self._class_index]).tolist()
        subjects = [self._get_subject(context, index) for index in image_indexes]
        if context.evaluation.task_type is TaskType.DETECTION:
            subjects = [
                Subject(subject.image_index, (index,))
                for subject in subjects
                for index in subject.annotation_indexes[:_MAX_SEARCHED_OBJECT_COUNT]
            ]
        items = []
        group_count = max(len(subjects) // _MARK_GROUP_SIZE, 1)
        groups = [subjects[offset::group_count] for offset in range(group_count)]
        for group in groups:
            marks = find_recurring_marks(context, {self._class_index: group})[self._class_index]
            items += [
                CueSearchItem(
                    *get_item_arguments(context, self._class_index, subject),
                    context.seed,
                    tuple(mark.hints.get(subject, MarkHint()) for mark in marks),
                )
                for subject in group
            ]
        self._sites = {}
        searches = context.executor.run(context.require_engine(), items, "Locating the cue")
        for subject, search in zip(itertools.chain(*groups), searches, strict=True):
            if search.site:
                self._sites.setdefault(subject.image_index, []).append((subject, search.site))


class GlobalCueIntervention(_ShortcutIntervention[GlobalShortcut]):
    def build_edits(self, context: CheckContext, image_index: int, generator: np.random.Generator) -> list[EditedImage]:
        is_insertion = not context.evaluation.class_presence[image_index, self._class_index]
        engine = context.require_engine()
        item = self._shortcut.trial.build_item(
            context, self._get_subject(context, image_index), is_insertion=is_insertion
        )
        probe = SubjectProbe(engine, item)
        edit_type = EditType.CUE_INSERTED if is_insertion else EditType.CUE_REMOVED
        return [EditedImage(edit_type, item.build_edits(engine, probe)[0], scale_annotations(probe.image))]

    def _measure_known_cue(self, context: CheckContext) -> ScoreDrop | None:
        """Remove the cue from the images of the class."""
        image_indexes = np.flatnonzero(context.evaluation.class_presence[:, self._class_index]).tolist()
        if len(image_indexes) < MIN_IMAGE_COUNT:
            return None
        items = [
            self._shortcut.trial.build_item(context, self._get_subject(context, image_index))
            for image_index in image_indexes[:_MAX_RETEST_IMAGE_COUNT]
        ]
        original, edited, _ = np.array(context.executor.run(context.require_engine(), items, "Removing a cue")).T
        return ScoreDrop(to_scores(original), to_scores(edited))

    def _select_shortcut(self, result: ShortcutsResult) -> GlobalShortcut | None:
        shortcuts = result.global_shortcuts
        return next(
            (entry for entry in shortcuts if format_global_code(entry.trial.cue.cue_type) == self._finding.code), None
        )
