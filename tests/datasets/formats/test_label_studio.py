import json
import zlib

import numpy as np
import pytest
from PIL import Image

from auditor.core.errors import DataError
from auditor.datasets import ExclusionReason, InputType, build_object_mask, read_dataset


def build_result(result_type, label, control_name="label", **value):
    return {
        "type": result_type,
        "from_name": control_name,
        "original_width": 200,
        "original_height": 100,
        "value": {result_type: [label], **value},
    }


def build_task(name, *result_lists, was_cancelled=False):
    annotations = [{"result": results, "was_cancelled": was_cancelled} for results in result_lists]
    return {"annotations": annotations, "data": {"image": f"/data/upload/1/{zlib.crc32(name.encode()):08x}-{name}.png"}}


def read_tasks(directory, **tasks):
    for name in tasks:
        Image.new("RGB", (200, 100)).save(directory / f"{name}.png")
    (directory / "project-1.json").write_text(json.dumps(list(tasks.values())))
    return read_dataset(directory)


@pytest.mark.parametrize(
    ("result", "expected_box"),
    [
        (build_result("rectanglelabels", "cat", x=25, y=10, width=10, height=30), [50, 10, 70, 40]),
        (build_result("rectanglelabels", "cat", x=25, y=10, width=10, height=30, rotation=90), [20, 10, 50, 30]),
        (build_result("polygonlabels", "cat", points=[[10, 10], [50, 20], [20, 60]]), [20, 10, 100, 60]),
        (build_result("ellipselabels", "cat", x=50, y=50, radiusX=10, radiusY=5, rotation=90), [95, 30, 105, 70]),
    ],
)
def test_label_studio_reader_converts_percentages_to_pixels(tmp_path, result, expected_box):
    dataset = read_tasks(tmp_path, a=build_task("a", [result]))

    assert dataset.class_names == ("cat",)
    np.testing.assert_allclose(dataset.samples[0].annotations.boxes_xyxy, [expected_box])


def test_label_studio_reader_distinguishes_negatives_from_unlabeled_tasks(tmp_path):
    box = build_result("rectanglelabels", "cat", x=25, y=10, width=10, height=30)

    dataset = read_tasks(
        tmp_path,
        twice=build_task("twice", [box], [box]),
        negative=build_task("negative", []),
        skipped=build_task("skipped", [], was_cancelled=True),
        predicted=build_task("predicted") | {"predictions": [{"result": [box]}]},
    )

    assert [len(sample.annotations) for sample in dataset.samples] == [1, 0]
    assert dataset.get_account(InputType.IMAGE).excluded_counts[ExclusionReason.UNLABELED_IMAGE] == 2


def test_label_studio_reader_marks_annotators_who_disagree(tmp_path):
    cat, dog = build_result("choices", "cat"), build_result("choices", "dog")

    dataset = read_tasks(tmp_path, a=build_task("a", [cat], [cat]), b=build_task("b", [cat], [dog]))

    assert [sample.has_differing_entries for sample in dataset.samples] == [False, True]


@pytest.mark.parametrize("result", [build_result("brushlabels", "cat"), build_result("choices", "blurry", "quality")])
def test_label_studio_reader_rejects_results_that_it_cannot_interpret(tmp_path, result):
    with pytest.raises(DataError):
        read_tasks(tmp_path, a=build_task("a", [build_result("choices", "cat"), result]))


def encode_brush_mask(alpha):
    """Write each row of an RGBA image as one repeated value if it is empty, and otherwise as literal values."""
    bits = f"{alpha.size * 4:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    for row in alpha:
        values = [value for opacity in row.tolist() for value in (9, 9, 9, opacity)] if row.any() else [0]
        bits += f"{not row.any():b}11{row.size * 4 - 1:016b}" + "".join(f"{value:08b}" for value in values)
    return np.packbits(list(map(int, bits))).tolist()


def test_label_studio_reader_decodes_brush_masks(tmp_path):
    alpha = np.zeros((100, 200), np.uint8)
    alpha[20:30, 50:70] = np.random.default_rng(0).choice([0, 30, 200, 255], (10, 20))

    dataset = read_tasks(
        tmp_path, a=build_task("a", [build_result("brushlabels", "cat", rle=encode_brush_mask(alpha))])
    )

    assert dataset.samples[0].annotations.boxes_xyxy.tolist() == [[50, 20, 70, 30]]
    assert np.array_equal(build_object_mask(dataset.samples[0], 0), alpha > 127)


@pytest.mark.parametrize(("shape", "byte_count"), [((100, 200), 100), ((100, 200), 5), ((50, 200), None)])
def test_label_studio_reader_rejects_corrupt_brush_mask(tmp_path, shape, byte_count):
    rle = encode_brush_mask(np.zeros(shape, np.uint8))[:byte_count]

    with pytest.raises(DataError, match="200×100"):
        read_tasks(tmp_path, a=build_task("a", [build_result("brushlabels", "cat", rle=rle)]))


def test_label_studio_reader_joins_the_results_of_one_region(tmp_path):
    geometry = {"x": 25, "y": 10, "width": 10, "height": 30}
    results = [
        build_result("rectangle", None) | {"value": geometry},
        build_result("labels", "cat", **geometry),
        build_result("choices", "Difficult", **geometry),
    ]

    dataset = read_tasks(tmp_path, a=build_task("a", [result | {"id": "r1"} for result in results]))

    assert dataset.class_names == ("cat",)
    assert dataset.samples[0].annotations.is_difficult.tolist() == [True]


def test_label_studio_reader_prefers_annotation_marked_as_ground_truth(tmp_path):
    task = build_task("a", [build_result("choices", "cat")], [build_result("choices", "dog")])
    task["annotations"][1]["ground_truth"] = True

    assert read_tasks(tmp_path, a=task).class_names == ("dog",)


@pytest.mark.parametrize(
    ("output", "expected_boxes"),
    [
        ("cat", []),
        ({"choices": ["cat"]}, []),
        (
            [
                {"x": 25, "y": 10, "width": 10, "height": 30, "rotation": 0, "rectanglelabels": ["cat"]}
                | {"original_width": 200, "original_height": 100}
            ],
            [[50, 10, 70, 40]],
        ),
    ],
)
def test_label_studio_reader_reads_json_min(tmp_path, output, expected_boxes):
    rows = {
        name: {"photo": f"{name}.png", "camera": "north", "id": 1} | fields | {"created_at": "2024", "lead_time": 2.5}
        for name, fields in (
            ("a", {"label": output, "annotator": 1, "annotation_id": 7}),
            ("b", {"annotator": None, "annotation_id": None}),
        )
    }

    dataset = read_tasks(tmp_path, **rows)

    assert dataset.class_names == ("cat",)
    assert [sample.annotations.boxes_xyxy.tolist() for sample in dataset.samples] == [expected_boxes]
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.UNLABELED_IMAGE: 1}


def test_label_studio_reader_rejects_json_min_whose_sorted_keys_hide_the_control(tmp_path):
    row = {"annotation_id": 7, "annotator": 1, "choice": "cat", "id": 1, "image": "a.png", "site": "north"}

    with pytest.raises(DataError, match="'choice', 'site'"):
        read_tasks(tmp_path, a=row)


def test_label_studio_reader_counts_rectangle_with_null_height_as_lost(tmp_path):
    results = [build_result("rectanglelabels", "cat", x=25, y=10, width=10, height=height) for height in (30, None)]

    dataset = read_tasks(tmp_path, a=build_task("a", results))

    assert dataset.get_account(InputType.LABEL).excluded_counts == {ExclusionReason.IMPOSSIBLE_BOX: 1}
