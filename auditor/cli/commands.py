"""The click commands. Each calls the function of the same name in `auditor`, which is imported only then.

A command that can fail a check returns whether it passed.
"""

import re
from pathlib import Path
from typing import Any

import click

import auditor
from auditor.cli import options
from auditor.cli.output import print_policy_result, print_record, print_text

_PER_MODEL_HELP = "Pass it once for all models, or once for each in order, with `auto` for the default."
_CLASS_MAPPING_METAVAR = "[B:]MODEL_CLASS=DATA_CLASS"
_CLASS_MAPPING_PATTERN = re.compile(r"(?:(?P<model_id>[A-Za-z]):)?(?P<model_class>[^=]*)=(?P<dataset_class>.*)")


@click.command(cls=options.StrictCommand)
@options.output_directory
@options.effort
@options.runtime
def demo(**arguments: Any) -> None:
    """Audit a small built-in detector on generated scenes."""
    print_record(auditor.demo(**arguments), arguments["out"])


@click.command(cls=options.StrictCommand)
@click.argument("model")
@click.argument("data", required=False)
@click.option("--save-recipe", metavar="FILE", help="Save the recipe as editable TOML.")
@click.option("--layers", is_flag=True, help="List every intermediate tensor that can be explained.")
@options.split
@options.model
def inspect(seed: int, **arguments: Any) -> None:
    """Identify a model, its preprocessing and its decoding."""
    print_text(str(auditor.inspect(**arguments)))


@click.command(cls=options.StrictCommand)
@click.argument("model")
@click.argument("data")
@options.output_file
@options.split
@options.model
def predict(seed: int, **arguments: Any) -> None:
    """Write COCO results JSON, or a classifier's CSV."""
    rows = auditor.predict(**arguments)
    print_text(f"Wrote {len(rows):,} rows to {arguments['out']}")


@click.command(cls=options.StrictCommand)
@click.argument("model")
@click.argument("image")
@options.output_directory
@options.saliency_method
@click.option(
    "--box",
    "boxes",
    multiple=True,
    type=options.NumberTuple("x1,y1,x2,y2", float, other_count=8),
    help="A box to explain, or the four corners of an oriented box.",
)
@click.option("--label", "labels", multiple=True, metavar="NAME", help="Its class, by name or index.")
@click.option("--threshold", type=float, help="The minimum score of the detections to explain.")
@options.saliency_parameters
@options.include_images
@options.model
def explain(images: str | None, **arguments: Any) -> None:
    """Compute saliency maps for one image's predictions."""
    if images is not None and not Path(arguments["image"]).exists():
        arguments["image"] = Path(images) / arguments["image"]
    record = auditor.explain(**arguments)
    for target in record.targets:
        print_text(f"  {target.label:<24}{target.score:.2f}{'' if target.evidence else '  no evidence'}")
    print_record(record, arguments["out"])


@click.command(cls=options.StrictCommand)
@click.argument("model")
@click.argument("data")
@options.output_directory
@click.option("--checks", metavar="A,B", help="Run only these checks, besides accuracy.")
@options.effort
@options.build_threshold_option("The deployment's score threshold. By default, a range of them is tested.")
@options.split
@click.option("--train", metavar="DATA", help="The training data, to test for leakage. By default, DATA's own split.")
@click.option("--groups", metavar="FILE", help="A CSV that assigns the images to groups to compare, such as sites.")
@click.option("--parts", metavar="FILE", help="Subjects and their parts, for the check of missing labels.")
@click.option("--policy", metavar="FILE", help="TOML bounds that the model must meet. Exit status 1 if it does not.")
@click.option("--intended-use", default="", metavar="TEXT", help="What the model is for, to be printed in the report.")
@click.option("--vendor", default="", metavar="TEXT", help="Who supplied the model, for the report's header.")
@click.option("--model-version", default="", metavar="TEXT", help="The model's version, for the report's header.")
@options.report_id
@options.include_images
@options.scheduler
@options.model
def audit(**arguments: Any) -> bool:
    """Measure a model on labeled images, and explain its failures.

    MODEL is an .onnx file or a COCO results file. DATA is an annotation file or a directory.
    """
    record = auditor.audit(**arguments)
    print_record(record, arguments["out"])
    if record.policy is None:
        return True
    print_policy_result(record.policy, record.review.verdict)
    return bool(record.policy.passed)


@click.command(cls=options.StrictCommand)
@click.argument("record")
@options.output_file
@click.option("--table", metavar="NAME", help="The table to write, for a .csv. By default, the file's own name.")
@click.option("--images", metavar="DIR", help="The audited images, to show every error with its image.")
@options.include_images
def report(**arguments: Any) -> None:
    """Render the HTML report of a saved record, or export it.

    An --out that ends in .md gets the model card, .xml the policy's JUnit XML, and .csv a table.
    """
    print_text(f"Report: {auditor.report(**arguments)}")


@click.command(cls=options.StrictCommand)
@click.argument("models", nargs=-1, required=True, metavar="MODEL MODEL...")
@click.argument("data")
@options.output_directory
@options.effort
@options.build_threshold_option("The score threshold of all models. By default, each model's own.")
@options.split
@click.option("--train", metavar="DATA", help="The training data, to test for leakage. By default, DATA's own split.")
@click.option("--groups", metavar="FILE", help="A CSV that assigns the images to groups, for rules of --policy.")
@click.option("--policy", metavar="FILE", help="TOML bounds for each candidate. Exit status 1 unless all meet them.")
@click.option("--vendor", multiple=True, metavar="TEXT", help="Who supplied the models: once, or once for each.")
@click.option("--model-version", multiple=True, metavar="TEXT", help="The models' versions: once, or once for each.")
@options.report_id
@click.option(
    "--recipe", multiple=True, metavar="NAME|FILE", help=f"A model's preprocessing and decoding. {_PER_MODEL_HELP}"
)
@click.option("--names", multiple=True, metavar="FILE", help=f"A model's class names. {_PER_MODEL_HELP}")
@click.option(
    "--map",
    "class_mappings",
    multiple=True,
    metavar=_CLASS_MAPPING_METAVAR,
    help="Pair two classes whose names differ, for all models or for one: A is the first. Repeatable.",
)
@options.image_directory
@options.include_images
@options.scheduler
@options.runtime
def compare(recipe: tuple[str, ...], names: tuple[str, ...], class_mappings: tuple[str, ...], **arguments: Any) -> bool:
    """Compare models on the same images, with paired differences.

    Each MODEL is an .onnx file or a COCO results file, and the first is the baseline.
    """
    model_count = len(arguments["models"])
    recipes = _broadcast_to_models(recipe, model_count, "--recipe")
    name_files = _broadcast_to_models(names, model_count, "--names")
    class_maps = _parse_class_maps(class_mappings, model_count)
    per_model_options: list[Any] = [
        {"recipe": model_recipe, "names": name_file, "class_map": class_map}
        for model_recipe, name_file, class_map in zip(recipes, name_files, class_maps, strict=True)
    ]
    record = auditor.compare(each=per_model_options, **arguments)
    print_record(record, arguments["out"])
    if record.trust_pairs:
        print_text(f"Blind trust test: {Path(arguments['out']) / 'trust.html'}")
    if record.trust_warning:
        print_text(record.trust_warning)
    if record.policy is None or record.verdict is None:
        return True
    print_policy_result(record.policy, record.verdict)
    return bool(record.policy.passed)


def _broadcast_to_models(values: tuple[str, ...], model_count: int, flag: str) -> list[str | None]:
    """Return one value for each model. None stands for `auto`."""
    if len(values) <= 1:
        values = (values or ("auto",)) * model_count
    if len(values) != model_count:
        message = f"it is given {len(values)} times, for {model_count} models. {_PER_MODEL_HELP}"
        raise click.BadParameter(message, param_hint=flag)
    return [None if value == "auto" else value for value in values]


def _parse_class_maps(class_mappings: tuple[str, ...], model_count: int) -> list[dict[str, list[str]]]:
    pairs_by_model_id: dict[str, list[tuple[str, str]]] = {chr(ord("A") + index): [] for index in range(model_count)}
    for mapping in class_mappings:
        match = _CLASS_MAPPING_PATTERN.fullmatch(mapping)
        if match is None:
            raise click.BadParameter(f"expected {_CLASS_MAPPING_METAVAR}, got {mapping!r}", param_hint="--map")
        for model_id in [match["model_id"].upper()] if match["model_id"] else pairs_by_model_id:
            if model_id not in pairs_by_model_id:
                message = f"expected a model's letter from A to {max(pairs_by_model_id)}, got {mapping!r}"
                raise click.BadParameter(message, param_hint="--map")
            pairs_by_model_id[model_id].append((match["model_class"], match["dataset_class"]))
    return list(map(options.group_class_pairs, pairs_by_model_id.values()))


@click.command(cls=options.StrictCommand)
@click.argument("record")
@click.argument("ratings", nargs=-1, required=True)
def tally(**arguments: Any) -> None:
    """Count the ratings of a comparison's blind trust test.

    RECORD is its compare.json. RATINGS are the CSV files that the raters saved, or a directory of them.
    """
    print_text("\n\n".join(map(str, auditor.tally(**arguments))))


@click.command(cls=options.StrictCommand)
@click.argument("data")
@options.output_directory
@click.option("--model", metavar="MODEL", help="A model, or a COCO results file, to find missing or wrong labels.")
@click.option("--parts", metavar="FILE", help="Subjects and their parts, or the Open Images hierarchy.")
@options.split
@options.include_images
@options.model
def labels(**arguments: Any) -> None:
    """Find unlabeled objects, and queue them for review.

    DATA is an annotation file or a directory. Without a model, the images may be absent.
    """
    print_record(auditor.labels(**arguments), arguments["out"])


@click.command(cls=options.StrictCommand)
@click.argument("kind")
@click.argument("model")
@click.argument("data")
@options.output_directory
@click.option("--hold-out", type=float, metavar="FRACTION", help="The fraction of DATA to evaluate on.  [default: 0.3]")
@click.option("--test", metavar="DATA", help="Evaluate on these completely labeled images, and train on all of DATA.")
@click.option(
    "--pair",
    "pairs",
    multiple=True,
    callback=options.parse_pairs,
    metavar="SUBJECT=CONTEXT",
    help="A biased pair to correct. Repeatable. By default the pairs are detected.",
)
@click.option("--parts", metavar="FILE", help="Subjects and their parts. By default they are mined.")
@click.option(
    "--augment", type=int, metavar="N", help="How many images to blur. A refit's default is a minute's worth."
)
@click.option("--write-images", is_flag=True, help="Also write the blurred images, for your own trainer.")
@click.option("--audit", metavar="RECORD", help="The audit.json whose finding `counterfactual` trains against.")
@click.option("--finding", metavar="ID", help="That finding, such as shortcuts-1. By default, the first.")
@click.option(
    "--layers",
    type=click.Choice(["auto", "all", "last"]),
    default="auto",
    help="Fine-tune all layers, with the `train` extra, or refit the last.  [default: all where possible]",
)
@click.option("--epochs", type=int, metavar="N", help="The length of fine-tuning.  [default: 10]")
@click.option("--learning-rate", type=float, metavar="RATE", help="Relative to the weights' scale.  [default: 0.002]")
@click.option("--mixing", type=float, metavar="FRACTION", help="Keep this much of the change, with no validation.")
@options.include_images
@options.split
@options.model
def remedy(**arguments: Any) -> None:
    """Repair a fault by retraining the model, in a new file.

    \b
    KIND is one of:
      feature-split      context bias in a multi-label classifier
      cam-overlap        the same, by separating the two classes' maps
      group-cam-augment  a classifier that depends on backgrounds
      part-aware         a detector whose data leave parts unlabeled
      pseudo-label       a detector whose data leave any class unlabeled
      counterfactual     a shortcut or context bias that an audit found
    """
    print_record(auditor.remedy(**arguments), arguments["out"])
    print_text(f"Model: {Path(arguments['out']) / 'model.onnx'}")


@click.command("check-gpu", cls=options.StrictCommand)
@click.argument("model")
@click.argument("data")
@options.split
@options.model
def check_gpu(**arguments: Any) -> bool:
    """Check that the GPU agrees with the CPU, and time it."""
    result = auditor.check_gpu(**arguments)
    print_text(str(result))
    return bool(result.agrees)


COMMANDS = (audit, check_gpu, compare, demo, explain, inspect, labels, predict, remedy, report, tally)
