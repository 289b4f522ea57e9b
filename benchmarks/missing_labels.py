"""Measure pair mining, the review queue against cleanlab's, and false findings. See docs/labels.md."""

import argparse
import itertools
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import print_table

import auditor
from auditor.core.geometry import compute_ioa, compute_iou
from auditor.core.instances import Detections
from auditor.datasets import Dataset, read_dataset
from auditor.datasets.coco_results import read_coco_results
from auditor.datasets.dataset import Annotations
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.layout import AUDIT_RATES, CLEAN_RATES
from auditor.demo_data.scenes import generate_coco_files
from auditor.metrics.coco import CocoEvaluator
from auditor.metrics.instance_tables import AnnotationTable, DetectionTable
from auditor.missing_labels.analysis import MissingLabelAnalysis
from auditor.missing_labels.overlaps import CONTAINMENT_IOA
from auditor.stats.bootstrap import draw_bootstrap_weights

DELETION_RATES = (0.3, 0.5, 0.7)
SPLITS = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), "all": slice(None)}
PASCAL_PART_FILE = "pascal_part/test.json"
COCO_FILE = "coco/instances_500.json"
OPEN_IMAGES_FILE = "open_images/zfturbo_annotations.csv"
CLEANLAB_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.95)
SCENE_COUNT = 200


class Suggestion(NamedTuple):
    image_index: int
    class_index: int
    box_xyxy: np.ndarray


class ThinnedDataset(NamedTuple):
    dataset: Dataset
    deleted_annotations: list[Annotations]
    """One for each image."""


def select_split(dataset, split_name):
    return replace(dataset, samples=dataset.samples[SPLITS[split_name]])


def mine_name_pairs(dataset):
    """Mine from class indexes and boxes only, without the pairs that a hierarchy declares."""
    return {
        (pair.subject, pair.part) for pair in MissingLabelAnalysis(replace(dataset, part_classes={})).pair_statistics
    }


def measure_pair_mining(arguments):
    annotation_path = arguments.data_directory / PASCAL_PART_FILE
    coco = json.loads(annotation_path.read_text())
    name_by_category_id = {category["id"]: category["name"] for category in coco["categories"]}
    name_by_id = {
        annotation["id"]: name_by_category_id[annotation["category_id"]] for annotation in coco["annotations"]
    }
    true_pairs = {
        (name_by_id[annotation["part_of"]], name_by_id[annotation["id"]])
        for annotation in coco["annotations"]
        if annotation.get("part_of")
    }
    dataset = read_dataset(annotation_path, require_images=False)
    rows = []
    for split_name in arguments.split_names:
        mined_pairs = mine_name_pairs(select_split(dataset, split_name))
        correct_count = len(mined_pairs & true_pairs)
        precision = correct_count / len(mined_pairs)
        recall = correct_count / len(true_pairs)
        rows.append((split_name, len(mined_pairs), len(true_pairs), f"{precision:.3f}", f"{recall:.3f}"))
        print(split_name, "false positives:", sorted(mined_pairs - true_pairs))
        print(split_name, "false negatives:", sorted(true_pairs - mined_pairs))
    print_table(("PASCAL-Part images", "Mined", "True", "Precision", "Recall"), rows)
    for file_name in (COCO_FILE, OPEN_IMAGES_FILE):
        mined_pairs = mine_name_pairs(read_dataset(arguments.data_directory / file_name, require_images=False))
        print(f"{file_name}, {len(mined_pairs)} pairs:", ", ".join("/".join(pair) for pair in sorted(mined_pairs)))


def select_annotations(annotations, is_selected):
    return Annotations(
        annotations.boxes_xyxy[is_selected],
        annotations.labels[is_selected],
        annotations.areas[is_selected],
        annotations.is_crowd[is_selected],
        annotations.is_difficult[is_selected],
    )


def delete_annotations(dataset, rate, seed, *, is_per_box, class_index=None):
    """Delete random annotations that are not crowds.

    Args:
        dataset: The complete ground truth.
        rate: The probability of deletion.
        seed: Of the random generator.
        is_per_box: Delete boxes independently. Otherwise delete all boxes of a class in an image together.
        class_index: Restricts deletion to this class.
    """
    rng = np.random.default_rng(seed)
    samples = []
    deleted_annotations = []
    for sample in dataset.samples:
        annotations = sample.annotations
        draws = rng.random(len(annotations)) if is_per_box else rng.random(len(dataset.class_names))[annotations.labels]
        is_deleted = (draws < rate) & ~annotations.is_crowd
        if class_index is not None:
            is_deleted &= annotations.labels == class_index
        remaining = select_annotations(annotations, ~is_deleted)
        samples.append(replace(sample, annotations=remaining, present_classes=frozenset(remaining.labels.tolist())))
        deleted_annotations.append(select_annotations(annotations, is_deleted))
    return ThinnedDataset(replace(dataset, samples=tuple(samples)), deleted_annotations)


def compute_queue_ap(suggestions, deleted_annotations):
    """Return the AP of ranked suggestions at IoU 0.5. Each deleted box is a positive that can be matched once."""
    matches = set()
    precision_sum = 0.0
    for rank, (image_index, class_index, box_xyxy) in enumerate(suggestions, 1):
        annotations = deleted_annotations[image_index]
        ious = np.where(annotations.labels == class_index, compute_iou(box_xyxy[None], annotations.boxes_xyxy)[0], 0)
        for annotation_index in np.argsort(-ious):
            if ious[annotation_index] >= 0.5 and (image_index, annotation_index) not in matches:
                matches.add((image_index, annotation_index))
                precision_sum += len(matches) / rank
                break
    return precision_sum / sum(map(len, deleted_annotations))


def list_suggestions(table, row_indexes=slice(None)):
    columns = (table.image_indexes[row_indexes], table.labels[row_indexes], table.boxes_xyxy[row_indexes])
    return list(map(Suggestion, *columns, strict=True))


def build_auditor_queues(dataset, detections):
    """Return the review queue, and a baseline that ranks the false positives by score."""
    detection_table = DetectionTable.from_detections(detections, dataset.samples)
    evaluator = CocoEvaluator(
        AnnotationTable.from_annotations([sample.annotations for sample in dataset.samples]),
        detection_table,
        len(dataset.class_names),
        draw_bootstrap_weights(len(detections), seed=0, resample_count=0),
    )
    analysis = MissingLabelAnalysis(dataset, evaluator)
    false_positive_indexes = detection_table.ranking[
        analysis.detection_features.is_false_positive[detection_table.ranking]
    ]
    return [list_suggestions(analysis.review_queue), list_suggestions(detection_table, false_positive_indexes)]


def generate_cleanlab_queues(dataset, detections, *, is_per_class):
    """Yield a queue by ObjectLab's overlooked-box score for each of `CLEANLAB_THRESHOLDS`.

    ObjectLab skips a detection that overlaps any annotation, so it does better if `is_per_class` separates the classes.
    """
    from cleanlab.object_detection.rank import compute_overlooked_box_scores

    min_score = CLEANLAB_THRESHOLDS[0]
    labels = []
    predictions = []
    suggestions = []
    scores = []
    for image_index, (sample, image_detections) in enumerate(zip(dataset.samples, detections, strict=True)):
        image_detections = image_detections[image_detections.scores >= min_score]
        annotations = sample.annotations
        class_groups = (
            np.unique(image_detections.labels)[:, None] if is_per_class else [np.arange(len(dataset.class_names))]
        )
        for class_indexes in class_groups:
            is_in_group = np.isin(annotations.labels, class_indexes)
            group_labels = np.searchsorted(class_indexes, annotations.labels[is_in_group])
            labels.append({"bboxes": annotations.boxes_xyxy[is_in_group], "labels": group_labels})
            class_predictions = []
            for class_index in class_indexes:
                class_detections = image_detections[image_detections.labels == class_index]
                class_predictions.append(np.column_stack([class_detections.boxes_xyxy, class_detections.scores]))
                suggestions += [Suggestion(image_index, class_index, box) for box in class_detections.boxes_xyxy]
                scores += class_detections.scores.tolist()
            predictions.append(class_predictions)
    quality_scores = np.concatenate(
        compute_overlooked_box_scores(labels=labels, predictions=predictions, high_probability_threshold=min_score)
    )
    ranking = np.lexsort((-np.array(scores), quality_scores))
    for threshold in CLEANLAB_THRESHOLDS:
        yield [suggestions[index] for index in ranking if scores[index] >= threshold and quality_scores[index] >= 0]


def compare_queues(dataset, detections, arguments, class_index=None):
    rows = []
    for is_per_box, rate in itertools.product((False, True), DELETION_RATES):
        aps_by_seed = []
        for seed in range(arguments.seed_count):
            thinned = delete_annotations(dataset, rate, seed, is_per_box=is_per_box, class_index=class_index)
            queues = build_auditor_queues(thinned.dataset, detections)
            aps = [compute_queue_ap(queue, thinned.deleted_annotations) for queue in queues]
            if arguments.use_cleanlab:
                for is_per_class in (False, True):
                    queues = generate_cleanlab_queues(thinned.dataset, detections, is_per_class=is_per_class)
                    aps.append(max(compute_queue_ap(queue, thinned.deleted_annotations) for queue in queues))
            aps_by_seed.append(aps)
        mean_aps = [f"{ap:.3f}" for ap in np.mean(aps_by_seed, axis=0)]
        rows.append(("boxes" if is_per_box else "groups", f"{rate:.0%}", *mean_aps))
    header = ("Deleted", "Rate", "Ours", "Score alone", "cleanlab", "cleanlab, a class at a time")
    print_table(header[: len(rows[0])], rows)


def read_detections(results_path, dataset):
    results = read_coco_results(results_path, dataset)
    return list(map(Detections, results.boxes_xyxy, results.scores, results.labels, strict=True))


def measure_coco_queue(arguments):
    dataset = read_dataset(arguments.data_directory / COCO_FILE, require_images=False)
    detections = read_detections(arguments.results_path, dataset)
    for split_name in arguments.split_names:
        compare_queues(select_split(dataset, split_name), detections[SPLITS[split_name]], arguments)


def measure_queue_without_model(arguments):
    """An entry gives a subject's box and a part class. It is correct if a deleted box of that class is inside it."""
    dataset = read_dataset(arguments.data_directory / PASCAL_PART_FILE, require_images=False)
    rows = []
    for split_name, rate in itertools.product(arguments.split_names, DELETION_RATES):
        thinned = delete_annotations(select_split(dataset, split_name), rate, seed=0, is_per_box=False)
        is_correct = []
        for image_index, class_index, box_xyxy in list_suggestions(MissingLabelAnalysis(thinned.dataset).review_queue):
            annotations = thinned.deleted_annotations[image_index]
            ioas = compute_ioa(annotations.boxes_xyxy[annotations.labels == class_index], box_xyxy[None])
            is_correct.append((ioas > CONTAINMENT_IOA).any())
        precisions = [f"{np.mean(is_correct[:entry_count]):.3f}" for entry_count in (100, 1000, None)]
        rows.append((split_name, f"{rate:.0%}", f"{len(is_correct):,}", *precisions))
    print_table(("Images", "Rate", "Entries", "First 100", "First 1,000", "All"), rows)


def write_scenes(directory, seed, fault_rates):
    """Write demo scenes, and return the path of their annotations."""
    (directory / "images").mkdir(exist_ok=True)
    for file_name, content in generate_coco_files(SCENE_COUNT, seed, fault_rates):
        (directory / file_name).write_bytes(content)
    return directory / "labels.json"


def measure_wheel_queue(arguments):
    directory = arguments.temporary_directory
    annotation_path = write_scenes(directory, arguments.first_seed, replace(AUDIT_RATES, missing_parts=0))
    results_path = directory / "results.json"
    auditor.predict(arguments.model_path, annotation_path, results_path, progress=False)
    dataset = read_dataset(annotation_path)
    compare_queues(dataset, read_detections(results_path, dataset), arguments, dataset.class_names.index("wheel"))


def measure_findings(arguments):
    """List the findings with complete and incomplete labels. `missing_parts` does not change the images."""
    directory = arguments.temporary_directory
    results_path = directory / "results.json"
    fault_rates = CLEAN_RATES if arguments.is_clean else AUDIT_RATES
    missing_part_rates = [0] if arguments.is_clean else [0, AUDIT_RATES.missing_parts]
    rows = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seed_count):
        row = [seed]
        for missing_part_rate in missing_part_rates:
            annotation_path = write_scenes(directory, seed, replace(fault_rates, missing_parts=missing_part_rate))
            if missing_part_rate == 0:
                auditor.predict(arguments.model_path, annotation_path, results_path, progress=False)
            record = auditor.labels(annotation_path, directory / "output", model=results_path, progress=False)
            row.append("; ".join(f"{finding.severity}: {finding.title}" for finding in record.findings) or "none")
        rows.append(row)
    print_table(("Seed", "Complete labels", "Wheels missing")[: len(rows[0])], rows)


TASKS = {
    "pairs": measure_pair_mining,
    "coco": measure_coco_queue,
    "parts": measure_wheel_queue,
    "alone": measure_queue_without_model,
    "accusations": measure_findings,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--data", dest="data_directory", type=Path, help="the value of ONNX_AUDIT_TEST_DATA")
    parser.add_argument("--results", dest="results_path", type=Path, help=f"a detector's COCO results on {COCO_FILE}")
    parser.add_argument("--model", dest="model_path", default=DETECTOR_PATH, help="a detector for the demo scenes")
    parser.add_argument("--halves", dest="split_names", nargs="+", choices=SPLITS, default=["held-out"])
    parser.add_argument("--seeds", dest="seed_count", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--clean", dest="is_clean", action="store_true", help="draw scenes with no injected fault")
    parser.add_argument("--cleanlab", dest="use_cleanlab", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        arguments.temporary_directory = Path(directory)
        TASKS[arguments.task](arguments)


if __name__ == "__main__":
    main()
