import pytest
from support.dataset_layouts import IMAGE_SIZE, write_tree
from support.photos import draw_photo

import auditor
from auditor.core.errors import DataError
from auditor.datasets import Dataset, Problem, ProblemType, Sample
from auditor.datasets.groups import NO_GROUP, read_groups

NUMERIC_FILE_NAMES = ("0.jpg", "1.jpg", "2.jpg")


def read_groups_from(tmp_path, text, file_names=("a.jpg", "b.jpg", "c.jpg", "d.jpg")):
    samples = tuple(Sample(image_id, file_name, None) for image_id, file_name in enumerate(file_names, 1))
    path = tmp_path / "groups.csv"
    path.write_bytes(text.encode())
    return read_groups(path, Dataset(path, "COCO", "boxes", (), (), samples))


@pytest.mark.parametrize(
    "text",
    [
        "image,site\na.jpg,north\nb.jpg,south\n",
        "\ufeffOur sites\r\n\r\nsite;File name\r\nnorth;C:\\photos\\A.JPG\r\nsouth;b\r\n",
        ",image,site\n0,a.jpg,north\n1,b.jpg,south\n",
        "image_id,site\n1,north\n2,south\n",
        "image_id,site\n1.0,north\n2.0,south\n",
        "image,site\na.jpg,north\nb.jpg,south\nc.jpg,#N/A\nd.jpg,NaN\nother.jpg,east\n",
    ],
)
def test_read_groups_returns_same_groups_for_every_layout(tmp_path, text):
    expected = {"a.jpg": "north", "b.jpg": "south", "c.jpg": NO_GROUP, "d.jpg": NO_GROUP}

    assert read_groups_from(tmp_path, text) == {"site": expected}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["CAM 1", "cam1", "cam1", "cam 2"], ["cam1", "cam1", "cam1", "cam 2"]),
        (["north west", "North-West", "north_west.", "NA"], ["north west"] * 3 + ["NA"]),
        (["1", "1.0", "10", "none"], ["1", "1", "10", "none"]),
        (["1.5 m", "15 m", "-5 C", "5 C"], ["1.5 m", "15 m", "-5 C", "5 C"]),
        (["B-", "B", "people", "person"], ["B-", "B", "people", "person"]),
    ],
)
def test_read_groups_merges_only_spellings_of_one_value(tmp_path, values, expected):
    rows = "".join(f"{stem}.jpg,{value}\n" for stem, value in zip("abcd", values, strict=True))

    assert list(read_groups_from(tmp_path, f"image,type\n{rows}")["type"].values()) == expected


def test_read_groups_rejects_key_that_is_both_id_and_file_name(tmp_path):
    with pytest.raises(DataError, match=r"line 2\b.*1\.jpg.*0\.jpg"):
        read_groups_from(tmp_path, "image_id,site\n1,north\n2,south\n3,south\n", NUMERIC_FILE_NAMES)


def test_read_groups_treats_number_in_file_column_as_file_name(tmp_path):
    groups = read_groups_from(tmp_path, "file,site\n1,north\n2,south\n", NUMERIC_FILE_NAMES)

    assert groups == {"site": {"0.jpg": NO_GROUP, "1.jpg": "north", "2.jpg": "south"}}


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [
        pytest.param("image,site\nz.jpg,north\n", r"a\.jpg", id="no matching image"),
        pytest.param("image,site\na.jpg,\nb.jpg,\n", "`site`", id="no value"),
        pytest.param("image,site,site\na.jpg,north,north\n", "'site'", id="duplicate column"),
        pytest.param("image,,site\na.jpg,day,north\nb.jpg,night,south\n", "'day'", id="column without header"),
        pytest.param("image,site\na.jpg,north\na.jpg,south\n", "line 3", id="conflicting rows"),
    ],
)
def test_read_groups_rejects_unusable_file(tmp_path, text, expected_value):
    with pytest.raises(DataError, match=expected_value):
        read_groups_from(tmp_path, text)


def test_read_groups_rejects_misspelled_names_that_would_hide_group(tmp_path):
    with pytest.raises(DataError, match=r"c_1\.jpg.*c\.jpg"):
        read_groups_from(tmp_path, "image,site\na.jpg,north\nb.jpg,north\nc_1.jpg,south\nd_1.jpg,south\n")


def test_read_groups_retains_group_whose_images_were_excluded(tmp_path):
    path = tmp_path / "groups.csv"
    path.write_text("image,site\na.jpg,north\nb.jpg,south\n")
    problems = (Problem(ProblemType.MISSING_IMAGE, "b", ""),)
    dataset = Dataset(path, "YOLO", "boxes", (), (), (Sample(1, "a.jpg", None),), problems)

    assert set(read_groups(path, dataset)["site"].values()) == {"north", "south"}


@pytest.mark.parametrize(
    "undetected_rows", ["{stem}.jpg,south\n", "{stem}.jpg,\n", ""], ids=["named", "empty value", "no row"]
)
@pytest.mark.parametrize("lists_images", [False, True])
def test_audit_fails_group_rule_however_failing_images_are_listed(tmp_path, undetected_rows, lists_images):
    detected_stems = [f"a{index}" for index in range(30)]
    undetected_stems = [f"b{index}" for index in range(30)]
    stems = detected_stems + undetected_stems
    tree = {f"data/{stem}.txt": "0 0.2 0.3 0.2 0.4" for stem in stems}
    detections = [
        {"image_id": stem, "category_id": 0, "bbox": [10, 4, 20, 16], "score": 0.9} for stem in detected_stems
    ]
    images = [{"id": stem, "file_name": f"{stem}.jpg"} for stem in stems]
    tree["results.json"] = {"images": images, "annotations": detections} if lists_images else detections
    tree["policy.toml"] = '[min]\n"recall/site=*" = 0.7'
    rows = [f"{stem}.jpg,north\n" for stem in detected_stems]
    rows += [undetected_rows.format(stem=stem) for stem in undetected_stems]
    root = write_tree(tmp_path, tree | {"groups.csv": "image,site\n" + "".join(rows)})
    for seed, stem in enumerate(stems):
        image = draw_photo(seed, *IMAGE_SIZE)
        image.paste("white", (10, 4, 30, 20))
        image.save(root / f"data/{stem}.jpg")

    record = auditor.audit(
        root / "results.json",
        root / "data",
        tmp_path / "out",
        checks="slices",
        groups=root / "groups.csv",
        policy=root / "policy.toml",
        threshold=0.5,
        effort="quick",
        progress=False,
    )

    # Without a list of images, the undetected half may not have been run, so no rule can pass.
    expected_statuses = ["failed", "passed" if lists_images else "not assessed"]
    assert sorted(rule.status for rule in record.policy.rules) == expected_statuses
    assert ("absent_results" in {finding.code for finding in record.findings}) is not lists_images
    assert sorted(value for key, value in record.metrics.items() if key.startswith("recall/site=")) == [0, 1]
