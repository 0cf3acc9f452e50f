"""What `infer_batch` answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cumulant.model import frames
from cumulant.model.showing import NOTEBOOK_ROWS, as_html
from cumulant.operations.batches import stacking
from cumulant.operations.batches.results import CaseProblem, CaseResult, Counts
from cumulant.operations.outputs.notebook import Result
from cumulant.solving.diagnostics import Diagnostics


@dataclass
class BatchResult(Result):
    results: Sequence[CaseResult | CaseProblem]
    counts: Counts
    diagnostics: Diagnostics

    def to_arrays(self) -> dict[str, Any]:
        """`status` and each output, shaped as one case's, with an array over the cases in place of each number."""
        return stacking.arrays(stacking.stacked(self.results))

    def to_frame(self, library: str | None = None) -> Any:
        """A DataFrame with a row for each case. By default it has the library and index of `data`, or is pandas'."""
        own, index = vars(self).get("_like", ("pandas", None))
        return stacking.frame(stacking.stacked(self.results), library or own, index)

    def _repr_html_(self) -> str:
        return super()._repr_html_() + as_html(stacking.cells(stacking.stacked(self.results[: NOTEBOOK_ROWS + 1])))

    def like(self, data: Any) -> "BatchResult":
        """Makes `to_frame` follow the DataFrame that the cases came from."""
        if frames.is_frame(data):
            vars(self)["_like"] = frames.library_of(data), getattr(data, "index", None)
        return self
