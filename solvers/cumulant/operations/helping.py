"""What a worker does for a job that another one leads. A batch's helper runs `infer_batch` itself."""

from collections.abc import Callable

from cumulant.auto import apart
from cumulant.exact import spreading
from cumulant.sampling import sharing as replicas
from cumulant.solving.budget import Budget, Control
from cumulant.solving.driver import Driver
from cumulant.solving.journal import Record, Worker
from cumulant.solving.sharing import take_parts
from cumulant.solving.steps import Allowance

KINDS: dict[str, Callable[[Record, Allowance], Worker]] = {
    spreading.KIND: spreading.helper,
    apart.KIND: apart.helper,
    replicas.KIND: replicas.helper,
}


def help_with(kind: str, key: str, budget: Budget, control: Control) -> None:
    """Until no part is free. One that is cut short is left for another worker."""
    driver = Driver(budget, control)
    if (plan := control.journal.load(key)) is None:
        return
    alone = Allowance(driver.allowance().memory, control.threads, driver.seconds_left)
    for _ in take_parts(control.journal, key, KINDS[kind](plan, alone)):
        if driver.interruption():
            return
