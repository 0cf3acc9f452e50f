"""The time and memory that outputs take once the solver has stopped, set aside before it starts."""

from cumulant.model import slots
from cumulant.operations.outputs.asked import Asked
from cumulant.operations.request.side_questions import require_time
from cumulant.solving import costs
from cumulant.solving.driver import Driver

# For each slot of the model.
_SECONDS = {
    "factor_beliefs": costs.NUMPY_ENTRY,
    "certificate": 6 * costs.NUMPY_ENTRY,
    "means": costs.GATHERED_ENTRY,
    "entropy": 2 * costs.SWEPT_ENTRY,
}
_COPY_BYTES = 8  # of the factors' beliefs
_WRITTEN_BYTES = 24  # a number as text
_COVARIANCE_BYTES = 32
_MOST_RESERVED = 0.75  # of the time


def set_time_aside(asked: Asked, driver: Driver) -> None:
    by_slot = asked.outputs & _SECONDS.keys() if asked.model.graph.can_expand else ()
    each = {output: _SECONDS[output] * slots.count(asked.model.graph) for output in by_slot}
    driver.reserve = min(asked.writing_seconds + sum(each.values()), _MOST_RESERVED * driver.budget.seconds)
    each.pop("certificate", None)  # there may be none
    require_time(asked.writing_seconds + sum(each.values()), driver, "giving these outputs")


def set_memory_aside(asked: Asked, has_evidence: bool, driver: Driver) -> None:
    """The solver holds its own memory while the beliefs are read from it, and has let go before they are written."""
    model, outputs = asked.model, asked.outputs
    if not model.graph.can_expand:  # no output is then about its entries
        return
    if "covariance" in outputs or ("means" in outputs and model.statistics is not None):
        from cumulant.duality.statistics import BYTES_PER_SLOT  # it loads SciPy

        squares = slots.statistic_count(model) ** 2 * ("covariance" in outputs)
        size = BYTES_PER_SLOT * slots.count(model.graph) + _COVARIANCE_BYTES * squares
        driver.allowance().require(size, f"the output {min(outputs & {'covariance', 'means'})}")
    if by_factor := outputs & {"factor_beliefs", "means", "entropy"}:
        # Beside the solver's own: the answer's, one from before the evidence is put back, and one for an error.
        may_be_exact = asked.method.may_eliminate and model.graph.factor_count < model.graph.variable_count
        copy = _COPY_BYTES * slots.count(model.graph)
        held = copy * (1 + has_evidence + (not may_be_exact))
        driver.allowance().require(held + max(copy, _WRITTEN_BYTES * asked.numbers), f"the output {min(by_factor)}")
        driver.held = held
