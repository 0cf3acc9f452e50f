"""Every error that Cumulant raises. `code` is the one in the service's problem documents."""

from typing import Any, ClassVar


class CumulantError(Exception):
    """`detail` names the place and the remedy; `extra` holds further fields of the problem document."""

    code: ClassVar[str] = "internal_error"

    def __init__(self, detail: str, **extra: Any) -> None:
        super().__init__(detail)
        self.detail = detail
        self.extra = extra


class InvalidRequest(CumulantError, ValueError):
    """The evidence, an option or another argument is wrong."""

    code = "invalid_request"


class InvalidModel(CumulantError, ValueError):
    """The model, or the file that holds it, is wrong."""

    code = "invalid_model"


class ZeroProbability(CumulantError):
    """It is proved that no joint state has positive weight."""

    code = "zero_probability"

    def __init__(self, detail: str = "", **extra: Any) -> None:
        default = "No joint state has positive weight. Check any evidence against the model's zeros."
        super().__init__(detail or default, **extra)


class BudgetTooSmall(CumulantError):
    """The work needs more time or memory than the budget has."""

    code = "budget_too_small"


class TooLarge(CumulantError):
    """An input or an answer is past a limit that no budget lifts."""

    code = "too_large"


class BoundsCrossed(CumulantError):
    """A lower bound passed an upper bound, or a number became NaN: a fault in Cumulant."""
