"""Screens every class for a small cue, on or off the object, and confirms suspects by moving it between images."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.recurring_marks import RecurringMark, find_recurring_marks
from auditor.checks.subjects import Subject, SubjectsByClass, get_item_arguments
from auditor.core.arrays import Pixels
from auditor.interventions.cue_search import SEARCH_QUERY_COUNT, CueSearchItem, CueSearchResult
from auditor.interventions.cue_site import CueSite
from auditor.interventions.cue_transfer import CueTransferItem, TransferResult
from auditor.interventions.mark_outline import MarkHint
from auditor.stats.significance import apply_holm_correction

MIN_SUBJECT_COUNT = 4
"""With fewer images, no transfer test can be significant."""
_SCREENING_COUNT = 2
_MAX_SEARCH_COUNT = 10
_SCREENING_BUDGET_FRACTION = 0.65
_MIN_MARK_SEARCH_COUNT = 4
_MIN_MARK_TRANSFER_COUNT = 6
_DECISIVE_P_VALUE = 1e-4
_MIN_PREVALENCE = 0.5
_MIN_RESTORED_FRACTION = 0.4
_MIN_TRANSFER_GAIN = 0.5
_MAX_POSITION_SPREAD = 0.12
_MIN_PERIPHERAL_OFFSET = 0.25
_MAX_HOSTED_FRACTION = 0.75
_MIN_SIMILARITY_ON_OBJECT = 0.35
"""A part of the object can be moved between images too, but it looks different in each."""


class CueTransfer(NamedTuple):
    subject: Subject
    site: CueSite
    source: CueSite
    result: TransferResult

    @property
    def is_restored(self) -> bool:
        """Whether the other image's cue restores much of the lost score, beyond what the best control does."""
        gain = self.result.with_cue - max(self.result.with_controls, default=math.inf)
        return gain >= max(_MIN_TRANSFER_GAIN, _MIN_RESTORED_FRACTION * min(self.site.effect, self.source.effect))


@dataclass(eq=False)
class CueTrial:
    """The evidence on one class, as it accumulates."""

    search_item_type: ClassVar[type[CueSearchItem]] = CueSearchItem

    class_index: int
    subjects: Sequence[Subject]
    marks: Sequence[RecurringMark]
    searches: dict[Subject, CueSearchResult] = field(default_factory=dict)
    transfers: dict[Subject, CueTransfer] = field(default_factory=dict)

    @property
    def sites(self) -> dict[Subject, CueSite]:
        return {subject: search.site for subject, search in self.searches.items() if search.site}

    @property
    def is_on_object(self) -> bool:
        return bool(np.mean([site.is_on_object for site in self.sites.values()]) > 0.5)

    @property
    def restored_transfers(self) -> list[CueTransfer]:
        return [transfer for transfer in self.transfers.values() if transfer.is_restored]

    @property
    def measured_transfers(self) -> list[CueTransfer]:
        """Those over which the cue's effect is averaged. Any other's site may not be the cue."""
        return self.restored_transfers

    @property
    def restored_count(self) -> int:
        return len(self.restored_transfers)

    @property
    def similarity(self) -> float:
        return float(np.median([transfer.result.similarity for transfer in self.transfers.values()]))

    @property
    def fixed_position_xy(self) -> tuple[float, float] | None:
        """The cue's position in fractions of the image, if it is about the same in all."""
        centers = np.array([site.center_xy for site in self.sites.values()])
        x, y = np.median(centers, axis=0).tolist()
        return (x, y) if np.median(np.abs(centers - (x, y)).max(axis=1)) <= _MAX_POSITION_SPREAD else None

    @property
    def is_peripheral(self) -> bool:
        return any(abs(value - 0.5) >= _MIN_PERIPHERAL_OFFSET for value in self.fixed_position_xy or ())

    @property
    def has_distinct_mark(self) -> bool:
        """Whether one spot, unlike the rest of the object, recurs in the class's images and is rare in others."""
        hinted_count = sum(
            search.hint_index is not None and self.marks[search.hint_index].is_distinct
            for search in self.searches.values()
        )
        return 2 * hinted_count >= max(len(self.sites), 1)

    @property
    def is_hosted(self) -> bool:
        """Whether objects of one other class cover the spot in most images."""
        host_counts = Counter(index for site in self.sites.values() for index in site.host_classes)
        return max(host_counts.values(), default=0) > _MAX_HOSTED_FRACTION * len(self.sites)

    @property
    def is_another_object(self) -> bool:
        """Whether the spot seems to be a part of an object of one other class, which is a matter for `context`."""
        return self.is_hosted and not self.has_distinct_mark

    @property
    def _is_peripheral_watermark(self) -> bool:
        """Whether shared edges outline most sites, off-center. A translucent mark looks different in each image."""
        outlined_count = sum(site.is_outlined and site.mask is None for site in self.sites.values())
        return 2 * outlined_count > len(self.sites) and self.is_peripheral and not self.subjects[0].annotation_indexes

    @property
    def _is_part_of_object(self) -> bool:
        if self.has_distinct_mark or not self.is_on_object or self._is_peripheral_watermark:
            return False
        return self.similarity < _MIN_SIMILARITY_ON_OBJECT or any(mark.is_object_uniform for mark in self.marks)

    @property
    def p_value(self) -> float:
        """If a cue were like its controls, it would beat all of them with the probability of any one patch."""
        probabilities = np.ones(1)
        for transfer in self.transfers.values():
            chance = 1 / (1 + len(transfer.result.with_controls))
            probabilities = np.convolve(probabilities, [1 - chance, chance])
        return float(probabilities[self.restored_count :].sum())

    @property
    def is_suspect(self) -> bool:
        """Whether the evidence so far fits a cue. One image of the class may lack it, or hide it from the search."""
        has_hint = any(mark.is_distinct for mark in self.marks) and len(self.searches) < _MIN_MARK_SEARCH_COUNT
        if len(self.sites) < max(_MIN_PREVALENCE * (len(self.searches) - 1), 1):
            return has_hint
        if not self.transfers or (self.has_distinct_mark and len(self.transfers) < _MIN_MARK_TRANSFER_COUNT):
            return True
        return not self._is_part_of_object and self.restored_count >= max(
            _MIN_PREVALENCE * (len(self.transfers) - 1), 1
        )

    @property
    def is_covered(self) -> bool:
        """Whether a cue would have been found: enough searches were complete, and no suspicion is left open."""
        complete_count = sum(search.is_complete for search in self.searches.values())
        return complete_count >= _SCREENING_COUNT and (not self.is_suspect or self.is_another_object)


class LocalCueResult(NamedTuple):
    trials: tuple[CueTrial, ...]
    confirmed: tuple[CueTrial, ...]
    remaining_query_count: int


def find_local_cues(context: CheckContext, subjects: SubjectsByClass, query_budget: int) -> LocalCueResult:
    """Search a few images of each class, the most frequent first, and spend the rest of `query_budget` on suspects."""
    class_indexes = sorted(
        (index for index in subjects if len(subjects[index]) >= MIN_SUBJECT_COUNT),
        key=lambda index: -len(subjects[index]),
    )
    max_search_count = int(_SCREENING_BUDGET_FRACTION * query_budget / SEARCH_QUERY_COUNT)
    selected = {
        index: subjects[index][:_MAX_SEARCH_COUNT] for index in class_indexes[: max_search_count // _SCREENING_COUNT]
    }
    marks = find_recurring_marks(context, selected)
    trials = [CueTrial(index, entries, marks[index]) for index, entries in selected.items()]
    query_budget -= _screen_classes(context, trials, int(_SCREENING_BUDGET_FRACTION * query_budget))
    while True:
        query_budget -= run_transfers(context, [trial for trial in trials if trial.is_suspect])
        suspects = [trial for trial in trials if trial.is_suspect and len(trial.searches) < len(trial.subjects)]
        suspects.sort(key=lambda trial: (trial.p_value, -len(trial.sites) / len(trial.searches)))
        suspects = [trial for trial in suspects if trial.p_value > _DECISIVE_P_VALUE][
            : max(query_budget // (2 * SEARCH_QUERY_COUNT), 0)
        ]
        if not suspects:
            break
        query_budget -= run_searches(context, dict.fromkeys(suspects, 1), "Confirming cues")
    significant = _select_significant([trial for trial in trials if trial.transfers])
    confirmed = [trial for trial in significant if trial.is_suspect and not trial.is_another_object]
    return LocalCueResult(tuple(trials), tuple(confirmed), query_budget)


def _select_significant(trials: Sequence[CueTrial]) -> list[CueTrial]:
    """Distinct marks are rare and found without the model, so they also form their own family, at half the level."""
    distinct = [trial for trial in trials if trial.has_distinct_mark]
    significant = {
        *itertools.compress(trials, apply_holm_correction([trial.p_value for trial in trials])),
        *itertools.compress(distinct, apply_holm_correction([2 * trial.p_value for trial in distinct])),
    }
    return [trial for trial in trials if trial in significant]


def _screen_classes(context: CheckContext, trials: Sequence[CueTrial], query_budget: int) -> int:
    """Search each class's first images, and one more while `query_budget` allows. Return the number of queries."""
    query_count = run_searches(context, dict.fromkeys(trials, _SCREENING_COUNT), "Looking for cues")
    unsuspected = [trial for trial in trials if not trial.is_suspect]
    selected = unsuspected[: max(query_budget - query_count, 0) // SEARCH_QUERY_COUNT]
    return query_count + run_searches(context, dict.fromkeys(selected, 1), "Looking for cues")


def run_searches(context: CheckContext, counts: Mapping[CueTrial, int], description: str) -> int:
    """Search the next `counts` subjects of each trial, and return the number of queries."""
    requests = [
        (trial, subject) for trial, count in counts.items() for subject in trial.subjects[len(trial.searches) :][:count]
    ]
    items = [
        trial.search_item_type(
            *get_item_arguments(context, trial.class_index, subject),
            context.seed,
            tuple(mark.hints.get(subject, MarkHint()) for mark in trial.marks),
        )
        for trial, subject in requests
    ]
    results = context.executor.run(context.require_engine(), items, description)
    for (trial, subject), result in zip(requests, results, strict=True):
        trial.searches[subject] = result
    return sum(result.query_count for result in results)


def run_transfers(context: CheckContext, trials: Sequence[CueTrial]) -> int:
    """Give each site that has no transfer yet the cue of another image, and return the number of queries."""
    requests = [(trial, *pair) for trial in trials for pair in _pair_sites(trial)]
    items = [
        CueTransferItem(*get_item_arguments(context, trial.class_index, subject), site, source, controls)
        for trial, subject, site, source, controls in requests
    ]
    results = context.executor.run(context.require_engine(), items, "Moving cues between images")
    for (trial, subject, site, source, _), result in zip(requests, results, strict=True):
        trial.transfers[subject] = CueTransfer(subject, site, source, result)
    return sum(item.query_count for item in items)


def _pair_sites(trial: CueTrial) -> Iterator[tuple[Subject, CueSite, CueSite, tuple[Pixels, ...]]]:
    """Give each new site the cue that has worked best in other images, and controls that no other site gets."""
    sites = list(trial.sites.items())
    successes = Counter[CueSite]()
    for transfer in trial.transfers.values():
        successes[transfer.site] += transfer.is_restored
        successes[transfer.source] += 1 if transfer.is_restored else -1
    for index, (subject, site) in enumerate(sites):
        if subject not in trial.transfers and len(sites) > 1:
            others = [sites[index - offset][1] for offset in range(1, len(sites))]
            source = max(others, key=lambda other: (successes[other], other.is_outlined))
            yield subject, site, source, others[0].control_patches
