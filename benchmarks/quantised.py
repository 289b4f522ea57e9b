"""Compare a model with its int8 quantization, which onnxruntime calibrates on the dataset's first images.

python benchmarks/quantised.py MODEL DATA OUT [--effort quick]
"""

import argparse
from pathlib import Path

import onnx
from common import load_model
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import auditor
from auditor.cli.output import print_record
from auditor.core.images import read_image
from auditor.datasets import read_dataset

CALIBRATION_IMAGE_COUNT = 8
MIN_PER_CHANNEL_OPSET = 13


class CalibrationInputs(CalibrationDataReader):
    def __init__(self, preprocessor, samples):
        self._preprocessor = preprocessor
        self._samples = iter(samples)

    def get_next(self):
        if (sample := next(self._samples, None)) is None:
            return None
        transform, planes = self._preprocessor.resize_image(read_image(sample.path))
        return self._preprocessor.build_inputs(self._preprocessor.normalize_planes(planes, transform)[None], transform)


def quantize_model(model_path, samples, output_path, **options):
    model_proto = onnx.load(model_path)
    if model_proto.opset_import[0].version < MIN_PER_CHANNEL_OPSET:
        model_proto = onnx.version_converter.convert_version(model_proto, MIN_PER_CHANNEL_OPSET)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    calibration_inputs = CalibrationInputs(load_model(model_path).preprocessor, samples[:CALIBRATION_IMAGE_COUNT])
    quantize_static(model_proto, output_path, calibration_inputs, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--effort", default="quick")
    arguments = parser.parse_args()
    quantized_path = arguments.out / "int8.onnx"
    samples = read_dataset(arguments.data).samples
    quantize_model(arguments.model, samples, quantized_path, op_types_to_quantize=["Conv"], per_channel=True)
    record = auditor.compare([arguments.model, quantized_path], arguments.data, arguments.out, effort=arguments.effort)
    print_record(record, arguments.out)


if __name__ == "__main__":
    main()
