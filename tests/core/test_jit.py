"""Where kernels are cached, and when they are compiled."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPT = """
import numpy as np
from auditor.core import geometry
print(geometry.__file__, geometry.compute_iou(np.array([[0, 0, 2, 2]]), np.array([[0, 0, 2, 1]])).item())
print(sum(geometry._compute_overlap_matrix.stats.cache_hits.values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is Linux's")
@pytest.mark.parametrize("has_home", [True, False])
def test_kernels_use_user_cache_or_none_when_package_is_read_only(tmp_path, has_home):
    package, home = tmp_path / "auditor", tmp_path / "home"
    shutil.copytree(ROOT / "auditor/core", package / "core", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    # A file at the path of a directory blocks root too, which permissions would not.
    (package / "core/__pycache__").touch()
    home.mkdir() if has_home else home.touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    options = {"cwd": tmp_path, "env": environment | {"XDG_CACHE_HOME": str(home)}, "text": True}
    runs = [subprocess.check_output([sys.executable, "-c", SCRIPT], **options).split() for _ in range(2)]
    assert runs[0] == [str(package / "core/geometry.py"), "0.5", "0"]
    assert runs[1][1:] == ["0.5", str(int(has_home))]


def test_numba_is_imported_by_first_call_of_kernel():
    script = """
import sys
import numpy as np
from auditor.core import geometry
from auditor.engine import kernels
print("numba" in sys.modules, geometry.compute_iou(np.ones((0, 4)), np.ones((0, 4))).size, "numba" in sys.modules)
"""

    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "0", "True"]


def test_cached_kernel_is_recompiled_when_a_callee_in_another_file_changes(tmp_path):
    kernel = "from auditor.core.jit import compile_kernel\n{}\n@compile_kernel()\ndef {}():\n    return {}\n"
    (tmp_path / "caller.py").write_text(kernel.format("from callee import get_value", "call_kernel", "get_value()"))
    outputs = []
    for value in (1, 20):
        (tmp_path / "callee.py").write_text(kernel.format("", "get_value", value))
        command = [sys.executable, "-c", "import caller; print(caller.call_kernel())"]
        outputs.append(int(subprocess.check_output(command, cwd=tmp_path)))

    assert outputs == [1, 20]
