"""The body of each operation. Its fields are the keyword arguments of the library's function of the same name."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from cumulant.limits import MAX_ALTERNATIVES
from cumulant.operations.infer import Output
from cumulant_service.schemas.base import Checked, Schema
from cumulant_service.schemas.methods import MethodChoice

if TYPE_CHECKING:
    ModelDocument = Any  # it stays a dict, as the library checks it
    MaybeModel = Any
else:
    from cumulant_service.schemas.models import ModelDocument

    MaybeModel = ModelDocument | None

State = str | int
Cell = str | bool | float  # a boolean or a number with a point stands for the state whose name reads as it
Evidence = dict[str, Checked[State | Cell | list[State] | None]]
Likelihoods = dict[str, Checked[list[float] | dict[str, float] | None]]
Interventions = dict[str, Checked[State | Cell | None]]
# JSON's 1e4 is read as a float.
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)


class Budget(Schema):
    """Time and memory for the whole request."""

    seconds: float = Field(default=10.0, gt=0)
    """Over 30 makes the request a job."""
    memory_mb: float = Field(default=2048.0, gt=0)
    gap: float = Field(default=0.0, ge=0)
    """Stop early once `upper - lower` is at most this."""


class OperationRequest(Schema):
    model: Checked[MaybeModel] = None
    """Give this or `model_id`."""
    model_id: str | None = None
    budget: Budget = Field(default_factory=Budget)


class ObservedRequest(OperationRequest):
    evidence: Evidence | None = None
    """For each observed variable: a state's name, its position, or a list that means "one of these"."""
    likelihoods: Likelihoods | None = None
    """Soft evidence: a factor of at least 0 for each state, in order or by name, whatever the model's scale."""
    interventions: Interventions | None = None
    """do(x) in a `bayesian_network`: the state that each of these variables is set to, whatever its parents are."""


class InferRequest(ObservedRequest):
    method: Checked[MethodChoice | None] = None
    """By default `auto`."""
    query: list[str] | None = None
    """The variables whose beliefs are wanted. By default, all."""
    outputs: list[Output] = Field(default_factory=lambda: list[Output](["beliefs"]))
    """By default `["beliefs"]`. `[]` asks for log Z alone."""
    joints: list[list[str]] | None = None
    """The variables of each table of the output `joints`."""
    target: str | None = None
    """The variable that the outputs `information` and `sensitivity` are about."""
    beta: float = 1.0
    """Raises the model's weights to this power. Zeros and likelihoods stay as they are."""


class Case(Schema):
    id: str | int | None = None
    evidence: Evidence | None = None
    likelihoods: Likelihoods | None = None
    interventions: Interventions | None = None
    beta: float | None = None


class DataTable(Schema):
    variables: list[str]
    rows: list[list[int]]
    """States' positions, with -1 for unobserved."""
    states: list[list[Cell | None]] | None = None
    """If given, a cell is a position in its column's list here, which has states by name."""


class BatchRequest(InferRequest):
    cases: Checked[list[Case] | None] = None
    """Give this or `data`."""
    data: Checked[DataTable | None] = None


class PlanRequest(ObservedRequest):
    outputs: list[Output] = Field(default_factory=lambda: list[Output](["beliefs"]))
    """The outputs of the run to plan. By default `["beliefs"]`."""


class MapRequest(ObservedRequest):
    query: list[str] | None = None
    """Maximise over these variables and sum out the rest. By default, maximise over all."""
    count: Annotated[int, Field(ge=1, le=MAX_ALTERNATIVES), _WHOLE] | None = None
    """Adds `alternatives`: this many of the heaviest states, with their probabilities."""


class SampleRequest(ObservedRequest):
    count: Annotated[int, Field(ge=1), _WHOLE] = 1
    seed: Annotated[int, Field(ge=0), _WHOLE] = 0


class ConjugateRequest(OperationRequest):
    means: Checked[list[float]]
    """One for each statistic of the model."""
    method: Checked[MethodChoice | None] = None
    """`trw`, `decomposition` or `bethe`, for the conjugate of that approximation."""


class ProjectRequest(OperationRequest):
    family: Checked[ModelDocument]
    """A tractable model over the same variables."""


class FitRequest(OperationRequest):
    data: Checked[list[dict[str, Any]] | DataTable]
    """Rows, each `{variable: state}`, or a table of positions. Null, -1 or a variable left out is unobserved."""
    l2: float = Field(0.0, ge=0)
    """Takes `l2 / 2` times the squared length of θ, on the log scale, off the mean log-likelihood."""
    pseudo_count: float = Field(0.0, ge=0)
    """Added to the count of every entry of a `bayesian_network`, which takes no `l2`."""
