"""Builds the contexts of many audits of one model, which share the inferences that a planted fault does not change."""

from dataclasses import replace

import numpy as np

from auditor.checks.base import CheckContext
from auditor.checks.budgets import EFFORTS
from auditor.checks.slice_trials import EditItem
from auditor.datasets import read_dataset
from auditor.engine.query_engine import QueryEngine
from auditor.evaluation.factory import build_evaluation
from auditor.evaluation.predictions import predict_dataset
from auditor.execution.executor import LocalExecutor
from auditor.identification.identify import ModelOptions, identify_model, open_model
from auditor.slicing.descriptors import DescriptorItem


class MemoizingExecutor:
    """A gate changes neither the features nor a detector's scores for other classes, so those are computed once."""

    is_accelerated = False

    def __init__(self, untouched_engine, results, gated_classes):
        self._untouched_engine = untouched_engine
        self._results = results
        self._gated_classes = gated_classes

    def run(self, engine, items, description):
        if items and isinstance(items[0], EditItem):
            return self._run_edits(engine, items, description)
        if items and isinstance(items[0], DescriptorItem):
            engine = self._untouched_engine
            keys = [(item.image.sha256, item.boxes_xyxy.tobytes(), item.include_features) for item in items]
        else:
            keys = [(item.image.sha256, engine.model.file.sha256) for item in items]
        missing = {key: item for key, item in zip(keys, items, strict=True) if key not in self._results}
        self._results.update(
            zip(missing, LocalExecutor().run(engine, list(missing.values()), description), strict=True)
        )
        return [self._results[key] for key in keys]

    def _run_edits(self, engine, items, description):
        def build_key(item, query):
            key_engine = engine if query.class_index in self._gated_classes else self._untouched_engine
            return item.image.sha256, key_engine.model.file.sha256, query

        missing = [
            replace(item, queries=queries)
            for item in items
            if (queries := tuple(query for query in item.queries if build_key(item, query) not in self._results))
        ]
        for item, scores in zip(missing, LocalExecutor().run(engine, missing, description), strict=True):
            self._results.update(zip((build_key(item, query) for query in item.queries), scores, strict=True))
        return [[self._results[build_key(item, query)] for query in item.queries] for item in items]


class AuditFactory:
    def __init__(self, model_path, recipe, data_path):
        self.model_path = model_path
        self.dataset = read_dataset(data_path)
        self.results = {}
        self._options = ModelOptions(recipe=recipe)
        self._identified = identify_model(open_model(model_path, self._options), self._options, self.dataset)
        self._engine = QueryEngine(self._identified.model)

    def build_context(self, samples, gated_path=None, gated_classes=()):
        """Evaluate the untouched model on `samples`, or the model at `gated_path`, which changes `gated_classes`."""
        identified, engine = self._identified, self._engine
        if gated_path:
            model = replace(identified.model, runner=open_model(gated_path, self._options))
            identified, engine = replace(identified, model=model), QueryEngine(model)
        executor = MemoizingExecutor(self._engine, self.results, gated_classes)
        dataset = replace(self.dataset, samples=tuple(samples))
        predictions = predict_dataset(engine, dataset, identified.class_map, executor)
        evaluation = build_evaluation(predictions, identified.model, identified.class_map)
        return CheckContext(evaluation, EFFORTS["standard"], identified, engine, executor)


def shuffle_outcomes(context, seed):
    """Permute the outcomes within each class. Odd seeds then give all objects of a class in one image one outcome."""
    rng = np.random.default_rng(seed)
    items = context.evaluation.item_outcomes
    sources = np.arange(len(items.scores))
    for class_index in np.unique(items.class_indexes):
        rows = np.flatnonzero(items.class_indexes == class_index)
        sources[rows] = rng.permutation(rows)
        if seed % 2:
            sources[rows] = sources[rows[np.searchsorted(items.image_indexes[rows], items.image_indexes[rows])]]
    evaluation = replace(context.evaluation, seed=seed)
    vars(evaluation)["item_outcomes"] = replace(
        items, scores=items.scores[sources], is_correct=items.is_correct[sources]
    )
    return replace(context, evaluation=evaluation)
