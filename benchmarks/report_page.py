"""Size and response times of the HTML report with 50,000 errors and 1,000 classes, in Chromium and Firefox.

    python benchmarks/report_page.py DIRECTORY

DIRECTORY caches a synthetic dataset and its audit. Each time is the median of five, up to the next painted frame.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import auditor
from auditor.reports.records.entry_index import EntryIndex
from auditor.reports.records.serialization import read_record

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.browser import Browser

IMAGE_COUNT = 5000
CLASS_COUNT = 1000
OBJECTS_PER_IMAGE = 12
CORRECT_OBJECTS_PER_IMAGE = 2
REPEAT_COUNT = 5
TIME_ACTION = """async () => {
    const find = selector => document.querySelector(selector);
    const change = (selector, value) => Object.assign(find(selector), {value}).dispatchEvent(new Event("input"));
    const run = arguments[0];
    const startTime = performance.now();
    %s;
    await new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)));
    return performance.now() - startTime;
}"""
ACTIONS = {
    "Turn the explorer's page": "find('.result-bar .pager button:last-child').click()",
    "Sort the errors by score": "change('[name=order]', run % 2 ? 'score-ascending' : 'score-descending')",
    "Search file names": "change('.explorer [name=search]', run < 4 ? `${run}1` : '')",
    "Filter by class": "change('.explorer [name=class]', run)",
    "Follow a matrix cell": "document.querySelectorAll('.matrix .incorrect a')[run].click()",
    "Enlarge an error": "find('dialog').close(); find('.card .frame').click()",
    "Show a class in the matrix": "find('dialog').close(); change('[name=focus]', run)",
    "Pick an operating point": "change('[name=target]', 10 + run)",
    "Sort the class table": "find('[data-id=every-class] th:nth-child(4) button').click()",
}


def write_inputs(directory):
    """Half of the undetected objects are predicted as one of five other classes."""
    rng = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True, exist_ok=True)
    images, annotations, detections = [], [], []
    for image_id in range(IMAGE_COUNT):
        pixels = rng.integers(0, 256, (24, 32, 3), np.uint8)
        Image.fromarray(pixels).resize((640, 480)).save(directory / "images" / f"{image_id}.jpg")
        images.append({"id": image_id, "file_name": f"{image_id}.jpg", "width": 640, "height": 480})
        for index, class_id in enumerate(rng.integers(CLASS_COUNT, size=OBJECTS_PER_IMAGE).tolist()):
            box_xywh = [160 * (index % 4), 160 * (index // 4), *rng.integers(40, 150, 2).tolist()]
            annotation = {"image_id": image_id, "category_id": class_id, "bbox": box_xywh}
            annotations.append(annotation | {"id": len(annotations)})
            if index < CORRECT_OBJECTS_PER_IMAGE or index % 2:
                offset = 0 if index < CORRECT_OBJECTS_PER_IMAGE else int(rng.integers(1, 6))
                predicted_id = (class_id + offset) % CLASS_COUNT
                detections.append(annotation | {"category_id": predicted_id, "score": rng.uniform(0.5, 1)})
    categories = [{"id": class_id, "name": f"class {class_id}"} for class_id in range(CLASS_COUNT)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "labels.json").write_text(json.dumps(document))
    (directory / "results.json").write_text(json.dumps(detections))


def time_page(browser, page_path):
    load_seconds = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        browser.open_page(page_path)
        load_seconds.append(time.perf_counter() - start_time)
    element_count = browser.evaluate("document.querySelectorAll('*').length")
    print(f"{browser.name}: {element_count:,} elements, loads in {statistics.median(load_seconds):.2f} s")
    for title, action in ACTIONS.items():
        milliseconds = [browser.evaluate(f"({TIME_ACTION % action})()", run) for run in range(REPEAT_COUNT)]
        print(f"  {title}: {statistics.median(milliseconds):.0f} ms")
    if browser.errors:
        raise RuntimeError(f"the page reported errors: {browser.errors}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory.resolve()
    output_directory = directory / "audit"
    if not (output_directory / "audit.json").exists():
        write_inputs(directory)
        paths = directory / "results.json", directory / "labels.json", output_directory
        auditor.audit(*paths, checks="errors", threshold=0.5, effort="quick")
    page_path = auditor.report(output_directory / "audit.json", output_directory / "report.html")
    index = EntryIndex(read_record(output_directory / "audit.json").explorer)
    print(
        f"{index.is_error.sum():,} errors, {len(index.explorer.class_names):,} classes, "
        f"{len(index.explorer.images.tiles):,} images: {page_path.stat().st_size / 1e6:.1f} MB"
    )
    for name in ("chromium", "firefox"):
        with Browser(name, directory) as browser:
            time_page(browser, page_path)


if __name__ == "__main__":
    main()
