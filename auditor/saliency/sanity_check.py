"""The weight randomization test (Adebayo et al., 2018): a map that explains a model must depend on its weights."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from auditor.adapters.graph.passes.randomize_weights import build_randomized_model
from auditor.core.arrays import Floats
from auditor.core.errors import ModelError
from auditor.engine.prepared_image import PreparedImage
from auditor.engine.query_engine import QueryEngine
from auditor.engine.target import Target
from auditor.saliency.config import SaliencyConfig
from auditor.saliency.registry import SaliencyMethod, run_method
from auditor.saliency.rise.rise import get_visible_region
from auditor.saliency.saliency_map import Explanation
from auditor.stats.ranks import compute_ranks

_MAP_SIDE = 160


def compute_randomization_correlations(
    image: PreparedImage,
    targets: Sequence[Target],
    config: SaliencyConfig,
    explanations: Sequence[tuple[SaliencyMethod, Explanation]],
) -> list[list[float | None]]:
    """Return each map's rank correlation with the same method's map of a copy with permuted weights.

    The result is indexed by method, then target. An entry is None if the original map shows no evidence, or if the copy
    gives no valid outputs. The copy's queries are added to the count of `image.engine`.
    """
    correlations: list[list[float | None]] = [[None] * len(targets) for _ in explanations]
    with tempfile.TemporaryDirectory(prefix="onnx-audit-") as directory:
        try:
            randomized_model = build_randomized_model(image.model, Path(directory), config.seed)
        except ModelError:
            return correlations
        randomized_image = PreparedImage(
            QueryEngine(randomized_model, image.engine.parallel_config), image.pixels, _MAP_SIDE
        )
        is_visible = get_visible_region(randomized_image)
        for row, (method, explanation) in zip(correlations, explanations, strict=True):
            with contextlib.suppress(ModelError):  # permuted weights can overflow
                randomized_maps = run_method(method, randomized_image, targets, config).maps
                for index, (original, randomized) in enumerate(zip(explanation.maps, randomized_maps, strict=True)):
                    if original.status == "evidence" and is_visible.any():
                        original_values = original.resize_values(randomized_image.map_size)
                        row[index] = _compute_rank_correlation(
                            original_values[is_visible], randomized.values[is_visible]
                        )
        image.engine.record_queries(randomized_image.engine.query_count)
    return correlations


def _compute_rank_correlation(first: Floats, second: Floats) -> float:
    """A constant map has a correlation of 0."""
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return round(float(np.corrcoef(compute_ranks(first), compute_ranks(second))[0, 1]), 4)
