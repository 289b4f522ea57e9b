"""The errors for a model whose last layer cannot be retrained."""

from auditor.adapters.graph.errors import GraphRewriteError, RewriteFailure
from auditor.adapters.model_file import ModelFile


def build_head_error(file: ModelFile, code: RewriteFailure, cause: str, fix: str) -> GraphRewriteError:
    return GraphRewriteError(file.path, f"its head cannot be retrained: {cause}", fix, code=code)


def build_nonlinear_error(
    file: ModelFile, cause: str, code: RewriteFailure = RewriteFailure.NONLINEAR_HEAD
) -> GraphRewriteError:
    """Quantization is the likely reason if the model is quantized, so the error then names it."""
    if file.is_quantized:
        fix = "Use the export from before quantization."
        return build_head_error(file, RewriteFailure.QUANTIZED_HEAD, f"it is quantized, and {cause}", fix)
    fix = "Ask the vendor for an export whose class scores come directly from a Gemm, MatMul or Conv."
    return build_head_error(file, code, cause, fix)
