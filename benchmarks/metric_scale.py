"""The time and peak memory of the `accuracy` check and its presentation, on simulated predictions.

python benchmarks/metric_scale.py single_label|multi_label|detection [--images 50000] [--classes 1000]
"""

import argparse
import resource
import time

import msgspec
import numpy as np
from interval_populations import build_dataset, build_detection_population, build_sample

from auditor.checks.accuracy import check_accuracy
from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.core.model import TaskType
from auditor.evaluation.detection import DetectionEvaluation
from auditor.evaluation.image_predictions import ClassifierPrediction
from auditor.evaluation.multi_label import MultiLabelEvaluation
from auditor.evaluation.predictions import Predictions
from auditor.evaluation.single_label import SingleLabelEvaluation
from auditor.presentation.checks.accuracy import PRESENTER
from auditor.presentation.figures import FigureBuilder


def build_evaluation(task_type, image_count, class_count):
    """A classifier's logits are standard normal, and higher by 4 for the true class."""
    rng = np.random.default_rng(0)
    if task_type is TaskType.DETECTION:
        population = build_detection_population(rng, image_count, class_count, 1, {"baseline": (0, 0)})
        return DetectionEvaluation(population["baseline"])
    dataset = build_dataset([build_sample(index, [index % class_count]) for index in range(image_count)], class_count)
    predictions = []
    for image_index in range(image_count):
        logits = rng.standard_normal(class_count, np.float32)
        logits[image_index % class_count] += 4
        scores = 1 / (1 + np.exp(3.5 - logits))
        ranking = np.argsort(-scores)[:5].copy()
        predictions.append(
            ClassifierPrediction(probabilities=scores, top_class_indexes=ranking, top_probabilities=scores[ranking])
        )
    evaluation_type = SingleLabelEvaluation if task_type is TaskType.SINGLE_LABEL else MultiLabelEvaluation
    return evaluation_type(Predictions(dataset, (None,) * image_count, (), tuple(predictions)))


def read_peak_memory_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task_type", type=TaskType)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--classes", type=int, default=1000)
    arguments = parser.parse_args()
    context = CheckContext(build_evaluation(arguments.task_type, arguments.images, arguments.classes), EFFORTS["quick"])
    input_memory_mb = read_peak_memory_mb()
    start_time = time.process_time()
    report = PRESENTER.present(check_accuracy(context), context, FigureBuilder("", include_images=False))
    print(
        f"{time.process_time() - start_time:.1f} CPU s; peak memory {read_peak_memory_mb():,.0f} MB, of which inputs "
        f"take {input_memory_mb:,.0f}; {len(msgspec.json.encode(report.blocks)) / 1e6:.1f} MB of blocks"
    )


if __name__ == "__main__":
    main()
