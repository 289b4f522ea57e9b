"""Contextual bias, trained into a network on pairs of photos."""

import itertools

import numpy as np
from common import load_model
from PIL import Image

from auditor.core.images import read_image
from auditor.datasets import read_dataset
from remedies_trials.cifar import CLASS_NAMES, build_recipe, read_photo, split_photos, train_vendor_model, write_images
from remedies_trials.runs import format_rows, list_written_models, run_remedy

PAIRS = (("cat", "truck"), ("bird", "ship"), ("deer", "automobile"))
CO_OCCURRENCE_RATE = 0.95
INPUT_SIZE = 64, 128
IMAGE_COUNT = 3000
TEST_IMAGE_COUNT = 1500


def generate_mosaics(pool, count, generator, *, is_biased):
    """Each has two photos side by side: a subject and a context, or another class in place of either."""
    filler_names = sorted(set(CLASS_NAMES).difference(*PAIRS))
    for _ in range(count):
        subject_index, context_index = generator.integers(len(PAIRS) + 1, size=2)
        if is_biased:
            shift = 0 if generator.random() < CO_OCCURRENCE_RATE else generator.integers(1, len(PAIRS) + 1)
            context_index = (subject_index + shift) % (len(PAIRS) + 1)
        names = [PAIRS[index][role] for role, index in enumerate((subject_index, context_index)) if index < len(PAIRS)]
        names = generator.permutation([*names, *generator.choice(filler_names, 2 - len(names))]).tolist()
        tiles = [np.asarray(read_photo(pool, name)) for name in names]
        yield Image.fromarray(np.hstack(tiles)), names


def measure_pair_ap(model_path, recipe, data):
    """Return the mean exclusive and co-occur AP, by scikit-learn."""
    from sklearn.metrics import average_precision_score

    samples = read_dataset(data).samples
    model = load_model(model_path, recipe)
    scores = np.array([model.classify_image(read_image(sample.path)) for sample in samples])
    pair_ap = []
    for pair in PAIRS:
        subject_index, context_index = map(CLASS_NAMES.index, pair)
        has_subject, has_context = (
            np.array([index in sample.present_classes for sample in samples])
            for index in (subject_index, context_index)
        )
        subsets = (~has_subject | ~has_context, ~has_subject | has_context)
        pair_ap.append([average_precision_score(has_subject[rows], scores[rows, subject_index]) for rows in subsets])
    return np.mean(pair_ap, axis=0)


def benchmark_bias(arguments, root):
    """The twin is trained like the biased model, on mosaics whose contexts are independent of their subjects."""
    recipe = build_recipe("sigmoid", INPUT_SIZE)
    count = arguments.count or IMAGE_COUNT
    for seed in arguments.seeds:
        directory, generator = root / str(seed), np.random.default_rng(seed)
        vendor_pool, user_pool, test_pool = split_photos(arguments.paths[1], generator)
        biased, unbiased, data, test, biased_test = (
            write_images(directory / name, generate_mosaics(pool, image_count, generator, is_biased=is_biased))
            for name, pool, image_count, is_biased in (
                ("biased", vendor_pool, count, True),
                ("unbiased", vendor_pool, count, False),
                ("data", user_pool, count, True),
                ("test", test_pool, TEST_IMAGE_COUNT, False),
                ("biased-test", test_pool, TEST_IMAGE_COUNT, True),
            )
        )
        model = train_vendor_model(arguments, biased, recipe, directory / "biased.onnx", seed)
        twin = train_vendor_model(arguments, unbiased, recipe, directory / "twin.onnx", seed)
        for key, value in zip(("exclusive_AP", "co_occur_AP"), measure_pair_ap(twin, recipe, test), strict=True):
            yield f"seed {seed}, unbiased twin", key, f"{100 * value:.1f}", *[""] * 6
        for layers, kind in itertools.product(("all", "last"), arguments.kinds or ("feature-split", "cam-overlap")):
            options = {"recipe": recipe, "test": test, "pairs": PAIRS, "layers": layers, "seed": seed}
            result = run_remedy(arguments, kind, model, data, directory, **options)
            yield from format_rows(f"seed {seed}, {kind}, {layers}", *result, "exclusive_AP", "co_occur_AP")
            if layers == "all":
                original, _, remedy = list_written_models(model, result[0], directory)
                before, after = (100 * measure_pair_ap(path, recipe, biased_test)[1] for path in (original, remedy))
                yield "", "co_occur_AP, biased test", f"{before:.1f}", "", f"{after:.1f}", *[""] * 4
