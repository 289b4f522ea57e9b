"""What a short command imports."""

import subprocess
import sys

import numpy as np
from support.synthetic_audits import save_color_classifier
from support.toy_models import save_image

SCRIPT = """
import atexit, sys
from auditor.cli import main
atexit.register(lambda: print(sorted({"numba", "scipy", "sklearn"} & sys.modules.keys())))
main()
"""


def test_grad_cam_command_imports_no_slow_library(tmp_path):
    model_path = save_color_classifier(tmp_path / "model.onnx", class_count=3, gain=8)
    image_path = save_image(tmp_path / "image.png", np.random.default_rng(0).integers(0, 256, (32, 32, 3)))
    options = ["--recipe", "imagenet", "--method", "grad-cam", "--out", tmp_path / "output"]

    output = subprocess.check_output([sys.executable, "-c", SCRIPT, "explain", model_path, image_path, *options])

    assert output.splitlines()[-1] == b"[]"
