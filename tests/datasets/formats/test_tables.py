"""A model's predictions are never read as its labels."""

import pytest
from support.dataset_layouts import build_image_tree, get_present_class_names, write_tree
from support.toy_models import save_region_classifier

import auditor
from auditor.datasets import read_dataset

CLASS_TREE = build_image_tree(stems=["cat/a", "dog/b"])


def list_labels(dataset):
    return [label for labels in get_present_class_names(dataset).values() for label in labels]


@pytest.mark.parametrize(
    ("name", "text", "expected_labels"),
    [
        ("results.csv", "image,label,confidence\na.jpg,x,0.9\nb.jpg,y,0.8", ["cat", "dog"]),
        ("results.csv", "image;predicted_class\na.jpg;x\nb.jpg;y", ["cat", "dog"]),
        ("results.csv", "image,label,prediction,confidence\na.jpg,x,y,0.9\nb.jpg,y,y,0.8", ["x", "y"]),
        ("results.csv", "image,label,true_label,confidence\na.jpg,y,x,0.9\nb.jpg,y,y,0.8", ["x", "y"]),
        ("results.csv", "image,class_index,ground_truth\na.jpg,1,x\nb.jpg,1,y", ["x", "y"]),
        ("labels.csv", "image,label,confidence\na.jpg,x,3\nb.jpg,y,5", ["x", "y"]),
        ("animals.csv", "image,predator,prey\na.jpg,1,0\nb.jpg,0,1", ["predator", "prey"]),
    ],
)
def test_read_dataset_distinguishes_labels_from_predictions(tmp_path, name, text, expected_labels):
    assert list_labels(read_dataset(write_tree(tmp_path, CLASS_TREE | {name: text}))) == expected_labels


def test_read_dataset_skips_own_predictions_only_if_unmodified(tmp_path):
    root = write_tree(tmp_path / "data", build_image_tree(stems="ab"))
    model_path = save_region_classifier(tmp_path / "model.onnx", [(0, 0, 64, 32), (0, 32, 64, 64)], gain=30)
    path = root / "labels.csv"
    auditor.predict(model_path, root, path, names=["left", "right"], recipe="imagenet", progress=False)
    assert read_dataset(root).annotation_type == "none"

    path.write_text(path.read_text().splitlines()[0] + "\na.jpg,0,left,1,1\nb.jpg,1,right,1,2\n")

    assert list_labels(read_dataset(root)) == ["left", "right"]


def test_read_dataset_takes_only_column_beside_boxes_as_labels(tmp_path):
    tree = build_image_tree(stems="a") | {"x.csv": "filename,cell_type,xmin,xmax,ymin,ymax\na.jpg,WBC,1,20,2,12"}

    dataset = read_dataset(write_tree(tmp_path, tree))

    assert (dataset.annotation_type, dataset.class_names) == ("boxes", ("WBC",))
