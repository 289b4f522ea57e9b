"""Plant seeded blind spots in a real model, and score the slices that the default effort discovers.

    python -m benchmarks.faults.blind_spots run MODEL RECIPE DATA RESULTS.jsonl --within 2000 2006 --across 2100 2108
    python -m benchmarks.faults.blind_spots table RESULTS.jsonl

A seed of `--within` plants faults in several classes of one model, and also audits the untouched model on its photos.
A seed of `--across` plants one fault in all classes, on 200 to 500 of the photos. A seed of `--shuffled` permutes the
untouched model's outcomes. Each takes a half-open range. Never tune on seeds from 4000.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from auditor.checks.discovered_slices import discover_slices
from auditor.core.progress import enable_progress

from .blind_spot_audits import AuditFactory, shuffle_outcomes
from .blind_spot_faults import CONFIGURATIONS, BlindSpotGenerator

_EXAMPLE_COUNT = 10
_MIN_MATCH_PRECISION = 0.5
_IMAGE_COUNT_RANGE = (200, 501)


def plant_blind_spots(factory, seed, class_fault_count, directory):
    """Return the faulty model's context, the generator, and the untouched model's outcomes on the original photos.

    A `class_fault_count` of 0 plants one fault across classes. Successive faults cycle through the configurations.
    """
    samples = factory.dataset.samples
    if not class_fault_count:
        rng = np.random.default_rng(seed)
        samples = [
            samples[index] for index in np.sort(rng.permutation(len(samples))[: rng.integers(*_IMAGE_COUNT_RANGE)])
        ]
    evaluation = factory.build_context(samples).evaluation
    generator = BlindSpotGenerator(
        evaluation, lambda edited: factory.build_context(edited).evaluation.item_outcomes, directory, seed
    )
    fault_count = max(class_fault_count, 1)
    for index in range(seed * fault_count, (seed + 1) * fault_count):
        generator.add_fault(CONFIGURATIONS[index % len(CONFIGURATIONS)], bool(class_fault_count))
    gated_classes = {fault.class_index for fault in generator.faults if fault.ramp}
    if not gated_classes:
        return factory.build_context(generator.samples), generator, evaluation.item_outcomes
    if None in gated_classes or not evaluation.uses_threshold:
        gated_classes = range(len(evaluation.dataset.class_names))
    generator.write_model(factory.model_path, directory / "gated.onnx")
    context = factory.build_context(generator.samples, directory / "gated.onnx", gated_classes)
    return context, generator, evaluation.item_outcomes


def score_fault(fault, slices, original_items, items):
    """Find the best precision of the first ten examples, among the slices that name the fault's class first."""
    precisions = {
        entry: float(fault.is_member[entry.example_item_indexes[:_EXAMPLE_COUNT]].mean())
        for entry in slices
        if fault.class_index in (None, entry.affected_class_indexes[0])
    }
    best = max(precisions, key=precisions.get, default=None)
    is_lost = fault.is_member & original_items.is_correct & ~items.is_correct
    return {
        "scope": "all classes" if fault.class_index is None else "one class",
        "class_index": fault.class_index,
        "type": fault.type,
        "source": fault.source,
        "statistic": fault.statistic.name,
        "strength": fault.strength,
        "image_count": len(np.unique(items.image_indexes[fault.is_member])),
        "lost_image_count": len(np.unique(items.image_indexes[is_lost])),
        "precision": precisions.get(best, 0),
        "criterion": best and str(best.criterion),
        "is_confirmed_by_edits": bool(best and (best.removal or best.insertion)),
    }


def count_false_slices(context, original_items):
    """A slice is not false if the edits of the photos made the untouched model fail on half of its first examples."""
    is_lost = original_items.is_correct & ~context.evaluation.item_outcomes.is_correct
    slices = discover_slices(context).slices
    is_false = [is_lost[entry.example_item_indexes[:_EXAMPLE_COUNT]].mean() < _MIN_MATCH_PRECISION for entry in slices]
    false_slices = [
        [entry.class_index, str(entry.criterion)] for entry, flag in zip(slices, is_false, strict=True) if flag
    ]
    return {"slice_count": len(slices), "false_slices": false_slices}


def run_trials(factory, arguments):
    for seed in range(*arguments.within):
        with tempfile.TemporaryDirectory() as directory:
            context, generator, original_items = plant_blind_spots(factory, seed, arguments.faults, Path(directory))
            slices, items = discover_slices(context).slices, context.evaluation.item_outcomes
            yield from ({"seed": seed} | score_fault(x, slices, original_items, items) for x in generator.faults)
            control = count_false_slices(factory.build_context(generator.samples), original_items)
            yield {"seed": seed, "control": "untouched model on the edited photos"} | control
    for seed in range(*arguments.across):
        with tempfile.TemporaryDirectory() as directory:
            context, generator, original_items = plant_blind_spots(factory, seed, 0, Path(directory))
            for fault in generator.faults:
                # Edits only add slices, so they need not run if the search has found the fault.
                for use_edits in (False, True):
                    slices = discover_slices(context, use_edits=use_edits).slices
                    trial = score_fault(fault, slices, original_items, context.evaluation.item_outcomes)
                    if trial["precision"] >= _MIN_MATCH_PRECISION:
                        break
                yield {"seed": seed} | trial
    for seed in range(*arguments.shuffled):
        context = shuffle_outcomes(factory.build_context(factory.dataset.samples), seed)
        control = count_false_slices(context, context.evaluation.item_outcomes)
        yield {"seed": seed, "control": "shuffled outcomes"} | control


def _format_strength(trial):
    return "no gate" if trial["strength"] is None else "under 0.2" if trial["strength"] < 0.2 else "0.2 or more"


def _format_lost_count(trial):
    return ("under 5", "5 to 9", "10 to 19", "20 or more")[np.digitize(trial["lost_image_count"], (5, 10, 20))]


_GROUPINGS = {
    "All": lambda trial: "all",
    "Scope": lambda trial: trial["scope"],
    "Type": lambda trial: trial["type"],
    "Source": lambda trial: trial["source"],
    "Score factor": _format_strength,
    "Images with a new failure": _format_lost_count,
}


def print_summary(trials):
    """Print the faults that were found, and their mean precision, as a Markdown table."""
    model_names = sorted({trial["model"] for trial in trials})
    print("| Group | Value | " + " | ".join(model_names) + " | All | Precision at 10 |")
    print("|---" * (len(model_names) + 4) + "|")
    for title, get_group in _GROUPINGS.items():
        groups = defaultdict(list)
        for trial in (trial for trial in trials if "precision" in trial):
            groups[get_group(trial)].append(trial)
        for group, members in sorted(groups.items()):
            columns = [[trial for trial in members if trial["model"] == name] for name in model_names] + [members]
            found = [[t["precision"] for t in column if t["precision"] >= _MIN_MATCH_PRECISION] for column in columns]
            cells = [f"{len(precisions)}/{len(column)}" for precisions, column in zip(found, columns, strict=True)]
            print(f"| {title} | {group} | {' | '.join(cells)} | {np.mean(found[-1] or np.nan):.2f} |")
    controls = defaultdict(list)
    for trial in (trial for trial in trials if "control" in trial):
        controls[trial["model"], trial["control"]].append(bool(trial["false_slices"]))
    for (name, control), flags in sorted(controls.items()):
        print(f"\n{name}, {control}: {sum(flags)} of {len(flags)} audits have a false slice")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run")
    for name in ("model", "recipe", "data", "results"):
        run.add_argument(name, type=str if name == "recipe" else Path)
    for name in ("--within", "--across", "--shuffled"):
        run.add_argument(name, type=int, nargs=2, default=(0, 0), metavar="SEED")
    run.add_argument("--faults", type=int, default=4, help="the number of faulty classes for a seed of --within")
    commands.add_parser("table").add_argument("results", type=Path, nargs="+")
    arguments = parser.parse_args()
    if arguments.command == "table":
        print_summary([json.loads(line) for path in arguments.results for line in path.read_text().splitlines()])
        return
    with enable_progress(False), arguments.results.open("a") as file:
        for trial in run_trials(AuditFactory(arguments.model, arguments.recipe, arguments.data), arguments):
            print(json.dumps({"model": arguments.model.stem} | trial), file=file, flush=True)


if __name__ == "__main__":
    main()
