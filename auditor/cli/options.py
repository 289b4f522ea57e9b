"""The options that commands share, and the parsing of their values."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import click

type OptionDecorator = Callable[[Any], Any]

_ALL_CLASSES = "*"


class StrictCommand(click.Command):
    """Refuses several values for an option that takes one. click would keep only the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given_parameters).items():
            if count > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
                raise click.BadParameter(f"expected one value, got {count}", ctx, parameter)
        return super().parse_args(ctx, args)


class NumberTuple(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases
    """A fixed count of numbers, separated by commas, semicolons or spaces.

    Args:
        element_names: Comma-separated, such as `R,G,B`.
        parse_number: Converts one element.
        other_count: Another valid count.
    """

    def __init__(
        self, element_names: str, parse_number: Callable[[str], float], other_count: int | None = None
    ) -> None:
        self.name = element_names
        self._other_count = other_count
        self._parse_number = parse_number

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[float, ...]:
        try:
            numbers = tuple(map(self._parse_number, re.split(r"[,;\s]+", str(value).strip("[]() "))))
        except ValueError:
            numbers = ()
        if len(numbers) not in (len(self.name.split(",")), self._other_count):
            self.fail(f"expected {self.name}, got {value!r}", param, ctx)
        return numbers


def parse_pairs(_context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[tuple[str, str]]:
    """Split each value of a repeated option at its first `=`. This is a click callback."""
    pairs = []
    for value in values:
        left, separator, right = value.partition("=")
        if not separator:
            raise click.BadParameter(f"expected {parameter.metavar}, got {value!r}")
        pairs.append((left, right))
    return pairs


def group_class_pairs(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Return the dataset classes that each model class is paired with."""
    class_map: dict[str, list[str]] = {}
    for model_class, dataset_class in pairs:
        class_map.setdefault(model_class.strip(), []).append(dataset_class.strip())
    return class_map


def _parse_class_map(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, list[str]]:
    return group_class_pairs(parse_pairs(context, parameter, values))


def _parse_thresholds(
    _context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> float | dict[str, float] | None:
    """Return the `threshold` argument. A value is split at its last `=`, since a class name may contain one."""
    threshold_by_name: dict[str, float] = {}
    for value in values:
        name, separator, number = value.rpartition("=")
        name = name.strip() if separator else _ALL_CLASSES
        if name in threshold_by_name:
            raise click.BadParameter(
                f"expected one value for {repr(name) if separator else 'all classes'}, got several"
            )
        try:
            threshold_by_name[name] = float(number)
        except ValueError:
            raise click.BadParameter(f"expected {parameter.metavar}, got {value!r}") from None
    return threshold_by_name if threshold_by_name.keys() - {_ALL_CLASSES} else threshold_by_name.get(_ALL_CLASSES)


def build_threshold_option(description: str) -> OptionDecorator:
    return click.option(
        "--threshold",
        multiple=True,
        callback=_parse_thresholds,
        metavar="[CLASS=]SCORE",
        help=f"{description} Repeat it with CLASS= for a class's own, or to name a binary classifier's positive class.",
    )


def _combine_options(*options: OptionDecorator) -> OptionDecorator:
    def apply_options(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


output_directory = click.option("--out", required=True, metavar="DIR", help="The output directory.")
output_file = click.option("--out", required=True, metavar="FILE", help="The file to write.")
image_directory = click.option("--images", metavar="DIR", help="The image directory, if it is not beside the labels.")
split = click.option(
    "--split", metavar="NAME", help="The split of DATA to read. By default, one that is not training data."
)
effort = click.option(
    "--effort",
    type=click.Choice(["quick", "standard", "thorough"], case_sensitive=False),
    default="standard",
    show_default=True,
    help="How many runs of the model to spend on explanations.",
)
include_images = click.option(
    "--photos/--no-photos", default=True, help="Include the images, or omit them as confidential."
)
report_id = click.option("--report-id", default="", metavar="TEXT", help="The identifier to file the report under.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Distribute the work to this Dask scheduler's workers.")
runtime = _combine_options(
    click.option("--device", default="auto", show_default=True, metavar="auto|cpu|cuda[:N]", help="Where models run."),
    click.option("--seed", default=0, show_default=True, help="The seed for masks and resampling."),
    click.option("--quiet", "progress", is_flag=True, flag_value=False, default=True, help="Show no progress."),
)
model = _combine_options(
    click.option(
        "--recipe", metavar="NAME|FILE", help="The model's preprocessing and decoding. By default it is identified."
    ),
    click.option("--names", metavar="FILE", help="The model's class names, in order."),
    click.option(
        "--map",
        "class_map",
        multiple=True,
        callback=_parse_class_map,
        metavar="MODEL_CLASS=DATA_CLASS",
        help="Pair two classes whose names differ. Repeat a MODEL_CLASS to merge classes of the data.",
    ),
    image_directory,
    runtime,
)
saliency_method = _combine_options(
    click.option(
        "--method",
        multiple=True,
        metavar="NAME",
        help="sparse-rise (the default for detectors), drise, rise, grad-cam (the default for classifiers), score-cam, "
        "group-cam, ablation-cam or ablation-cam++. Repeat it to compare methods.",
    ),
    click.option("--queries", type=int, help="The number of random masks. By default, until the map is stable."),
    click.option(
        "--measure", is_flag=True, help="Score each map against two baselines, and test it on shuffled weights."
    ),
)
saliency_parameters = _combine_options(
    click.option("--grid", type=int, help="Cells along each side of a random mask."),
    click.option("--keep", type=float, help="The probability that a mask shows a cell."),
    click.option("--fill", type=NumberTuple("R,G,B", int), help="The color of masked pixels."),
    click.option(
        "--layer", multiple=True, metavar="TENSOR", help="A CAM's layer, from `inspect --layers`. Repeatable."
    ),
    click.option("--groups", type=int, help="Group-CAM's groups (32), or Ablation-CAM++'s clusters (112)."),
    click.option("--percentile", type=float, help="Group-CAM zeroes each mask up to this percentile (70)."),
    click.option("--clusterer", metavar="ward|k-means|birch", help="How Ablation-CAM++ clusters channels (ward)."),
    click.option(
        "--prune/--no-prune", default=True, help="Whether Ablation-CAM++ skips clusters that lower the score."
    ),
    click.option(
        "--focus/--no-focus", default=True, help="Whether a CAM is restricted to the region that its detection needs."
    ),
)
