"""Finds the tensors and columns that a recipe selects."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from auditor.adapters.recipe import OutputSelector
from auditor.adapters.runtime.runner import Outputs
from auditor.core.arrays import Array
from auditor.core.errors import RecipeMismatchError

_MAX_OUTLIER_FRACTION = 0.1


@dataclass(frozen=True)
class BoundSelector:
    """A selector with the outputs that match it. Several outputs are levels of a pyramid, the finest first."""

    selector: OutputSelector
    output_names: tuple[str, ...]

    def read_table(self, outputs: Outputs) -> Array:
        """Return the selected values with shape `[rows, columns]`, as a view where possible."""
        tables = [_to_table(outputs[name], self.selector) for name in self.output_names]
        if len({table.shape[1] for table in tables}) > 1:
            raise RecipeMismatchError(f"the outputs {', '.join(self.output_names)} differ in width")
        start, stop = (*self.selector.columns, None, None)[:2]
        tables = [table[:, start:stop] for table in tables]
        return tables[0] if len(tables) == 1 else np.concatenate(tables)


def bind_selectors(
    selectors: Mapping[str, OutputSelector | None], outputs: Outputs, *, has_levels: bool
) -> dict[str, BoundSelector]:
    """Resolve `selectors` in order. One that selects whole tensors excludes them from those that follow.

    Args:
        selectors: By their key in the recipe's `output` table. None is skipped.
        outputs: One image's outputs.
        has_levels: Whether a selector takes every matching output, and not only the first.
    """
    bound_selectors = {}
    excluded_names = set[str]()
    for role, selector in selectors.items():
        if selector is None:
            continue
        names = [
            name
            for output_index, (name, tensor) in enumerate(outputs.items())
            if name not in excluded_names and _matches_output(selector, output_index, name, tensor)
        ]
        if not names:
            raise RecipeMismatchError(f"no output matches `output.{role}`")
        names = sorted(names, key=lambda name: -outputs[name].size) if has_levels else names[:1]
        bound_selectors[role] = BoundSelector(selector, tuple(names))
        if not selector.columns:
            excluded_names.update(names)
    return bound_selectors


def is_in_unit_range(values: Array) -> bool:
    """Test whether all `values` lie from 0 to 1, within the error of a float16 graph."""
    # As unsigned integers, negative floats and NaN exceed 1.0, so one pass suffices for valid float32 scores.
    if values.dtype == np.float32 and values.view(np.uint32).max(initial=0) <= np.float32(1).view(np.uint32):
        return True
    return not values.size or bool(values.min() >= -1e-3 and values.max() <= 1 + 1e-2)


def require_unit_range(values: Array, description: str) -> None:
    """Raise `RecipeMismatchError` unless `values` are in the unit range."""
    if not is_in_unit_range(values):
        actual = "are NaN" if np.isnan(values).any() else f"run from {values.min():.3g} to {values.max():.3g}"
        raise RecipeMismatchError(f"its {description} {actual}, where 0 to 1 is expected")


def _matches_output(selector: OutputSelector, output_index: int, name: str, tensor: Array) -> bool:
    is_named = (
        output_index == selector.output if isinstance(selector.output, int) else fnmatchcase(name, selector.output)
    )
    return (
        is_named
        and (tensor.ndim >= 3 or not selector.channels_first)
        and selector.rank in (None, tensor.ndim)
        and selector.integer in (None, tensor.dtype.kind in "iu")
        and (selector.shares is None or selector.shares == _is_mostly_in_unit_range(tensor))
        and selector.width in (None, _to_table(tensor, selector).shape[1])
    )


def _is_mostly_in_unit_range(tensor: Array) -> bool:
    """Some DETR variants do not bound their normalized boxes. Zeros are not counted, since they may be padding."""
    outlier_count = np.count_nonzero(~((tensor >= 0) & (tensor <= 1)))
    return bool(outlier_count <= _MAX_OUTLIER_FRACTION * np.count_nonzero(tensor))


def _to_table(tensor: Array, selector: OutputSelector) -> Array:
    if selector.channels_first and tensor.ndim > 1:
        return tensor.reshape(max(tensor.shape[1], 1), -1).T
    return tensor.reshape(-1, max(tensor.shape[-1], 1) if tensor.ndim > 1 else 1)
