"""Seeded corruption of every input type. A reader may accept the input or raise `InputError`, and nothing else."""

import contextlib
import json
import os
import random
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.dataset_layouts import (
    IMAGE,
    IMAGE_SIZE,
    LAYOUTS,
    build_image_tree,
    build_pet_coco,
    format_cvat_xml,
    read_tree,
    write_tree,
)
from support.model_families import DETECTOR_FAMILIES, draw_rectangles, identify_file

from auditor import InputError
from auditor.adapters.model_file import ModelFile
from auditor.adapters.recipe_io import format_recipe_toml, load_recipe
from auditor.adapters.recipe_matching import RecipeMatcher
from auditor.adapters.runtime.device import select_device
from auditor.adapters.runtime.runner import Runner
from auditor.core.images import read_image, read_image_header
from auditor.core.shapes import Geometry
from auditor.datasets import build_label_shapes, build_object_mask, read_class_names, read_coco_results, read_dataset

ROUND_COUNT = int(os.environ.get("ONNX_AUDIT_FUZZ_ROUNDS", 20))
TOKEN_PATTERN = re.compile(r'"[^"\n]*"|[-+.\w]+|\s+|.')
REPLACEMENT_TOKENS = [
    *("", "0", "1", "-1", "0.5", "1e308", "-1e308", "9" * 25, "99999", "nan", "inf", "null", "true", "²", "٣", "\0"),
    *('""', '"a"', "[]", "{}", "[[]]", "[0]", "[1, 2, 3]", ",", "\n", "..", "/", "<a/>", "x" * 300),
]
FAMILY_NAMES = ["yolov8", "yolox", "yolov7 raw", "nanodet", "fastestdet", "detr with a mask", "tensorflow", "paddle"]
COCO_SEGMENTATIONS = [
    [[10, 4, 30, 4, 30, 20]],
    {"size": [40, 100], "counts": [5, 9, 3986]},
    {"size": [40, 100], "counts": "59bl3"},
]
CVAT_SHAPES_XML = (
    '<polygon label="a" points="1,1;30,2;20,20"/><ellipse label="a" cx="20" cy="20" rx="5" ry="9" rotation="30"/>'
    '<mask label="b" rle="1, 2, 3" left="4" top="5" width="3" height="2"/><tag label="c"/>'
)
LABELME_SHAPES = [
    {"label": "a", "points": [[1, 1], [30, 2], [20, 20], [2, 9]][:point_count], "shape_type": shape_type, "group_id": 1}
    for shape_type, point_count in (("polygon", 3), ("rectangle", 2), ("circle", 2), ("oriented_rectangle", 4))
]
LABEL_STUDIO_RESULTS = [
    {"from_name": "label", "original_width": 100, "original_height": 40, "value": {"labels": ["a"]} | value}
    for value in (
        {"x": 20, "y": 10, "width": 30, "height": 40, "rotation": 10},
        {"x": 50, "y": 50, "radiusX": 9, "radiusY": 20},
        {"points": [[1, 1], [30, 2], [20, 20]]},
        {"rle": [0, 0, 62, 128, 57, 27, 255, 249, 243, 255, 248]},
    )
]
TREES = {name: layout.tree for name, layout in LAYOUTS.items()} | {
    "COCO segmentations": build_image_tree()
    | {"x.json": build_pet_coco(*({"segmentation": segmentation} for segmentation in COCO_SEGMENTATIONS))},
    "CVAT shapes": build_image_tree() | {"x.xml": format_cvat_xml(CVAT_SHAPES_XML)},
    "DOTA": build_image_tree() | {"a.txt": "gsd:0.1\n20 4 30 14 20 24 10 14 ship 0\n5 4 9 4 9 24 5 14 car 1\n"},
    "LabelMe": build_image_tree() | {"a.json": {"shapes": LABELME_SHAPES, "imageWidth": 100, "imageHeight": 40}},
    "Label Studio": build_image_tree()
    | {"x.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": LABEL_STUDIO_RESULTS}]}]},
    "YOLO polygons": build_image_tree("images/") | {"labels/a.txt": "0 0.1 0.1 0.5 0.1 0.5 0.6\n"},
    "CSV of class indexes": build_image_tree() | {"x.csv": "file_name,class_index,name\na.jpg,3,cat\nb.jpg,5,dog\n"},
    "CSV of indicators": build_image_tree() | {"x.csv": "image,cat,dog\na.jpg,1,0\nb.jpg,0,1\n"},
}


def generate_corrupt_texts(text):
    """Yield copies of `text` in which up to three tokens are replaced, removed or duplicated."""
    rng = random.Random(text)
    tokens = TOKEN_PATTERN.findall(text)
    value_indexes = [index for index, token in enumerate(tokens) if re.search(r"\w", token)] or [0]
    for _ in range(ROUND_COUNT):
        corrupt_tokens = tokens.copy() or [""]
        for _ in range(rng.choice((1, 1, 2, 3))):
            index = rng.choice(value_indexes) if rng.random() < 0.8 else rng.randrange(len(corrupt_tokens))
            candidates = (rng.choice(REPLACEMENT_TOKENS), rng.choice(REPLACEMENT_TOKENS), rng.choice(corrupt_tokens))
            corrupt_tokens[index] = rng.choice(candidates)
        yield "".join(corrupt_tokens)


def generate_corrupt_bytes(content):
    """Yield copies of `content` in which up to four bytes are replaced, half of them within the header."""
    rng = random.Random(len(content))
    for _ in range(ROUND_COUNT):
        corrupt_content = bytearray(content)
        for _ in range(rng.randint(1, 4)):
            value = rng.randrange(256)
            index_limit = min(len(content), rng.choice((200, len(content))))
            corrupt_content[rng.randrange(index_limit)] = value
        yield bytes(corrupt_content)


def corrupt_tensor(original, rng):
    """Return a copy with extreme values, a truncated axis or a different rank."""
    tensor = original.copy()
    mutation = rng.choice(["values", "values", "values", "truncate", "truncate", "reshape"])
    if mutation == "values" and tensor.dtype.kind == "f":
        value = rng.choice([np.nan, np.inf, -np.inf, 3e38, -3e38, -1, 0, 0.5, 1])
        tensor[rng.random(tensor.shape) < rng.choice([0.001, 0.1, 1])] = value
        return tensor
    if mutation == "reshape":
        return [tensor.ravel(), tensor.T, tensor[None], np.array(tensor.flat[0])][rng.integers(4)]
    axis = rng.integers(tensor.ndim)
    return tensor.take(range(rng.choice([0, 1, tensor.shape[axis] - 1])), axis)


@contextlib.contextmanager
def allow_input_error(corrupt_input):
    """Suppress a complete `InputError`, and attach `corrupt_input` to any other exception."""
    try:
        yield
    except InputError as error:
        assert error.cause
        assert error.fix
    except BaseException as error:
        error.add_note(repr(corrupt_input)[:2000])
        raise


def assert_sample_is_valid(sample, class_count):
    min_xy = sample.annotations.boxes_xyxy[:, :2]
    max_xy = sample.annotations.boxes_xyxy[:, 2:]
    assert np.isfinite(sample.annotations.boxes_xyxy).all()
    assert (max_xy > min_xy).all()
    assert (min_xy < IMAGE_SIZE).all()
    assert (max_xy > 0).all()
    assert {*sample.annotations.labels, *sample.present_classes} <= set(range(class_count))
    for annotation_index in range(len(sample.annotations)):
        assert build_object_mask(sample, annotation_index).shape == IMAGE_SIZE[::-1]
    for geometry in Geometry:
        assert np.isfinite(build_label_shapes([sample], geometry).shapes.compute_areas()).all()


def assert_detections_are_valid(detections):
    assert (detections.scores > 0).all()
    assert (detections.scores <= 1.02).all()
    assert (detections.labels >= 0).all()
    assert (detections.boxes_xyxy >= 0).all()
    assert (detections.boxes_xyxy <= np.array([256, 128, 256, 128]) + 1e-6).all()


@pytest.mark.parametrize("tree", TREES.values(), ids=TREES)
def test_read_dataset_returns_valid_samples_for_corrupt_annotations(tmp_path, tree):
    root = write_tree(tmp_path, tree)
    for path in (root / relative_path for relative_path, content in tree.items() if content is not IMAGE):
        original_text = path.read_text()
        for text in generate_corrupt_texts(original_text):
            path.write_text(text)
            with allow_input_error(text):
                dataset = read_dataset(root)
                for sample in dataset.samples:
                    assert_sample_is_valid(sample, len(dataset.class_names))
        path.write_text(original_text)


@pytest.mark.parametrize("is_list", [True, False])
def test_read_coco_results_returns_finite_values_for_corrupt_file(tmp_path, is_list):
    dataset = read_tree(tmp_path, {"x.json": build_pet_coco()})
    results_path = tmp_path / "results.json"
    content = build_pet_coco({"bbox": [10, 4, 20, 16], "score": 0.5}, {"bbox": [1, 2, 30, 9], "score": 0.25})
    for text in generate_corrupt_texts(json.dumps(content["annotations"] if is_list else content)):
        results_path.write_text(text)
        with allow_input_error(text):
            results = read_coco_results(results_path, dataset)
            assert all(np.isfinite(values).all() for values in (*results.boxes_xyxy, *results.scores))


@pytest.mark.parametrize(
    ("file_name", "original_text"),
    [
        ("a.txt", "0: cat\n1: dog\n2: 'big bird'\n"),
        ("a.json", '{"id2label": {"0": "cat", "1": ["n01440764", "tench"]}}'),
        ("a.json", '[{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]'),
        ("a.yaml", "nc: 2\nnames:\n  0: cat\n  1: dog\n"),
    ],
)
def test_read_class_names_returns_strings_for_corrupt_file(tmp_path, file_name, original_text):
    path = tmp_path / file_name
    for text in generate_corrupt_texts(original_text):
        path.write_text(text)
        with allow_input_error(text):
            assert {type(name) for name in read_class_names(path)} == {str}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "bmp", "gif", "ppm", "jp2"])
def test_read_image_matches_header_size_for_corrupt_file(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(draw_rectangles(0).image[::8, ::8]).save(path, exif=exif)
    for content in generate_corrupt_bytes(path.read_bytes()):
        path.write_bytes(content)
        with allow_input_error(content):
            header = read_image_header(path)
            if header.width * header.height < 10**6:
                assert read_image(path).shape == (header.height, header.width, 3)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_read_image_header_ignores_orientation_tag_without_value(tmp_path):
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\x94\x01\0\x06\0\0\0\0\0\0"
    Image.new("RGB", (8, 4)).save(tmp_path / "a.jpg", exif=exif)

    assert read_image_header(tmp_path / "a.jpg") == (8, 4, 1)


@pytest.mark.parametrize("family_name", FAMILY_NAMES)
def test_detector_returns_valid_detections_for_corrupt_recipe(tmp_path, family_name):
    family = DETECTOR_FAMILIES[family_name]
    model_path = family.save(tmp_path / "model.onnx", shape=(1, 3, 128, 192))
    matcher = RecipeMatcher(Runner(ModelFile.from_path(model_path), select_device("cpu")), [draw_rectangles(0).image])
    recipe_path = tmp_path / "recipe.toml"
    lines = format_recipe_toml(load_recipe(family.recipe)).splitlines()
    assignment_indexes = [index for index, line in enumerate(lines) if " = " in line]
    rng = random.Random(family_name)
    for line_index in rng.choices(assignment_indexes, k=ROUND_COUNT):
        key, _, value = lines[line_index].partition(" = ")
        corrupt_line = f"{key} = {rng.choice(list(generate_corrupt_texts(value)))}"
        recipe_path.write_text("\n".join([*lines[:line_index], corrupt_line, *lines[line_index + 1 :]]))
        with allow_input_error(corrupt_line):
            model = matcher.match_declared_recipe(load_recipe(recipe_path)).model
            assert_detections_are_valid(model.detect_objects(draw_rectangles(1).image))


@pytest.mark.parametrize("family_name", FAMILY_NAMES)
def test_detector_returns_valid_detections_for_corrupt_outputs(tmp_path, family_name):
    family = DETECTOR_FAMILIES[family_name]
    model = identify_file(family.save(tmp_path / "model.onnx"), recipe=family.recipe).model
    transform, outputs = model.run_image(draw_rectangles(0).image)
    rng = np.random.default_rng(0)
    for output_name in rng.choice(list(outputs), 4 * ROUND_COUNT):
        tensor = corrupt_tensor(outputs[output_name], rng)
        with allow_input_error((output_name, tensor)):
            assert_detections_are_valid(
                model.postprocess_outputs(transform, outputs | {output_name: tensor}).detections
            )


def test_model_file_has_valid_fields_for_corrupt_file(tmp_path):
    path = DETECTOR_FAMILIES["paddle"].save(tmp_path / "model.onnx")
    original_content = path.read_bytes()
    with_corrupt_start = list(generate_corrupt_bytes(original_content))
    with_corrupt_end = [content[::-1] for content in generate_corrupt_bytes(original_content[::-1])]
    for content in with_corrupt_start + with_corrupt_end:
        path.write_bytes(content)
        with allow_input_error(content):
            model_file = ModelFile.from_path(path)
            assert isinstance(model_file.producer, str)
            assert all(isinstance(model_input.name, str) for model_input in model_file.inputs)
            assert isinstance(model_file.is_quantized, bool)
