"""The manual's examples are run, on the demo's detector and scenes under the names that they use."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import auditor
from auditor.checks.budgets import EFFORTS
from auditor.cli import group
from auditor.demo_data import DETECTOR_PATH
from auditor.demo_data.layout import CLEAN_RATES
from auditor.demo_data.scenes import generate_coco_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PARSE_ONLY_KEYWORDS = ("check-gpu", "--scheduler", "$DATA", "tally", "feature-split", "classifier.onnx")
"""These need a GPU, a cluster, real data, people's ratings or a classifier, and have tests of their own."""


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def parse_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("onnx-audit ")]


@pytest.fixture
def example_workspace(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(EFFORTS, "standard", EFFORTS["quick"])
    for name in ("model", "vendor", "detector", "current", "candidate"):
        shutil.copy(DETECTOR_PATH, f"{name}.onnx")
    for directory in (".", "data", "train"):
        shutil.copytree(scenes.parent, directory, dirs_exist_ok=True)
    image_paths = sorted(Path("images").iterdir())
    shutil.copy(image_paths[0], "photo.jpg")
    for index, path in enumerate(image_paths[:6]):
        directory = Path("inspected", "pass" if index % 2 else "fail")
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)
    Path("parts.txt").write_text("car: wheel\n")
    Path("sites.csv").write_text(
        "image,site\n" + "".join(f"{path.name},{'ns'[index % 2]}\n" for index, path in enumerate(image_paths))
    )
    Path("complete/images").mkdir(parents=True)
    for name, content in generate_coco_files(20, 8, CLEAN_RATES):
        Path("complete", name).write_bytes(content)


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=lambda page: page.stem)
def test_examples_run(page, example_workspace, demo_audit, run_cli):
    if page.stem == "report":  # the other pages audit their own model into this directory
        shutil.copytree(demo_audit[0], "audit")
    namespace = {"auditor": auditor}
    for language, block in find_code_blocks(page):
        if language == "toml" and "[min]" in block:
            Path("policy.toml").write_text(block)
        elif language == "python" and "torch" not in block:
            exec(block, namespace)
        for arguments in parse_commands(block):
            if any(keyword in argument for keyword in PARSE_ONLY_KEYWORDS for argument in arguments):
                group.commands[arguments[0]].make_context(arguments[0], arguments[1:])
                continue
            result = run_cli(*arguments)
            assert result.returncode in ((0, 1) if "--policy" in arguments else (0,)), (arguments, result.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_dask_workers_have_no_memory_limit():
    from distributed.cli.dask_worker import main
    from distributed.worker_memory import parse_memory_limit

    commands = re.findall(r"dask worker (tcp.*)", (ROOT / "docs/scale.md").read_text("utf-8"))
    options = [main.make_context("worker", shlex.split(command)).params for command in commands]

    assert {parse_memory_limit(item["memory_limit"], item["nthreads"], 16, logger=None) for item in options} == {None}


def test_api_page_lists_every_function():
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert not [name for name in auditor.__all__ if name.islower() and f"`{name}" not in page]
