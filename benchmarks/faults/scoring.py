"""Matches an audit's findings to the planted faults, and tabulates the results of many audits."""

from collections import defaultdict

import numpy as np

from auditor.core.geometry import compute_ioa
from auditor.reports.records.blocks import Table

from .generator import MAX_STRENGTH

_SCORED_CHECKS = ("shortcuts", "context")
_MIN_CUE_IOU = 0.05
"""A box of up to about twenty times the cue's area still shows the cue."""
_FAULT_FIELDS = ("type", "class", "context_class", "cue", "strength", "image_count", "prevalence")


def score_audit(record, faults, baseline):
    """Return each fault's outcome, and the findings that match no fault."""
    findings = [
        entry
        for entry in record.findings
        if (entry.check in _SCORED_CHECKS or entry.code == "discovered_slice") and entry.severity != "info"
    ]
    unmatched = list(findings)
    outcomes = []
    for fault in faults:
        class_findings = [entry for entry in findings if entry.evidence.classes[:1] == (fault["class"],)]
        matches = [entry for entry in class_findings if _matches_fault(record, entry, fault)]
        unmatched = [entry for entry in unmatched if entry not in matches]
        outcome = "found" if matches else "wrong cue" if class_findings else "missed"
        open_rates = {key: round(fault[key], 2) for key in ("marked_open_rate", "unmarked_open_rate")}
        outcomes.append({key: fault[key] for key in _FAULT_FIELDS} | open_rates | {"outcome": outcome})
    return outcomes, [
        {"code": x.code, "classes": x.evidence.classes, "title": x.title, "is_caused": _is_caused(x, baseline)}
        for x in unmatched
    ]


def _is_caused(finding, baseline):
    """Return whether the case caused a slice: half of its first ten failures are correct in the unmarked photos."""
    evidence = finding.evidence
    return finding.code == "discovered_slice" and bool(
        np.mean([baseline.is_found(name, evidence.classes) for name in evidence.images[:10]]) >= 0.5
    )


def _matches_fault(record, finding, fault):
    if finding.code != fault["code"]:
        return False
    if fault["context_class"]:
        return finding.evidence.classes[1:2] == (fault["context_class"],)
    if not any(fault["cue_boxes"].values()):
        return True
    rows = [row for row in _read_cue_rows(record) if row["Class"] == fault["class"] and row["x1"] is not None]
    return bool(rows) and np.mean([_overlaps_cue(row, fault) for row in rows]) >= 0.5


def _read_cue_rows(record):
    blocks = (block for section in record.sections for block in section.blocks)
    for table in (block for block in blocks if isinstance(block, Table) and block.id == "cues"):
        yield from (dict(zip((column.title for column in table.columns), row, strict=True)) for row in table.rows)


def _overlaps_cue(row, fault):
    cue_boxes = np.reshape(fault["cue_boxes"].get(row["Image"], []), (-1, 4)).astype(float)
    box = np.array([[row[key] for key in ("x1", "y1", "x2", "y2")]], float)
    return bool((np.minimum(compute_ioa(box, cue_boxes)[0], compute_ioa(cue_boxes, box)[:, 0]) >= _MIN_CUE_IOU).any())


def _format_bin(value, edges):
    index = int(np.searchsorted(edges, value, "right"))
    return f"{index}: " + (f"under {edges[index]}" if index < len(edges) else f"{edges[-1]} or more")


_GROUPINGS = {
    "All": lambda fault: "all",
    "Type": lambda fault: fault["type"],
    "Score factor": lambda fault: _format_bin(fault["strength"], (0.15, 0.3, round(MAX_STRENGTH + 0.01, 2))),
    "Images": lambda fault: _format_bin(fault["image_count"], (8, 12, 20)),
}


def print_summary(audits):
    """Print a Markdown table of the planted faults by model, and the unmatched findings of each mode."""
    planted = [audit for audit in audits if audit["mode"] == "planted"]
    model_names = sorted({audit["model"] for audit in planted})
    print("| Group | Value | " + " | ".join([*model_names, "All"]) + " |")
    print("|---" * (len(model_names) + 3) + "|")
    for title, get_group in _GROUPINGS.items():
        outcomes = defaultdict(lambda: defaultdict(list))
        for audit in planted:
            for fault in audit["faults"]:
                for name in (audit["model"], "All"):
                    outcomes[get_group(fault)][name].append(fault["outcome"] == "found")
        for group, by_model in sorted(outcomes.items()):
            cells = [f"{sum(by_model[name])}/{len(by_model[name])}" for name in [*model_names, "All"]]
            print(f"| {title} | {group.split(': ')[-1]} | " + " | ".join(cells) + " |")
    for mode, model_name in sorted({(audit["mode"], audit["model"]) for audit in audits}):
        selected = [audit for audit in audits if (audit["mode"], audit["model"]) == (mode, model_name)]
        seeds_by_finding = defaultdict(list)
        for audit in selected:
            for finding in audit["unmatched"]:
                seeds_by_finding[finding["title"] + " (caused by the case)" * finding["is_caused"]].append(
                    audit["seed"]
                )
        count = sum(bool(audit["unmatched"]) for audit in selected)
        print(f"\n{model_name}, {mode}: {count} of {len(selected)} audits have a finding that matches no fault")
        for finding, seeds in sorted(seeds_by_finding.items()):
            print(f"- {finding}: seeds {seeds}")
