"""Whether a remedy harms a vendor's model on images that it never read."""

import functools
import itertools
import json
import shutil
import tempfile
from pathlib import Path

from remedies import build_label_dropout, write_subset

import auditor
from auditor.datasets import read_dataset
from remedies_trials.runs import format_rows, list_written_models, run_remedy


def split_dataset(data, directory):
    """Return the data without every third image, the data of those images, and the options that both need."""
    if data.suffix == ".json":
        content = json.loads(data.read_text())
        unseen_ids = {image["id"] for image in content["images"][::3]}
        seen = write_subset(
            content, directory / "seen.json", lambda image: image not in unseen_ids, build_label_dropout(0.5)
        )
        return (
            seen,
            write_subset(content, directory / "unseen.json", unseen_ids.__contains__),
            {"images": data.parent / "images"},
        )
    for index, sample in enumerate(read_dataset(data).samples):
        for path in filter(Path.exists, (sample.path, sample.path.with_suffix(".txt"))):
            target = directory / ("seen" if index % 3 else "unseen") / path.relative_to(data.resolve())
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
            if index % 3 and path.suffix == ".txt":
                lines = path.read_text().splitlines(keepends=True)
                labels = ({"image_id": index, "category_id": int(line.split()[0])} for line in lines)
                target.write_text("".join(itertools.compress(lines, map(build_label_dropout(0.5), labels))))
    return directory / "seen", directory / "unseen", {}


def benchmark_unseen_images(arguments, directory):
    """`audit` measures each file on a third of the images that `remedy` never reads. The rest lose half their boxes."""
    model, data = arguments.paths
    seen, unseen, options = split_dataset(data.resolve(), directory)
    options |= {"recipe": arguments.recipe, "names": arguments.names}

    @functools.cache
    def measure_model(path):
        audit_options = options | {"checks": "accuracy", "progress": False, "device": arguments.device}
        metrics = auditor.audit(path, unseen, tempfile.mkdtemp(dir=directory), **audit_options).metrics
        key = "top1" if "top1" in metrics else "AP"
        return key, f"{100 * metrics[key]:.1f}"

    for kind in arguments.kinds:
        try:
            record, duration = run_remedy(arguments, kind, model, seen, directory / kind, **options)
        except auditor.InputError as error:
            yield f"{model.stem}, {kind}", f"refused: {error.cause}", *[""] * 7
            continue
        yield from format_rows(f"{model.stem}, {kind}, {record.layers}", record, duration)
        keys, values = zip(*map(measure_model, list_written_models(model, record, directory / kind)), strict=True)
        yield "", f"{keys[0]}, unseen", *values, *[""] * 4
