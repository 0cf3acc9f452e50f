"""What an answer says of its own estimates: their errors, their sources, and a warning where they are rough."""

from cumulant.operations.outputs.distribution import Found
from cumulant.solving.driver import Driver

_ROUGH = 0.05  # of a probability
_BOUNDED = {"belief_bounds", "log_evidence", "entropy"}  # they carry their own
_PROBABILITIES = {"beliefs", "belief_arrays", "factor_beliefs", "joints", "means"}


def report(found: dict[str, Found], driver: Driver, warns: bool) -> None:
    """The named methods give their textbook values, of which nobody expects an error, so only `auto` warns."""
    driver.sources |= {output: each.source for output, each in found.items() if each.source and output not in _BOUNDED}
    errors = {output: each.error for output, each in found.items() if not each.exact and output not in _BOUNDED}
    driver.errors |= errors
    unknown, rough = [], []
    for output, error in errors.items():
        if found[output].value is None:
            driver.warn(f"The run ended before it had {output}, which is null. Raise the budget.")
        elif error is None:
            unknown.append(output)
        elif error > _ROUGH and output in _PROBABILITIES:
            rough.append(f"{output} may be off by {error:.2g}")
    if warns and unknown:
        driver.warn(f"The error of {', '.join(unknown)} is unknown, and may be large. Raise budget.seconds.")
    if warns and rough:
        driver.warn(f"An entry of {', and one of '.join(rough)}. Raise budget.seconds.")
