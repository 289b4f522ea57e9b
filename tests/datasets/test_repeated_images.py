import pytest
from support.dataset_layouts import EXPECTED_BOXES, build_pet_coco, get_boxes_by_stem, read_tree

from auditor.datasets import ExclusionReason, InputType

CAT = {"bbox": [10, 4, 20, 16]}
DOG = {"bbox": [50, 10, 40, 20], "category_id": 7}


@pytest.mark.parametrize(
    ("first_annotations", "second_annotations"),
    [
        pytest.param([CAT, DOG], [CAT, DOG], id="copied"),
        pytest.param([CAT], [DOG], id="divided"),
        pytest.param([CAT, DOG], [{"bbox": [11, 4, 20, 16]}], id="second annotator"),
    ],
)
def test_image_listed_twice_counts_once_with_all_objects(tmp_path, first_annotations, second_annotations):
    content = build_pet_coco(*first_annotations, *(annotation | {"image_id": 50} for annotation in second_annotations))
    content["images"].append({"id": 50, "file_name": "./a.jpg"})

    dataset = read_tree(tmp_path, {"x.json": content})

    assert get_boxes_by_stem(dataset) == EXPECTED_BOXES
    assert [sample.alias_ids for sample in dataset.samples] == [(50,), ()]
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.DUPLICATE: 1}


def test_entries_of_different_sizes_with_one_name_are_lost(tmp_path):
    content = build_pet_coco()
    content["images"].append({"id": 50, "file_name": "a.jpg", "width": 200, "height": 80})

    account = read_tree(tmp_path, {"x.json": content}).get_account(InputType.IMAGE)

    assert account.excluded_counts == {ExclusionReason.AMBIGUOUS_IMAGE: 2}
