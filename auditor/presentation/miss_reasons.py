"""The report's wording for each cause of false negatives."""

from typing import NamedTuple

from auditor.evaluation.miss_reasons import MissReason


class MissReasonLabel(NamedTuple):
    title: str
    note: str = ""


MISS_REASON_LABELS = {
    MissReason.WRONG_CLASS: MissReasonLabel("Predicted as another class", "an accurate box on it has the wrong class"),
    MissReason.POOR_LOCALIZATION: MissReasonLabel("Poorly localized", "the box on it has an IoU under 0.5"),
    MissReason.BELOW_THRESHOLD: MissReasonLabel("Below the threshold", "a box lies on it, but scores too low"),
    MissReason.SUPPRESSED: MissReasonLabel("Suppressed", "removed by NMS, or merged with a neighbour"),
    MissReason.OUTRANKED: MissReasonLabel("Outscored by another class", "its own class also passed the threshold"),
    MissReason.NO_PROPOSAL: MissReasonLabel("No proposal", "no box on it has a tenth of the threshold"),
    MissReason.UNKNOWN: MissReasonLabel("No box in the output", "what came before NMS is not visible"),
}
