"""What every error looks like."""

from pydantic import ConfigDict, Field

from cumulant_service.schemas.base import Schema


class Problem(Schema):
    """RFC 9457. Some problems have further fields, such as the `memory_mb` that a run would need."""

    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str
    """Stable, for programs to act on."""
    detail: str
    """Names the place and the remedy."""
    conflict: list[str] = Field(default_factory=list)
    """With `zero_probability`: variables whose observations cannot all hold. Empty if the model alone has Z = 0."""
    conflict_is_smallest: bool | None = None
    """Whether it is proved that no fewer observations conflict."""
