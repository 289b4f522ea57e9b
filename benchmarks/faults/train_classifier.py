"""Train the classifier of the fault benchmark. This script needs torch, timm and onnx, and not onnx-audit.

python benchmarks/faults/train_classifier.py crop instances.json IMAGES DIRECTORY    # writes train/ and test/
python benchmarks/faults/train_classifier.py train DIRECTORY/train MODEL.onnx [--epochs 4]

`train` fits a linear head on a pretrained MobileNetV3, fine-tunes all layers for `--epochs`, and writes the recipe
beside the model.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

_BACKBONE_NAME = "mobilenetv3_small_100.lamb_in1k"
_INPUT_SIDE = 224
_MIN_OBJECT_SIDE = 40
_MIN_CROP_COUNT = 9
_MAX_CROP_COUNT = 30
_BATCH_SIZE = 16
_MEAN = [123.675, 116.28, 103.53]
_STD = [58.395, 57.12, 57.375]


def write_crops(arguments):
    """Crop the largest objects with a margin. Alternate photos go to `train` and `test`."""
    coco = json.loads(arguments.annotations.read_text())
    images = {image["id"]: (index % 2, image["file_name"]) for index, image in enumerate(coco["images"])}
    objects = defaultdict(lambda: ([], []))
    for annotation in sorted(coco["annotations"], key=lambda entry: -entry["area"]):
        if not annotation["iscrowd"] and max(annotation["bbox"][2:]) >= _MIN_OBJECT_SIDE:
            objects[annotation["category_id"]][images[annotation["image_id"]][0]].append(annotation)
    for category in coco["categories"]:
        if min(map(len, objects[category["id"]])) < _MIN_CROP_COUNT:
            continue
        for split, annotations in zip(("train", "test"), objects[category["id"]], strict=True):
            directory = arguments.directory / split / category["name"]
            directory.mkdir(parents=True, exist_ok=True)
            for annotation in annotations[:_MAX_CROP_COUNT]:
                image = Image.open(arguments.images / images[annotation["image_id"]][1]).convert("RGB")
                corner, size = np.reshape(annotation["bbox"], (2, 2))
                center, radius = corner + size / 2, 0.7 * np.maximum(size, 0.6 * size.max())
                crop = image.crop((*np.maximum(center - radius, 0), *np.minimum(center + radius, image.size)))
                crop = crop.resize([round(side * 288 / max(crop.size)) for side in crop.size], Image.BICUBIC)
                crop.save(directory / f"{annotation['id']}.jpg", quality=95)


def train_model(arguments):
    torch.manual_seed(0)
    torch.set_num_threads(1)
    class_names = sorted(path.name for path in arguments.directory.iterdir())
    paths = sorted(arguments.directory.glob("*/*.jpg"))
    labels = torch.tensor([class_names.index(path.parent.name) for path in paths])
    pixels = np.stack([Image.open(path).resize((_INPUT_SIDE,) * 2, Image.BILINEAR) for path in paths])
    images = torch.from_numpy((pixels - np.float32(_MEAN)) / np.float32(_STD)).permute(0, 3, 1, 2)
    # Evaluation mode throughout keeps the pretrained batch statistics, which so few images would spoil.
    model = timm.create_model(_BACKBONE_NAME, pretrained=True, num_classes=len(class_names)).eval()
    with torch.no_grad():
        batches = images.split(_BATCH_SIZE)
        features = torch.cat([model.forward_head(model.forward_features(batch), pre_logits=True) for batch in batches])
    torch.nn.init.zeros_(model.classifier.weight)
    optimizer = torch.optim.AdamW(model.classifier.parameters(), 3e-3)
    for _ in range(300):
        _minimize_loss(optimizer, model.classifier(features), labels)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
    for _ in range(arguments.epochs):
        for indexes in torch.randperm(len(paths)).split(_BATCH_SIZE):
            _minimize_loss(optimizer, model(images[indexes]), labels[indexes])
    torch.onnx.export(
        torch.nn.Sequential(model, torch.nn.Softmax(1)).eval(),
        images[:1].contiguous(),
        arguments.model,
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    arguments.model.with_suffix(".toml").write_text(
        f'names = {json.dumps(class_names)}\n[input]\nmean = {_MEAN}\nstd = {_STD}\nresize = "stretch"\n'
        'interpolation = "pillow-linear"\n[output]\ndecoder = "classes"\nscores = { integer = false }\n'
    )


def _minimize_loss(optimizer, logits, labels):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(logits, labels).backward()
    optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    crop = commands.add_parser("crop")
    for name in ("annotations", "images", "directory"):
        crop.add_argument(name, type=Path)
    crop.set_defaults(run=write_crops)
    train = commands.add_parser("train")
    for name in ("directory", "model"):
        train.add_argument(name, type=Path)
    train.add_argument("--epochs", type=int, default=0)
    train.set_defaults(run=train_model)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
