"""Measure the search for duplicates, its growth, and the queue of wrong labels. See docs/integrity.md."""

import argparse
import collections
import io
import tempfile
from pathlib import Path

import numpy as np
from common import load_model, print_table, time_call
from PIL import Image, ImageEnhance

from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from auditor.core.image_file import ImageFile
from auditor.core.images import IMAGE_SUFFIXES, read_image
from auditor.core.progress import enable_progress
from auditor.datasets import read_dataset
from auditor.integrity.duplicates import NO_MATCH, find_duplicates
from auditor.integrity.label_queue import rank_multi_labels, rank_single_labels

TUNING_IMAGE_COUNT = 80
"""The first COCO photos by name, on which the tolerances were set."""
CROP_SIDE = 48
NOISE_RATES = (0.05, 0.2)
IMAGES_PER_CLASS = 150
SQUEEZENET_RECIPE = Recipe(
    name="squeezenet",
    input=PreprocessingConfig(channels="bgr", mean=(103.939, 116.779, 123.68), std=(1, 1, 1), size=(224, 224)),
    output=ClassificationDecoderConfig(activation="softmax"),
)


def list_images(directory):
    return sorted(path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def list_photos(data_directory):
    return list_images(data_directory / "coco/images")[TUNING_IMAGE_COUNT:] + list_images(data_directory / "imagenet")


def resize_image(image, rng):
    scale = rng.uniform(0.3, 1.5)
    resampling = rng.choice([Image.Resampling.BICUBIC, Image.Resampling.HAMMING, Image.Resampling.BOX])
    return image.resize((round(image.width * scale), round(image.height * scale)), int(resampling))


def stretch_image(image, rng):
    return image.resize((int(rng.choice([224, 416, 640])),) * 2, Image.Resampling.BICUBIC)


def reorient_image(image, rng):
    return image.transpose(Image.Transpose(int(rng.integers(len(Image.Transpose)))))


def change_brightness(image, rng):
    return ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15))


def encode_image(image, rng, format_name):
    buffer = io.BytesIO()
    image.save(buffer, format_name, quality=int(rng.integers(50, 96)))
    return buffer.getvalue()


TRANSFORMS = {
    "JPEG, quality 50 to 95": ((), "JPEG"),
    "WebP, quality 50 to 95": ((), "WEBP"),
    "Resized by 0.3 to 1.5": ((resize_image,), "JPEG"),
    "Stretched to a square": ((stretch_image,), "JPEG"),
    "Flipped or turned": ((reorient_image,), "JPEG"),
    "Brightness within 15%": ((change_brightness,), "JPEG"),
    "Resized, flipped and brightened": ((resize_image, reorient_image, change_brightness), "JPEG"),
}


def measure_duplicates(arguments):
    rng = np.random.default_rng(arguments.seed)
    paths = list_photos(arguments.data_directory)
    photo_count = len(paths)
    names = [list(TRANSFORMS)[index % len(TRANSFORMS)] for index in rng.permutation(photo_count)]
    for index, name in enumerate(names):
        image = Image.fromarray(read_image(paths[index]))
        steps, format_name = TRANSFORMS[name]
        for step in steps:
            image = step(image, rng)
        paths.append(arguments.work_directory / f"{index}.{format_name.lower()}")
        paths[-1].write_bytes(encode_image(image, rng, format_name))
    originals = find_duplicates(list(map(ImageFile, paths))).original_indexes
    is_found = originals[photo_count:] == np.arange(photo_count)
    found_counts = collections.Counter(name for name, found in zip(names, is_found, strict=True) if found)
    rows = [(name, names.count(name), f"{found_counts[name] / names.count(name):.1%}") for name in TRANSFORMS]
    print_table(("Copy", "Planted", "Found"), [*rows, ("All", photo_count, f"{is_found.mean():.1%}")])
    marked_indexes = np.flatnonzero(originals != NO_MATCH)
    false_indexes = [index for index in marked_indexes if index % photo_count != originals[index] % photo_count]
    print(f"False: {len(false_indexes)} of {len(marked_indexes)} marked")


def measure_similar_images(arguments):
    rows = []
    for directory in arguments.directories:
        images = list(map(ImageFile, list_images(directory)))
        search = find_duplicates(images)
        pairs = [(images[i], images[j]) for i, j in enumerate(search.original_indexes) if j != NO_MATCH]
        near_pairs = [(copy, original) for copy, original in pairs if copy.sha256 != original.sha256]
        rows.append(
            (directory.name, len(images), search.candidate_count, len(pairs) - len(near_pairs), len(near_pairs))
        )
        for copy, original in near_pairs:
            print(copy.path, original.path)
    print_table(("Set", "Images", "Candidates", "Identical", "Near"), rows)


def write_crops(photos, count, directory, rng):
    """Of each ten images, six are crops, one is a copy of a crop, and three would defeat a hash table."""

    def draw_crop():
        photo = photos[rng.integers(len(photos))]
        side = rng.uniform(0.3, 0.9) * min(photo.size)
        left, top = rng.uniform(0, np.subtract(photo.size, side))
        return photo.resize((CROP_SIDE, CROP_SIDE), box=(left, top, left + side, top + side))

    def add_noise(pixels, deviation):
        return Image.fromarray((pixels + rng.normal(0, deviation, (CROP_SIDE, CROP_SIDE, 1))).clip(0, 255).astype("u1"))

    static_scene = draw_crop()
    paths = []
    for _ in range(count // 10):
        crops = [draw_crop() for _ in range(6)]
        blank_image = add_noise(np.full(3, 20), 1)
        for image in (*crops, reorient_image(crops[0], rng), static_scene, blank_image, add_noise(static_scene, 12)):
            paths.append(directory / f"{len(paths)}.jpg")
            image.save(paths[-1], quality=90)
    return paths


def measure_growth(arguments):
    rng = np.random.default_rng(arguments.seed)
    photos = [Image.fromarray(read_image(path, 160)) for path in list_photos(arguments.data_directory)]
    rows = []
    for count in (5000, 50_000):
        paths = write_crops(photos, count, arguments.work_directory, rng)
        seconds, search = time_call(find_duplicates, list(map(ImageFile, paths)))
        found_fraction = (search.original_indexes[6::10] == np.arange(0, count, 10)).mean()
        counts = (count, count * (count - 1) // 2, search.comparison_count, search.candidate_count)
        rows.append((*(f"{value:,}" for value in counts), f"{found_fraction:.1%}", f"{seconds:.0f}"))
    print_table(("Images", "All pairs", "Fingerprints compared", "Candidates", "Copies found", "Seconds"), rows)


def classify_images(data_directory, paths):
    model = load_model(data_directory / "models/squeezenet-fp16/SqueezeNet_fp16.onnx", SQUEEZENET_RECIPE)
    return np.array([model.classify_image(read_image(path)) for path in paths], np.float32)


def generate_single_label_cases(arguments):
    """Yield a name, probabilities and classes. Other sets get a cross-validated linear layer on SqueezeNet's output."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import cross_val_predict

    paths = list_images(arguments.data_directory / "imagenet")  # in order of class, for every fifth class
    probabilities = classify_images(arguments.data_directory, paths)[:, ::5].clip(1e-12)
    yield "ImageNet", probabilities / probabilities.sum(axis=1, keepdims=True), np.arange(len(paths))
    for directory in arguments.directories:
        paths_by_class = [list_images(child)[:IMAGES_PER_CLASS] for child in sorted(directory.iterdir())]
        classes = np.repeat(np.arange(len(paths_by_class)), list(map(len, paths_by_class)))
        outputs = classify_images(arguments.data_directory, [path for paths in paths_by_class for path in paths])
        layer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
        yield directory.name, cross_val_predict(layer, np.log(outputs + 1e-7), classes, method="predict_proba"), classes


def draw_wrong_classes(noise_name, probabilities, classes, rng):
    class_count = probabilities.shape[1]
    if noise_name == "Uniform":
        return (classes + rng.integers(1, class_count, len(classes))) % class_count
    if noise_name == "To one random class":
        return ((np.arange(class_count) + rng.integers(1, class_count, class_count)) % class_count)[classes]
    confusions = np.eye(class_count)[classes].T @ probabilities
    np.fill_diagonal(confusions, -1)
    return confusions.argmax(axis=1)[classes]


def compute_queue_ap(queue, is_wrong):
    """A wrong label that is not in the queue adds a precision of 0."""
    is_hit = is_wrong[list(dict.fromkeys(queue.image_indexes.tolist()))]
    return (np.cumsum(is_hit) / np.arange(1, len(is_hit) + 1))[is_hit].sum() / is_wrong.sum()


def measure_single_label_queue(arguments):
    from cleanlab.rank import get_label_quality_scores
    from sklearn.metrics import average_precision_score

    rows = []
    for name, probabilities, classes in generate_single_label_cases(arguments):
        image_indexes = np.arange(len(classes))
        clean_queue = rank_single_labels(probabilities, classes, image_indexes)
        print(f"{name}: accuracy {clean_queue.agreement:.3f}, finding on the given labels: {clean_queue.has_evidence}")
        for noise_name in ("Uniform", "To one random class", "To the most confused class"):
            for rate in NOISE_RATES:
                results = []
                for seed in range(arguments.seed, arguments.seed + arguments.seed_count):
                    rng = np.random.default_rng(seed)
                    is_wrong = rng.permutation(len(classes)) < rate * len(classes)
                    labels = np.where(is_wrong, draw_wrong_classes(noise_name, probabilities, classes, rng), classes)
                    peer_aps = [
                        average_precision_score(
                            is_wrong, -get_label_quality_scores(labels, probabilities, method=method)
                        )
                        for method in ("self_confidence", "normalized_margin")
                    ]
                    queue = rank_single_labels(probabilities, labels, image_indexes)
                    results.append([compute_queue_ap(queue, is_wrong), *peer_aps])
                rows.append((name, noise_name, f"{rate:.0%}", *(f"{ap:.3f}" for ap in np.mean(results, axis=0))))
    print_table(("Set", "Noise", "Rate", "Ours", "cleanlab", "cleanlab, by margin"), rows)


def measure_multi_label_queue(arguments):
    """A detector's top score for each class serves as a multi-label classifier. Images are ranked, as cleanlab does."""
    from cleanlab.multilabel_classification.rank import get_label_quality_scores
    from sklearn.metrics import average_precision_score

    dataset = read_dataset(arguments.data_directory / "coco/instances_500.json")
    model = load_model(arguments.data_directory / "models/yolox-nano/yolox_nano.onnx", "yolox")
    probabilities = np.zeros((len(dataset.samples), len(dataset.class_names)))
    is_present = np.zeros(probabilities.shape, bool)
    for index, sample in enumerate(dataset.samples):
        detections = model.detect_objects(read_image(sample.path))
        np.maximum.at(probabilities[index], detections.labels, detections.scores)
        is_present[index, list(sample.present_classes)] = True
    indexes = list(map(np.arange, probabilities.shape))
    print(f"Finding on the given labels: {rank_multi_labels(probabilities, is_present, *indexes).has_evidence}")
    rows = []
    for deletion_rate, insertion_rate in ((0.1, 0), (0, 0.1), (0.1, 0.1)):
        results = []
        for seed in range(arguments.seed, arguments.seed + arguments.seed_count):
            rates = np.where(is_present, deletion_rate, insertion_rate * is_present.mean())
            is_flipped = np.random.default_rng(seed).random(rates.shape) < rates
            is_labeled = is_present ^ is_flipped
            peer_scores = get_label_quality_scores([row.nonzero()[0].tolist() for row in is_labeled], probabilities)
            is_wrong = is_flipped.any(axis=1)
            queue = rank_multi_labels(probabilities, is_labeled, *indexes)
            results.append([compute_queue_ap(queue, is_wrong), average_precision_score(is_wrong, -peer_scores)])
        rows.append(
            (f"{deletion_rate:.0%}", f"{insertion_rate:.0%}", *(f"{ap:.3f}" for ap in np.mean(results, axis=0)))
        )
    print_table(("Deleted", "Inserted", "Ours", "cleanlab"), rows)


MEASUREMENTS = {
    "duplicates": measure_duplicates,
    "similar": measure_similar_images,
    "growth": measure_growth,
    "single-label": measure_single_label_queue,
    "multi-label": measure_multi_label_queue,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("directories", nargs="*", type=Path, help="further image sets, with a directory for each class")
    parser.add_argument("--data", dest="data_directory", type=Path)
    parser.add_argument("--seed", type=int, default=200)
    parser.add_argument("--seeds", dest="seed_count", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, enable_progress(False):
        arguments.work_directory = Path(directory)
        MEASUREMENTS[arguments.measurement](arguments)


if __name__ == "__main__":
    main()
