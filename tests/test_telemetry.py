import os
import subprocess
import sys

import pytest

DASK_TASK = b"cauditor.execution.dask_worker\nexecute_task\n."
"""A worker first imports this package when it unpickles a task."""


@pytest.mark.parametrize("script", ["import auditor; auditor.inspect", f"import pickle; pickle.loads({DASK_TASK!r})"])
def test_loading_onnxruntime_stores_no_device_id(tmp_path, script):
    environment = {name: value for name, value in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}

    subprocess.run([sys.executable, "-c", script], env=environment, check=True)

    assert not list(tmp_path.rglob("*onnxruntime*"))
