"""The remedy that the findings of `shortcuts` and `context` share."""

COUNTERFACTUAL_ADVICE = " `onnx-audit remedy counterfactual MODEL DATA --audit audit.json` trains on these edits."
