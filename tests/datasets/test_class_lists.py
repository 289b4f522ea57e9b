import pytest
from support.dataset_layouts import write_tree

from auditor.core.errors import DataError
from auditor.datasets import read_class_names


def read_names_from(tmp_path, file_name, content):
    return read_class_names(write_tree(tmp_path, {file_name: content}) / file_name)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("x.txt", "cat\r\nhot dog\r\n"),
        ("x.txt", "n01440764 cat\nn01443537 hot dog"),
        ("x.txt", "{0: 'cat',\n 1: 'hot dog'}"),
        ("x.json", {"id2label": {"1": "hot dog", "0": "cat"}}),
        ("x.json", {"hot dog": 1, "cat": 0}),
        ("x.yaml", "names: [cat, hot dog]"),
    ],
)
def test_read_class_names_accepts_every_file_type(tmp_path, file_name, content):
    assert read_names_from(tmp_path, file_name, content) == ("cat", "hot dog")


@pytest.mark.parametrize(
    "text",
    [
        'Our classes,\n,\nid,name\n0,cat\n1,"big, dog"\n,\n',
        "sep=;\nName;Class ID;Checked\ncat;0;yes\nbig, dog;1;no",
        '"1.0","big, dog",\n"0.0","cat",',
        'name\ncat\n"big, dog"',
        "cat\nbig, dog",
    ],
)
def test_read_class_names_accepts_spreadsheet_export(tmp_path, text):
    assert read_names_from(tmp_path, "names.csv", text) == ("cat", "big, dog")


def test_read_class_names_keeps_number_that_is_part_of_name(tmp_path):
    assert read_names_from(tmp_path, "names.txt", "1 euro\n2 euro\n") == ("1 euro", "2 euro")


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [("0,cat,pet\n1,dog,pet", "`id,name`"), ("N/A,cat\n1,dog", "`id,name`"), ("0,cat\nN/A,dog", "'N/A'")],
)
def test_read_class_names_rejects_ambiguous_table(tmp_path, text, expected_value):
    with pytest.raises(DataError, match=expected_value):
        read_names_from(tmp_path, "names.csv", text)


def test_read_class_names_rejects_empty_line(tmp_path):
    with pytest.raises(DataError, match="line 3"):
        read_names_from(tmp_path, "x.txt", "cat\ndog\n\ncow")


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        ("# classes\ncat\ndog\n", ("cat", "dog")),
        ("## Pets\n# version 2\n\n0 cat\n1 dog\n", ("cat", "dog")),
        ("# pets\ncat\n# farm\ncow\n", ("cat", "cow")),
        ("Class names\ncat\n", ("cat",)),
        ("name\naddress\n", ("name", "address")),
        ('"classes"\ncat\n', ("classes", "cat")),
        ("#\n$\n", ("#", "$")),
        ("#cats\n#dogs\n", ("#cats", "#dogs")),
    ],
)
def test_leading_comments_do_not_shift_class_indexes(tmp_path, text, expected_names):
    path = tmp_path / "classes.txt"
    path.write_text(text)

    assert read_class_names(path) == expected_names


def test_ambiguous_leading_comment_is_rejected(tmp_path):
    path = tmp_path / "classes.txt"
    path.write_text("#classes\ncat\ndog\n")

    with pytest.raises(DataError, match="#classes"):
        read_class_names(path)


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [("class\ncat\ndog", "'class'"), ("cat\n# farm\ncow", "'# farm'"), ("0 cat\ndog\n2 cow", "'dog'")],
)
def test_read_class_names_rejects_line_that_could_shift_or_lose_name(tmp_path, text, expected_value):
    with pytest.raises(DataError, match=expected_value):
        read_names_from(tmp_path, "x.txt", text)
