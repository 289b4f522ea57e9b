from auditor.core.files import get_display_name


def test_get_display_name_normalizes_path(tmp_path):
    assert get_display_name(tmp_path / "images" / "train" / "..") == "images"
