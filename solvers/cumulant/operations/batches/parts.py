"""A batch as a job: its cases are answered in parts, which the journal keeps and other workers can take."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, fields

from cumulant.numerics.kernels import clock
from cumulant.operations.batches.results import CaseResults, Counts
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Progress
from cumulant.solving.driver import Driver
from cumulant.solving.journal import Done, Offer, Part, Record
from cumulant.solving.pausing import Pausing, finish
from cumulant.solving.sharing import PART_SECONDS, SharedWork, take_parts

CASES = "cases"  # the offer's key, and its kind
_MOST_BYTES = 2**24  # of a part's results in memory, a quarter of which is text: a page of results reads a whole part
_GIVEN_UP_AT_ONCE = 200_000
_GRACE_SECONDS = 1.5  # for the helpers' last parts, once the batch must stop

Answer = Callable[[Part, float], CaseResults]


def answer_in_parts(answer: Answer, count: int, case_bytes: int, outputs: set[str], driver: Driver) -> Counts:
    """`answer` is given a part, and the seconds after which to begin no more of its cases."""
    parts = _Parts(answer, count, outputs, driver)
    sizes = range(1, max(int(min(_MOST_BYTES, driver.allowance().memory / 4)) // case_bytes, 1) + 1)
    if driver.control.journal.leads:
        parts.lead(sizes)
    else:
        finish(take_parts(driver.control.journal, CASES, parts.work, sizes))
    return Counts(**{field.name: parts.counts[field.name] for field in fields(Counts)})


class _Parts:
    def __init__(self, answer: Answer, count: int, outputs: set[str], driver: Driver) -> None:
        self._answer, self._count, self._outputs, self._driver = answer, count, outputs, driver
        self._journal = driver.control.journal
        self.counts: Counter[str] = Counter()

    def lead(self, sizes: range) -> None:
        with SharedWork(self._journal, Offer(CASES, CASES, self._count, threaded=False), self._add) as shared:
            for _ in shared.run(self.work, sizes):
                if self._driver.interruption():
                    break
            deadline = clock() + _GRACE_SECONDS
            while shared.left and clock() < deadline:
                self._give_up()
                shared.wait()
        if shared.left:
            self._give_up()
            shared.collect()

    def work(self, part: Part) -> Pausing[Done]:
        yield from ()
        if self._driver.interruption():
            return Done({}, count=0)
        results = self._answer(part, 2 * PART_SECONDS)
        results.drop_from_the_first_not_attempted()
        return self._done(results)

    def _give_up(self) -> None:
        """On the cases that nobody holds, so that each still has its line, with its id."""
        while part := self._journal.take(CASES, _GIVEN_UP_AT_ONCE):
            self._journal.finish(CASES, part.items, self._done(self._answer(part, 0.0)))

    def _done(self, results: CaseResults) -> Done:
        lines, self._driver.reserve = results.lines(), 0.0
        return Done({**asdict(results.counts(self._outputs)), "stop": self._driver.stop}, lines, len(results))

    def _add(self, items: range, record: Record) -> None:
        driver, counts = self._driver, self.counts
        counts.update({field.name: record[field.name] for field in fields(Counts)})
        if driver.stop == "exact" or record["stop"] == "time":
            driver.stop = record["stop"]
        self._journal.save("clock", {}, driver.elapsed())
        done = (counts.total() - counts["not_attempted"]) / self._count
        driver.control.on_progress(Progress(driver.elapsed(), Bracket(), done))
