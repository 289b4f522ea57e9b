"""Seeded properties of every reader, from the files to the policy's verdict.

Set `ONNX_AUDIT_PROPERTY_SEEDS` to a number of seeds for a longer run, which audits every damage of every format.
"""

import os
import random
import re

import pytest
from support.dataset_writers import (
    CLASS_NAMES,
    FORMATS,
    REENCODED,
    SIDE,
    Encoding,
    generate_scenes,
    shuffle_and_rename,
    write_dataset,
    write_results,
)
from support.toy_models import save_region_classifier

import auditor
from auditor.datasets import ExclusionReason, InputType, read_dataset

SEEDS = range(int(os.environ.get("ONNX_AUDIT_PROPERTY_SEEDS", "1")))
IS_EXHAUSTIVE = "ONNX_AUDIT_PROPERTY_SEEDS" in os.environ
IMAGE_SUFFIX = Encoding().image_suffix
RECIPE = """[output]
decoder = "classes"
"""

pytestmark = [pytest.mark.parametrize("seed", SEEDS), pytest.mark.parametrize("format_name", FORMATS)]


def list_images(root, scenes):
    return [path for scene in scenes for path in root.rglob(scene.stem + IMAGE_SUFFIX)]


def list_label_files(root, scenes):
    """Return the files of `scenes` if each image has one, or else all label files."""
    paths = sorted(path for path in root.rglob("*.*") if path.suffix != IMAGE_SUFFIX)
    stems = {scene.stem for scene in scenes}
    return [path for path in paths if path.stem in stems] or paths


def delete_images(root, scenes, _generator):
    for path in list_images(root, scenes):
        path.unlink()


def corrupt_image_headers(root, scenes, generator):
    for path in list_images(root, scenes):
        path.write_bytes(generator.randbytes(100))


def truncate_images(root, scenes, _generator):
    for path in list_images(root, scenes):
        path.write_bytes(path.read_bytes()[:200])


def delete_label_files(root, scenes, _generator):
    for path in list_label_files(root, scenes):
        path.unlink()


def truncate_label_files(root, scenes, generator):
    for path in list_label_files(root, scenes):
        path.write_bytes(path.read_bytes()[: generator.randrange(1, min(path.stat().st_size, 15))])


def fill_label_files_with_nul(root, scenes, _generator):
    for path in list_label_files(root, scenes):
        path.write_bytes(bytes(path.stat().st_size))


def delete_rows(root, scenes, _generator):
    for path in [*root.glob("*.csv"), *root.glob("ImageSets/Main/*.txt")]:
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if not any(scene.stem in line for scene in scenes)))


def corrupt_image_names(root, scenes, _generator):
    for path in [*root.glob("*.*"), *root.glob("ImageSets/Main/*.txt")]:
        path.write_text(re.sub("|".join(scene.stem for scene in scenes), r"\g<0>x", path.read_text()))


def corrupt_rows(root, scenes, generator):
    """Overwrite some of the values in the rows of `scenes`, or in random rows if the rows do not name their image."""
    for path in list_label_files(root, scenes):
        lines = path.read_text().splitlines()
        line_indexes = [index for index, line in enumerate(lines) if any(scene.stem in line for scene in scenes)]
        for index in line_indexes or generator.sample(range(len(lines)), min(len(lines), 4)):
            replacement = generator.choice(["", "NaN", "#N/A", "-1"])
            lines[index] = re.sub(r"(?<=[,> ])[\w.]+(?=,?$|<)", replacement, lines[index], count=1)
        path.write_text("\n".join(lines))


def corrupt_random_bytes(root, scenes, generator):
    for path in list_label_files(root, scenes):
        content = bytearray(path.read_bytes())
        content[generator.randrange(len(content))] = generator.choice(b'0 ,"\nx')
        path.write_bytes(content)


DAMAGES = (
    delete_images,
    corrupt_image_headers,
    truncate_images,
    delete_label_files,
    truncate_label_files,
    fill_label_files_with_nul,
    delete_rows,
    corrupt_image_names,
    corrupt_rows,
)


VALID_EDITS = {
    ("class directories", delete_images),
    ("YOLO", delete_label_files),
    ("YOLO with data.yaml", delete_label_files),
}
"""These leave an intact dataset of that format, with fewer images or more negatives, and no trace of the loss."""


def read_tree_content(root):
    return {path: path.read_bytes() for path in root.rglob("*.*")}


def iterate_damaged_datasets(tmp_path, format_name, scenes, seed, damages):
    """Damage the scenes that the model gets wrong, whose loss raises its metric the most."""
    wrong_scenes = [scene for scene in scenes if not scene.is_predicted_correctly]
    for damage in damages:
        root = write_dataset(tmp_path / damage.__name__ / "data", format_name, scenes, Encoding())
        content = read_tree_content(root)
        damage(root, wrong_scenes, random.Random(seed))
        if read_tree_content(root) != content:
            yield root


def compute_expected_metric(format_name, scenes):
    weights = [len(scene.boxes) if FORMATS[format_name].has_boxes else 1 for scene in scenes]
    return sum(weight for weight, scene in zip(weights, scenes, strict=True) if scene.is_predicted_correctly) / sum(
        weights
    )


def run_audit(root, format_name, scenes, minimum, encoding):
    """Return the policy's verdict and the metric that it bounds."""
    directory = root.parent
    if FORMATS[format_name].has_boxes:
        key, options = "recall", {"threshold": 0.5}
        model_path = write_results(directory / "results.json", scenes, encoding)
    else:
        key, options = "top1", {"recipe": directory / "recipe.toml", "names": CLASS_NAMES}
        model_path = save_region_classifier(directory / "model.onnx", [(x, 0, x + 21, SIDE) for x in (0, 21, 42)])
        options["recipe"].write_text(RECIPE)
    policy_path = directory / "policy.toml"
    policy_path.write_text(f"[min]\n{key} = {minimum}\n")
    record = auditor.audit(
        model_path,
        root,
        directory / "out",
        checks="data",
        effort="quick",
        policy=policy_path,
        photos=False,
        progress=False,
        **options,
    )
    return record.policy.passed, record.metrics.get(key)


def test_accounts_of_intact_dataset_equal_written_counts(tmp_path, format_name, seed):
    scenes = generate_scenes(seed)
    root = write_dataset(tmp_path / "data", format_name, scenes, Encoding())
    (root / ".DS_Store").touch()
    (root / "README.md").touch()

    dataset = read_dataset(root)

    label_count = sum(len(scene.boxes) for scene in scenes) if FORMATS[format_name].has_boxes else len(scenes)
    assert dataset.get_account(InputType.IMAGE).used_count == len(scenes)
    assert dataset.get_account(InputType.LABEL).used_count == label_count
    file_account = dataset.get_account(InputType.FILE)
    assert file_account.total_count == len(read_tree_content(root))
    assert file_account.excluded_counts == {ExclusionReason.HIDDEN_FILE: 1, ExclusionReason.UNRELATED_FILE: 1}
    assert not any(account.lost_count for account in dataset.accounts)


def test_accounts_of_damaged_dataset_add_up(tmp_path, format_name, seed):
    scenes = generate_scenes(seed)
    for root in iterate_damaged_datasets(tmp_path, format_name, scenes, seed, (*DAMAGES, corrupt_random_bytes)):
        try:
            dataset = read_dataset(root)
        except auditor.InputError:
            continue
        for account in dataset.accounts:
            assert account.total_count == account.used_count + sum(account.excluded_counts.values())
        assert dataset.get_account(InputType.FILE).total_count == len(read_tree_content(root))
        assert dataset.get_account(InputType.IMAGE).used_count == len(dataset.samples)


def test_verdict_is_independent_of_format_names_order_and_encoding(tmp_path, format_name, seed):
    scenes = generate_scenes(seed)
    expected_metric = compute_expected_metric(format_name, scenes)
    variants = [("a", scenes, Encoding()), ("b", shuffle_and_rename(scenes, seed), REENCODED)]
    margins = random.Random(f"{format_name}{seed}").sample([-0.001, 0.001], 2)
    for (name, variant, encoding), margin in zip(variants, margins, strict=True):
        root = write_dataset(tmp_path / name / "data", format_name, variant, encoding)

        has_passed, metric = run_audit(root, format_name, variant, expected_metric + margin, encoding)

        assert has_passed == (margin < 0)
        assert metric == pytest.approx(expected_metric, abs=1e-4)


def test_damage_never_turns_fail_into_pass(tmp_path, format_name, seed):
    # One error in 40 is within the coverage that a rule requires, and four in 24 are not.
    scenes = generate_scenes(seed, 24, 4) if seed % 2 else generate_scenes(seed, 40, 1)
    damages = [damage for damage in DAMAGES if (format_name, damage) not in VALID_EDITS]
    if not IS_EXHAUSTIVE:
        damages = random.Random(format_name).sample(damages, 3)
    minimum = compute_expected_metric(format_name, scenes) + 0.001
    passing_damages = []
    for root in iterate_damaged_datasets(tmp_path, format_name, scenes, seed, damages):
        try:
            has_passed, _ = run_audit(root, format_name, scenes, minimum, Encoding())
        except auditor.InputError:
            continue
        if has_passed:
            passing_damages.append(root.parent.name)

    assert passing_damages == []
