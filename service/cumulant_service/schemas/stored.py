"""What the server says of its stored models, and of itself."""

from datetime import datetime
from typing import Literal

from cumulant.model.model import Kind, Scale
from cumulant_service.schemas.answers import Answer


class StoredModel(Answer):
    id: str
    """A hash of the content."""
    kind: Kind
    scale: Scale
    variable_count: int
    factor_count: int
    warnings: list[str]
    created_at: datetime


class VariableSummary(Answer):
    name: str
    states: list[str]


class FactorSummary(Answer):
    scope: list[str]


class ModelSummary(StoredModel):
    variables: list[VariableSummary]
    factors: list[FactorSummary]
    truncated: bool
    """The model is so large that the lists hold only its first variables and factors."""


class Box(Answer):
    name: str
    left: float
    top: float
    width: float
    height: float


class Layout(Answer):
    """In pixels."""

    width: float
    height: float
    nodes: list[Box]
    edges: list[list[list[float]]]
    """The corners of each arrow, as [x, y]."""


class EvidenceFile(Answer):
    evidence: dict[str, str]
    """By the model's names, as a request takes it."""
    warnings: list[str]


class ModelPage(Answer):
    items: list[StoredModel]
    next_cursor: str | None


class Health(Answer):
    status: Literal["ok"]
