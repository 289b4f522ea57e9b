import pytest
from support.dataset_layouts import (
    IMAGE,
    assert_tree_is_rejected,
    build_image_tree,
    get_present_class_names,
    list_problems,
    read_tree,
    write_tree,
)

from auditor.datasets import (
    ExclusionReason,
    InputType,
    ProblemType,
    read_dataset,
)


@pytest.mark.parametrize(
    "table",
    [
        "image,label\na.jpg,cat\nb.jpg,hot dog",
        "b.jpg,hot dog\na.jpg,cat",
        "\ufeffPets, 2024\r\n\r\n Label ;File Name;\r\ncat;A.JPG;\r\n;;\r\nhot dog;b.jpg;\r\n",
        "Bild\tKlasse\nC:\\photos\\a.jpg\tcat\nC:\\photos\\b.jpg\thot dog",
        ",id,labels\n0,a,cat\n1,b,hot dog",
        "image,label,split\na.jpg,cat,val\nb.jpg,hot dog,val\nc.jpg,cow,train",
    ],
)
def test_csv_reader_reads_single_label_table(tmp_path, table):
    dataset = read_dataset(write_tree(tmp_path, build_image_tree("images/") | {"x.csv": table}))

    assert [sample.path.name for sample in dataset.samples] == ["a.jpg", "b.jpg"]
    assert list(get_present_class_names(dataset).values()) == [{"cat"}, {"hot dog"}]
    assert dataset.annotation_type == "classes"
    assert dataset.problems == ()


@pytest.mark.parametrize(
    "table",
    [
        "image,label\na.jpg,cat\na.jpg,dog\nb.jpg,dog",
        "image,label\na.jpg,cat; dog\nb.jpg,dog",
        'image,label\na.jpg,"cat, dog"\nb.jpg,dog',
        "image,tags\na.jpg,cat dog\nb.jpg,dog",
        "image,labels\na.jpg,\"['cat', 'dog']\"\nb.jpg,['dog']",
        "filename, cat, dog\na.jpg, 1, 1\nb.jpg, 0, 1.0",
        "image,label\na.jpg,cat\na.jpg,dog\nb.jpg,dog\nb.jpg,Dog",
    ],
)
def test_csv_reader_reads_multi_label_table(tmp_path, table):
    dataset = read_tree(tmp_path, {"x.csv": table})

    assert get_present_class_names(dataset) == {"a.jpg": {"cat", "dog"}, "b.jpg": {"dog"}}


def test_csv_reader_distinguishes_equal_names_by_class_index(tmp_path):
    table = "file_name,class_index,wnid,name\na.jpg,517,n2,crane\nb.jpg,134,n1,crane\nc.jpg,,,"

    dataset = read_tree(tmp_path, {"x.csv": table, "c.jpg": IMAGE})

    assert dataset.class_names == ("crane", "crane")
    assert dataset.category_ids == (134, 517)
    assert [sample.present_classes for sample in dataset.samples] == [{1}, {0}]
    assert list_problems(dataset) == [(ProblemType.UNUSABLE_LABEL, "c.jpg")]


@pytest.mark.parametrize(
    ("table", "expected_values"),
    [
        pytest.param("image,label\na.jpg,cat,dog", ["line 2", "3"], id="extra cell"),
        pytest.param('image,label\na.jpg,"cat\nb.jpg,dog', ["CSV"], id="unclosed quote"),
        pytest.param('image,labels\na.jpg,"tench, Tinca tinca"\nb.jpg,dog', ["'tench, Tinca tinca'"], id="comma"),
        pytest.param("image,class_id,name\na.jpg,1,cat\nb.jpg,1,dog", ["line 3", "'dog'", "'cat'"], id="two names"),
        pytest.param("image,colour,breed\na.jpg,red,pug", ["image, colour, breed"], id="no label column"),
        pytest.param("image,cat,dog\na.jpg,1,0\nb.jpg,0,maybe", ["line 3", "'maybe'", "'dog'"], id="invalid indicator"),
        pytest.param("image;label;x1;y1;x2;y2\na.jpg;cat;1,300;2;3;4", ["'1,300'"], id="ambiguous comma"),
        pytest.param("image;label;x1;y1;x2;y2\na.jpg;cat;1.300;2;3;4", ["'1.300'"], id="ambiguous point"),
        pytest.param("image;label\na.jpg;1,0\nb.jpg;2", ["'1,0'"], id="decimal or list"),
        pytest.param("image,night,target\na.jpg,1,1\nb.jpg,0,0", ["'target'"], id="label column or class"),
        pytest.param('image,label\na.jpg,"cat\nb.jpg,dog"', ["line 3"], id="quote around rows"),
        pytest.param("image,label,x,y,w,h\na.jpg,cat,1,2,3,4", ["x, y, w, h"], id="no corner columns"),
    ],
)
def test_csv_reader_rejects_invalid_or_ambiguous_table(tmp_path, table, expected_values):
    assert_tree_is_rejected(tmp_path, {"x.csv": table}, "x.csv", expected_values)


@pytest.mark.parametrize(
    ("table", "expected_classes"),
    [
        ("image;label\na.jpg;1,0\nb.jpg;2,0", [{"1"}, {"2"}]),
        ("image;label\na.jpg;1,00\nb.jpg;2", [{"1"}, {"2"}]),
        ("image;cat;dog\na.jpg;1,0;0,0\nb.jpg;0,0;1,0", [{"cat"}, {"dog"}]),
        ("image;labels\na.jpg;1,0\nb.jpg;2,1", [{"0", "1"}, {"1", "2"}]),
        ("image,red,green,target\na.jpg,1,0,0\nb.jpg,0,0,1", [{"red"}, {"target"}]),
        ("image,red,green,target\na.jpg,1,1,1\nb.jpg,0,0,1", [{"red", "green", "target"}, {"target"}]),
        ("image,cap,label,set\na.jpg,0,1,0\nb.jpg,0,0,1", [{"label"}, {"set"}]),
        ("image,target,is_blurred\na.jpg,1,1\nb.jpg,0,0", [{"1"}, {"0"}]),
        ("image,label,night\na.jpg,1,1\nb.jpg,0,0", [{"1"}, {"0"}]),
        ("image,cat,dog,Remarks\na.jpg,1.0e+00,0,checked\nb.jpg,0,1E+00,", [{"cat"}, {"dog"}]),
        ("image,label\na.jpg,NA\nb.jpg,EU", [{"NA"}, {"EU"}]),
        ("image,label\na.jpg,-\nb.jpg,+", [{"-"}, {"+"}]),
        ("image,label\na.jpg,None\nb.jpg,crack", [{"None"}, {"crack"}]),
        ("image,label\na.jpg,train\nb.jpg,test", [{"train"}, {"test"}]),
    ],
)
def test_csv_reader_reads_labels_that_resemble_other_syntax(tmp_path, table, expected_classes):
    assert list(get_present_class_names(read_tree(tmp_path, {"x.csv": table})).values()) == expected_classes


@pytest.mark.parametrize("marker", ["#N/A", "N/A", "n/a", "NA", "NaN", "nan", "NULL", "<NA>", "#VALUE!", "-", "?"])
@pytest.mark.parametrize(
    "template",
    [
        "image,label\na.jpg,cat\nb.jpg,{0}\nc.jpg,dog",
        "image,labels\na.jpg,cat;dog\nb.jpg,{0}\nc.jpg,dog",
        "image,cat,dog\na.jpg,1,0\nb.jpg,{0},{0}\nc.jpg,0,1",
    ],
)
def test_csv_reader_treats_missing_value_as_unlabeled_image(tmp_path, template, marker):
    dataset = read_tree(tmp_path, {"x.csv": template.format(marker), "c.jpg": IMAGE})

    assert dataset.class_names == ("cat", "dog")
    assert dataset.get_account(InputType.IMAGE).excluded_counts == {ExclusionReason.UNLABELED_IMAGE: 1}
