"""Runs the few inferences that recipe matching needs, and shares them between recipes."""

import contextlib
from collections.abc import Sequence

import msgspec
import numpy as np

from auditor.adapters.decoders.classification import detect_activation
from auditor.adapters.graph.nodes import ROW_SELECTION_OPS
from auditor.adapters.model_file import ModelFile
from auditor.adapters.onnx_model import ImageOutputs, OnnxGraph, find_nan_error
from auditor.adapters.recipe import Activation, PreprocessingConfig
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Pixels
from auditor.core.errors import InferenceError, OutputError

_PROBE_NORMALIZATIONS = ((0.0, 255.0), (127.5, 50.0), (0.0, 1.0))


class TrialRunner:
    """Runs the example images of one file, at most once for each preprocessing.

    Args:
        file: The model file.
        example_images: Synthetic images are used if this is empty.
    """

    def __init__(self, file: ModelFile, example_images: Sequence[Pixels]) -> None:
        self._file = file
        self._example_images = example_images or _generate_synthetic_images()
        self._trials_by_key: dict[bytes, list[ImageOutputs]] = {}
        self._probe_outputs: list[Outputs] = []
        self.last_inference_error: InferenceError | None = None

    def run_trials(self, graph: OnnxGraph) -> list[ImageOutputs]:
        """Run the example images until one succeeds, or all of them if the row count can depend on the image.

        Raises:
            InferenceError: If all fail. One success suffices: some graphs fail or output NaN when they detect nothing.
        """
        # A rows decoder splits a fixed batch differently, so it cannot share outputs with other decoders.
        is_split_by_rows = graph.recipe.output.is_selected_in_graph and (graph.preprocessor.fixed_batch_size or 1) > 1
        key = msgspec.json.encode((graph.preprocessor.config, is_split_by_rows))
        if key not in self._trials_by_key:
            valid_trials: list[ImageOutputs] = []
            nan_trials: list[ImageOutputs] = []
            for image in self._example_images:
                try:
                    trial = graph.run_image(image)
                except InferenceError as error:
                    self.last_inference_error = error
                    continue
                (nan_trials if find_nan_error(self._file, trial.outputs) else valid_trials).append(trial)
                if valid_trials and ROW_SELECTION_OPS.isdisjoint(self._file.operator_types):
                    break
            self._trials_by_key[key] = valid_trials or nan_trials
        if self.last_inference_error and not self._trials_by_key[key]:
            raise self.last_inference_error
        return self._trials_by_key[key]

    def get_any_trials(self) -> list[ImageOutputs]:
        """Return the trials of the first preprocessing that ran without NaN, or an empty list."""
        return next(
            (
                trials
                for trials in self._trials_by_key.values()
                if trials and not find_nan_error(self._file, trials[0].outputs)
            ),
            [],
        )

    def find_persistent_nan_error(self) -> OutputError | None:
        """Return an error if every trial so far has output NaN."""
        trials = [trial for trials in self._trials_by_key.values() for trial in trials]
        errors = [find_nan_error(self._file, trial.outputs) for trial in trials]
        return errors[0] if errors and all(errors) else None

    def find_activation(self, graph: OnnxGraph, output_name: str) -> Activation:
        """Return the activation that produces an output, from the graph's operators or else from fixed probes.

        The probes depend on neither the user's images nor the recipe's normalization.
        """
        if activation := self._file.output_info[output_name].activation:
            return activation
        if not self._probe_outputs:
            config = graph.preprocessor.config
            for mean, std in _PROBE_NORMALIZATIONS:
                probe_config = PreprocessingConfig(
                    mean=(mean,) * 3, std=(std,) * 3, size=config.size, side_inputs=config.side_inputs
                )
                with contextlib.suppress(InferenceError):
                    probe = graph.with_preprocessing(probe_config).run_image(_generate_synthetic_images()[0])
                    self._probe_outputs.append(probe.outputs)
        return detect_activation([outputs[output_name] for outputs in self._probe_outputs])


def _generate_synthetic_images() -> list[Pixels]:
    color_blocks = np.random.default_rng(0).integers(0, 256, (2, 12, 16, 3), np.uint8)
    return list(color_blocks.repeat(40, axis=1).repeat(40, axis=2))
