"""Shuffles the labels of a fifth of the classes. With many more, the audit rejects the recipe and runs no check."""

from collections import Counter

import numpy as np

_SHUFFLED_FRACTION = 0.2


def shuffle_coco_labels(coco, seed):
    """Move the boxes of some categories, and always of the most frequent one, to other images, in place."""
    rng = np.random.default_rng(seed)
    images = {image["id"]: image for image in coco["images"]}
    targets = dict(zip(images, rng.permutation(list(images)).tolist(), strict=True))
    shuffled_ids = {category["id"] for category in coco["categories"] if rng.random() < _SHUFFLED_FRACTION}
    shuffled_ids.add(Counter(annotation["category_id"] for annotation in coco["annotations"]).most_common(1)[0][0])
    for annotation in coco["annotations"]:
        if annotation["category_id"] in shuffled_ids:
            source, target = images[annotation["image_id"]], images[targets[annotation["image_id"]]]
            scale = [target[key] / source[key] for key in ("width", "height")] * 2
            annotation.pop("segmentation", None)
            annotation.update(image_id=target["id"], bbox=np.multiply(annotation["bbox"], scale).tolist())


def shuffle_class_directories(image_directory, seed):
    """Permute the images of some class directories among those directories."""
    rng = np.random.default_rng(seed)
    directories = [directory for directory in sorted(image_directory.iterdir()) if rng.random() < _SHUFFLED_FRACTION]
    paths = [path for directory in directories for path in sorted(directory.iterdir())]
    for path, target_index in zip(paths, rng.permutation(len(paths)), strict=True):
        path.rename(paths[target_index].parent / path.name)
