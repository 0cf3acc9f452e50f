"""What `fit` answers."""

from dataclasses import dataclass, field

from cumulant.duality.conjugate import Realizable
from cumulant.model.model import Model
from cumulant.numerics.kernels import Floats
from cumulant.operations.outputs.notebook import Result
from cumulant.operations.request.family import AS_DOCUMENT, AS_NUMBERS
from cumulant.solving.bracket import Bracket
from cumulant.solving.diagnostics import Diagnostics

NOT_CONVERGED = "The time ended before the parameters were the most likely. Raise the budget."


@dataclass
class FitResult(Result):
    """`realizable` says where the data's means lie. On the boundary only a `bayesian_network` has parameters, and for
    the other kinds `log_likelihood` is the limit that θ runs to."""

    realizable: Realizable
    log_likelihood: Bracket
    """Of what each row observes, as a mean over the rows."""
    theta: Floats | None = field(metadata=AS_NUMBERS)
    model: Model | None = field(metadata=AS_DOCUMENT)
    diagnostics: Diagnostics

    def with_errors(self) -> "FitResult":
        """Nothing measures how far parameters that are not exact lie from the best."""
        if self.model is not None and "theta" not in self.diagnostics.exact_outputs:
            self.diagnostics.errors |= {"theta": None, "model": None}
        return self


def l2_advice(rows: int) -> str:
    return f"Give l2 of about {1 / rows:.1g}, which is one over the number of rows, or give more rows."
