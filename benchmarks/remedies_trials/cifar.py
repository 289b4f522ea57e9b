"""Datasets made of CIFAR-10's photos, and a pretrained network that is fine-tuned on them as a vendor would."""

import csv
import itertools

import numpy as np
import onnx
from common import load_model
from PIL import Image
from sklearn.linear_model import LogisticRegression

from auditor.adapters.graph.class_head import ClassHead
from auditor.adapters.recipe import ClassificationDecoderConfig, PreprocessingConfig, Recipe
from auditor.core.images import read_image
from auditor.datasets import read_dataset
from auditor.remedies.fine_tuning.checkpoints import CheckpointStore
from auditor.remedies.fine_tuning.classifier_objective import ClassifierObjective
from auditor.remedies.fine_tuning.objective import FineTuningConfig

CLASS_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
PHOTO_SIDE = 96
VENDOR_EPOCH_COUNT = 3
FEATURE_SCALE = 6
"""Dividing the features by it strengthens the penalty on the vendor's initial head."""


def export_backbone(arguments, _):
    """The features of MobileNetV3-small, with an untrained linear head on their mean."""
    import timm
    import torch

    backbone = timm.create_model(
        "mobilenetv3_small_100.lamb_in1k", pretrained=True, features_only=True, out_indices=[4]
    )
    layers = [backbone.conv_stem, backbone.bn1, backbone.act1, backbone.blocks, torch.nn.AdaptiveAvgPool2d(1)]
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(576, len(CLASS_NAMES))).eval()
    example = torch.zeros(1, 3, PHOTO_SIDE, PHOTO_SIDE)
    options = {"input_names": ["image"], "dynamic_axes": {"image": {2: "height", 3: "width"}}, "dynamo": False}
    torch.onnx.export(model, example, arguments.paths[0], **options)
    return []


def build_recipe(activation, input_size):
    preprocessing = PreprocessingConfig(
        mean=(123.675, 116.28, 103.53),
        std=(58.395, 57.12, 57.375),
        size=input_size,
        interpolation="cubic",
    )
    return Recipe(
        name="cifar", names=CLASS_NAMES, input=preprocessing, output=ClassificationDecoderConfig(activation=activation)
    )


def split_photos(cifar_directory, generator):
    """Return three disjoint pools of paths by class name: the vendor's, the user's and the test's."""
    paths = {name: generator.permutation(sorted((cifar_directory / name).iterdir())) for name in CLASS_NAMES}
    return [{name: itertools.cycle(entries[offset::3]) for name, entries in paths.items()} for offset in range(3)]


def read_photo(pool, class_name):
    return Image.open(next(pool[class_name])).convert("RGB")


def write_images(directory, entries):
    """Write each image and its class names, and return the path of the labels."""
    directory.mkdir(parents=True)
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label"])
        for index, (image, class_names) in enumerate(entries):
            image.save(directory / f"{index}.png")
            writer.writerows((f"{index}.png", name) for name in sorted(set(class_names)))
    return directory / "labels.csv"


def train_vendor_model(arguments, data, recipe, path, seed):
    """Fit the backbone's head with scikit-learn, and then fine-tune all layers on the plain loss."""
    from auditor.remedies.fine_tuning.trainer import TorchFineTuner

    backbone_path = arguments.paths[0]
    dataset = read_dataset(data)
    assert dataset.class_names == CLASS_NAMES
    images = [read_image(sample.path) for sample in dataset.samples]
    is_present = np.array(
        [[index in sample.present_classes for index in range(len(CLASS_NAMES))] for sample in dataset.samples]
    )
    head = ClassHead(load_model(backbone_path, recipe), images[0])
    features = np.vstack([head.compute_activations(image).extract_features([0]) for image in images])
    columns = is_present.T if recipe.output.activation == "sigmoid" else [is_present.argmax(axis=1)]
    fits = [LogisticRegression(max_iter=200).fit(features / FEATURE_SCALE, column) for column in columns]
    values = np.vstack([fit.coef_ for fit in fits]) / FEATURE_SCALE, np.concatenate([fit.intercept_ for fit in fits])
    head_weights = dict(zip(head.branches[0].layers[0].node.input[1:], values, strict=True))
    proto = onnx.load(backbone_path)
    for tensor in proto.graph.initializer:
        if tensor.name in head_weights:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(head_weights[tensor.name]), tensor.name))
    onnx.save(proto, head_path := path.with_suffix(".head.onnx"))
    model = load_model(head_path, recipe, arguments.device)
    config = FineTuningConfig(VENDOR_EPOCH_COUNT, seed=seed)
    objective = ClassifierObjective(model, np.where(is_present, 1, -1), np.arange(len(CLASS_NAMES)))
    fine_tuner = TorchFineTuner(model, images[0], config, CheckpointStore(path.parent))
    fine_tuner.train_weights(path.name, [image.copy for image in images], objective).write_model(1, path, "", {})
    return path
