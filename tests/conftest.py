import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def isolated_config_directory(tmp_path_factory):
    """Keeps the secret that signs cached results out of the developer's own configuration."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real models, images and annotations, which cannot be distributed with the project."""
    directory = os.environ.get("ONNX_AUDIT_TEST_DATA")
    if not directory:
        pytest.skip("ONNX_AUDIT_TEST_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The COCO labels of 40 demo scenes, with their images beside them."""
    from auditor.demo_data.scenes import generate_coco_files

    directory = tmp_path_factory.mktemp("scenes")
    (directory / "images").mkdir()
    for name, content in generate_coco_files(40, seed=7):
        (directory / name).write_bytes(content)
    return directory / "labels.json"


@pytest.fixture(scope="session")
def demo_audit(scenes, tmp_path_factory):
    """The directory and record of a quick audit of the demo's detector. Tests must not change it."""
    import auditor
    from auditor.demo_data import DETECTOR_PATH

    output_directory = tmp_path_factory.mktemp("audited")
    return output_directory, auditor.audit(DETECTOR_PATH, scenes, output_directory, effort="quick", progress=False)


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run the command in this process. Returns its exit status, output and error output."""
    from auditor.cli import main

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["onnx-audit", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        return subprocess.CompletedProcess(arguments, exit_info.value.code, captured.out, captured.err)

    return run_command


@pytest.fixture(scope="session")
def start_browser(tmp_path_factory):
    """Starts each browser on first use, and keeps it for the session."""
    from support.browser import Browser

    with contextlib.ExitStack() as browsers:

        @functools.cache
        def get_browser(name, has_javascript=True):
            return browsers.enter_context(Browser(name, tmp_path_factory.mktemp("downloads"), has_javascript))

        yield get_browser


@pytest.fixture(params=["chromium", "firefox"])
def browser_name(request):
    return request.param


@pytest.fixture
def open_page(start_browser, browser_name):
    """Opens a page in each browser. Any console message or uncaught error fails the test."""
    browser = start_browser(browser_name)
    browser.errors.clear()
    yield browser.open_page
    assert browser.errors == []


@pytest.fixture
def simulated_gpus(monkeypatch):
    """Two GPUs, whose sessions run on the CPU provider."""
    from support.devices import simulate_gpus

    simulate_gpus(monkeypatch)


@pytest.fixture(params=["cpu", "simulated_cuda", "real_cuda"])
def device_name(request):
    """A device for each backend. The CUDA backend runs on the CPU provider, and again on a GPU if there is one."""
    from auditor.adapters.runtime.device import select_device

    if request.param == "simulated_cuda":
        request.getfixturevalue("simulated_gpus")
    elif request.param == "real_cuda" and not select_device("auto").gpu_indexes:
        pytest.skip("there is no GPU")
    return "cpu" if request.param == "cpu" else "cuda"
