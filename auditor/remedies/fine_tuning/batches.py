"""Loads a batch of images, and backpropagates its loss."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from auditor.adapters.onnx_model import AnyModel
from auditor.adapters.preprocessing import ResizedImage
from auditor.core.arrays import Ints, Pixels
from auditor.remedies.fine_tuning.conversion import TorchTensors
from auditor.remedies.fine_tuning.objective import Batch, ImageReader, Objective, Tensors
from auditor.remedies.fine_tuning.sampling import augment_image
from auditor.remedies.fine_tuning.torch_model import TorchModel, to_array

BATCH_SIZE = 16
_PIXELS_PER_PASS = {"cpu": 2**19, "cuda": 2**22}
"""Bounds the activations' memory. A batch of more pixels accumulates its gradient over several passes."""
_MAX_CACHE_BYTES = 2**31


class DrawnImage(NamedTuple):
    image_index: int
    image: ResizedImage
    is_augmented: bool


class BatchRunner:
    """Runs batches, and caches the images and the original model's tensors up to `_MAX_CACHE_BYTES`."""

    def __init__(
        self, model: AnyModel, torch_model: TorchModel, images: Sequence[ImageReader], originals: TorchTensors
    ) -> None:
        self._preprocessor = model.preprocessor
        self._torch_model = torch_model
        self._images = images
        self._originals = originals
        self._resized_images: dict[int, ResizedImage] = {}
        self._pixels: dict[int, Pixels] = {}
        self._original_tensors: dict[int, Tensors] = {}
        self._free_bytes = _MAX_CACHE_BYTES

    def split_batch(
        self, image_indexes: Ints, device: torch.device, generator: np.random.Generator | None
    ) -> Iterator[Sequence[DrawnImage]]:
        """Load the images, augmented if there is a `generator`, and yield each pass's, which have one input size."""
        draws = [
            DrawnImage(index, self._load_augmented_image(index, generator), True)
            if generator
            else DrawnImage(index, self._load_image(index), False)
            for index in image_indexes.tolist()
        ]

        def get_input_size(draw: DrawnImage) -> tuple[int, int]:
            return draw.image.transform.input_size

        for size, grouped_draws in itertools.groupby(sorted(draws, key=get_input_size), get_input_size):
            pass_size = max(_PIXELS_PER_PASS[device.type] // math.prod(size), 1)
            group = list(grouped_draws)
            yield from (group[start : start + pass_size] for start in range(0, len(group), pass_size))

    def accumulate_gradients(self, draws: Sequence[DrawnImage], weights: TorchTensors, objective: Objective) -> float:
        """Backpropagate the loss of one pass from `split_batch`, and return its value."""
        images = [draw.image for draw in draws]
        tensors = self._torch_model.run(images, weights)
        tensors |= {name: weights[name] for name in objective.tensor_names if name in weights}
        batch = Batch(
            np.array([draw.image_index for draw in draws]),
            [image.transform for image in images],
            {name: to_array(tensor) for name, tensor in tensors.items()},
            functools.cache(lambda: self._get_original_tensors(draws)),
        )
        if not all(np.isfinite(values).all() for values in batch.tensors.values()):
            return math.nan
        value, gradients = objective.compute_loss(batch)
        names = [name for name in gradients if tensors[name].requires_grad]
        torch.autograd.backward(
            [tensors[name] for name in names],
            [torch.from_numpy(gradients[name] / BATCH_SIZE).to(tensors[name]) for name in names],
        )
        return value

    def _load_image(self, image_index: int) -> ResizedImage:
        if image_index in self._resized_images:
            return self._resized_images[image_index]
        image = self._preprocessor.resize_image(self._images[image_index]())
        if self._reserve_bytes(image.planes.nbytes):
            self._resized_images[image_index] = image
        return image

    def _load_augmented_image(self, image_index: int, generator: np.random.Generator) -> ResizedImage:
        pixels = self._pixels.get(image_index)
        if pixels is None:
            pixels = self._images[image_index]()
            if self._reserve_bytes(pixels.nbytes):
                self._pixels[image_index] = pixels
        return self._preprocessor.resize_image(augment_image(pixels, generator))

    def _get_original_tensors(self, draws: Sequence[DrawnImage]) -> Tensors:
        """Those of an augmented image are never cached, since it differs in each draw."""
        entries = [self._original_tensors.get(draw.image_index, {}) for draw in draws]
        if missing_rows := [row for row, entry in enumerate(entries) if not entry]:
            with torch.no_grad():
                tensors = self._torch_model.run([draws[row].image for row in missing_rows], self._originals)
            for tensor_row, row in enumerate(missing_rows):
                entries[row] = entry = {name: to_array(tensor[tensor_row]).copy() for name, tensor in tensors.items()}
                if not draws[row].is_augmented and self._reserve_bytes(sum(array.nbytes for array in entry.values())):
                    self._original_tensors[draws[row].image_index] = entry
        return {name: np.stack([entry[name] for entry in entries]) for name in entries[0]}

    def _reserve_bytes(self, byte_count: int) -> bool:
        self._free_bytes -= byte_count
        return self._free_bytes >= 0
