import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from auditor.core.errors import DataError, ParameterError
from auditor.outputs.manifest import lock_manifest
from auditor.outputs.output_set import MANIFEST_SUFFIX, OutputSet

OLD_FILES = {"tables/a.csv": b"old a", "only-old.txt": b"old b", "junit.xml": b"old pass"}
NEW_FILES = {"tables/a.csv": b"new a", "only-new.txt": b"new b", "junit.xml": b"new fail"}


def open_outputs(directory, command="audit", model_name="model.onnx"):
    return OutputSet.for_directory(directory, command, [directory.parent / model_name])


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_SUFFIX)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "project" / "out"
    open_outputs(path).commit(OLD_FILES, has_verdict=True)
    return path


def test_commit_replaces_whole_result_and_keeps_other_files(directory):
    (directory / "notes.txt").write_bytes(b"mine")

    open_outputs(directory).commit(NEW_FILES)

    assert read_files(directory) == NEW_FILES | {"notes.txt": b"mine"}


def test_commit_accepts_project_that_was_moved(directory, tmp_path):
    moved_directory = shutil.move(directory.parent, tmp_path / "moved") / "out"

    open_outputs(moved_directory).commit(NEW_FILES)

    assert read_files(moved_directory) == NEW_FILES


@pytest.mark.parametrize("name", OLD_FILES)
def test_reserve_and_commit_reject_edited_file(directory, name):
    (directory / name).write_bytes(OLD_FILES[name].upper())
    expected = read_files(directory)

    for write in (lambda outputs: outputs.reserve(*NEW_FILES), lambda outputs: outputs.commit(NEW_FILES)):
        with pytest.raises(DataError) as error_info:
            write(open_outputs(directory))
        assert error_info.value.subject == str(directory / name)
    assert read_files(directory) == expected


@pytest.mark.parametrize(("command", "model_name"), [("compare", "model.onnx"), ("audit", "v2/model.onnx")])
def test_other_owner_can_neither_replace_nor_withdraw(directory, command, model_name):
    outputs = open_outputs(directory, command, model_name)

    outputs.withdraw()
    with pytest.raises(DataError):
        outputs.reserve("junit.xml")

    assert read_files(directory) == OLD_FILES


def test_reserve_rejects_copy_of_output_without_manifest(directory):
    (directory / MANIFEST_SUFFIX).unlink()

    with pytest.raises(DataError):
        open_outputs(directory).reserve("junit.xml")


@pytest.mark.parametrize("input_name", ["tables", "tables/a.csv", "../link.csv"])
def test_input_is_neither_replaced_nor_withdrawn(directory, input_name):
    (directory.parent / "link.csv").symlink_to(directory / "tables/a.csv")
    outputs = open_outputs(directory)
    outputs.add_inputs([directory / input_name, None, {"a": "b"}])

    outputs.withdraw()
    with pytest.raises(ParameterError):
        outputs.reserve()

    assert read_files(directory) == {"tables/a.csv": b"old a"}


def test_commit_accepts_output_directory_inside_input_directory(directory):
    outputs = open_outputs(directory)
    outputs.add_inputs([directory.parent])

    outputs.commit(NEW_FILES)

    assert read_files(directory) == NEW_FILES


def test_withdraw_keeps_result_without_verdict(directory):
    open_outputs(directory).commit(NEW_FILES)

    open_outputs(directory).withdraw()

    assert read_files(directory) == NEW_FILES


def test_commit_changes_nothing_if_disk_fills(directory):
    def fail_write(file):
        file.write(b"part")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(DataError):
        open_outputs(directory).commit(NEW_FILES | {"junit.xml": fail_write})

    assert read_files(directory) == OLD_FILES


@pytest.mark.parametrize(("operation", "call_count"), [("open", 3), ("unlink", 2), ("replace", 1), ("replace", 3)])
def test_killed_commit_leaves_files_of_one_run_and_can_be_repeated(directory, operation, call_count):
    script = f"""
import itertools, os, pathlib
from auditor.outputs.output_set import OutputSet
original, calls = pathlib.Path.{operation}, itertools.count(1)
pathlib.Path.{operation} = lambda *a, **k: os._exit(9) if next(calls) == {call_count} else original(*a, **k)
OutputSet.for_directory(pathlib.Path("out"), "audit", [pathlib.Path("model.onnx")]).commit({NEW_FILES!r})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=directory.parent, check=False).returncode == 9
    visible_files = {(name, content) for name, content in read_files(directory).items() if name[0] != "."}

    assert visible_files <= OLD_FILES.items() or visible_files <= NEW_FILES.items()
    open_outputs(directory).commit(NEW_FILES)
    assert read_files(directory) == NEW_FILES


def test_concurrent_commits_leave_files_of_one_run(tmp_path):
    def commit_run(run_index):
        open_outputs(tmp_path / "out").commit({f"{index}.txt": b"%d" % run_index for index in range(20)})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(commit_run, range(8)))

    assert len(set(read_files(tmp_path / "out").values())) == 1


def test_commit_ignores_manifest_entry_outside_directory(directory):
    outside_path = directory.parent / "outside.txt"
    outside_path.write_bytes(b"old pass")
    with lock_manifest(directory / MANIFEST_SUFFIX) as manifest:
        entry = manifest.entries[-1]
        manifest.replace_entries([*manifest.entries, entry._replace(name="../outside.txt")])

    open_outputs(directory).withdraw()
    open_outputs(directory).commit(NEW_FILES)

    assert outside_path.exists()


def test_reserve_rejects_corrupt_manifest(directory):
    Path(directory, MANIFEST_SUFFIX).write_bytes(b"corrupt" * 100)

    with pytest.raises(DataError):
        open_outputs(directory).reserve()
