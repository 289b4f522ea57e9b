import pytest
from PIL import Image

from auditor.core.errors import DataError
from auditor.datasets import read_dataset


def read_table(directory, text):
    for name in "ab":
        Image.new("RGB", (200, 100)).save(directory / f"{name}.png")
    (directory / "_annotations.csv").write_text(text)
    return read_dataset(directory / "_annotations.csv")


def test_csv_reader_reads_retinanet_corners(tmp_path):
    dataset = read_table(tmp_path, "a.png,10,4,30,20,cat\nb.png,,,,,\na.png,50,40,90,80,dog\n")

    assert dataset.class_names == ("cat", "dog")
    assert [sample.annotations.boxes_xyxy.tolist() for sample in dataset.samples] == [
        [[10, 4, 30, 20], [50, 40, 90, 80]],
        [],
    ]


@pytest.mark.parametrize("text", ["a.png,50,40,20,20,cat\nb.png,5,4,20,20,cat\n", "a.png,0,0,1,1,0\nb.png,0,0,1,1,1\n"])
def test_csv_reader_rejects_other_tables_without_header(tmp_path, text):
    with pytest.raises(DataError):
        read_table(tmp_path, text)
