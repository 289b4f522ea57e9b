"""Selects a split where only the images' own directories name one, as `train/1.jpg` and `cat/test/2.jpg` do."""

from auditor.datasets.accounting import ExclusionReason, InputType
from auditor.datasets.image_lookup import split_path_components
from auditor.datasets.raw import RawDataset, RawSample
from auditor.datasets.splits import TRAINING_SPLIT, is_strict_split_name, parse_split, select_split


def select_split_by_image_paths(raw_dataset: RawDataset, requested_split: str | None) -> None:
    """Keep the samples of one split, if every image is in a split's directory and only some are training data."""
    is_federated = any(sample.unverified_labels is not None for sample in raw_dataset.samples)
    # LVIS's validation set has images from COCO's `train2017`.
    if raw_dataset.split or is_federated or not all(map(_find_split_name, raw_dataset.samples)):
        return
    if not {TRAINING_SPLIT} < {parse_split(_find_split_name(sample) or "") for sample in raw_dataset.samples}:
        return
    split, samples = select_split(raw_dataset.samples, _find_split_name, requested_split)
    selected_ids = set(map(id, samples))
    for default_id, sample in enumerate(raw_dataset.samples, 1):
        sample.id = default_id if sample.id is None else sample.id
        if id(sample) not in selected_ids:
            label_count = len(sample.list_positive_labels())
            raw_dataset.ledger.add_excluded(InputType.IMAGE, ExclusionReason.OTHER_SPLIT)
            raw_dataset.ledger.add_excluded(InputType.LABEL, ExclusionReason.OTHER_SPLIT, label_count)
            if sample.path:
                raw_dataset.excluded_files[sample.path] = ExclusionReason.OTHER_SPLIT
    raw_dataset.split = split
    raw_dataset.samples = samples


def _find_split_name(sample: RawSample) -> str | None:
    directory_names = split_path_components(sample.name)[:-1]
    if sample.exclusion and sample.path:  # An unlisted image has a bare name.
        directory_names = directory_names or list(sample.path.parent.parts[-2:])
    return next(filter(is_strict_split_name, reversed(directory_names)), None)
