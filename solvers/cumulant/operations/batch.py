"""Many questions to one model."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cumulant.errors import BudgetTooSmall, InvalidRequest, TooLarge, ZeroProbability
from cumulant.exact.circuit.cache import network_for
from cumulant.exact.circuit.network import Network
from cumulant.limits import MAX_ANSWER_NUMBERS, MAX_STREAMED_NUMBERS
from cumulant.model.evidence import Evidence, Likelihoods, log_likelihoods
from cumulant.model.graph import Graph
from cumulant.model.interventions import Interventions, Settings, cut, intervened
from cumulant.model.model import Model
from cumulant.numerics.lanes import LANES
from cumulant.operations.batches import compiled_cases, parts, shots
from cumulant.operations.batches.batch_result import BatchResult
from cumulant.operations.batches.cases import Cases, ListedCases, TabledCases
from cumulant.operations.batches.results import CaseProblem, CaseResult, CaseResults
from cumulant.operations.infer import answer
from cumulant.operations.outputs.asked import Asked, Output
from cumulant.operations.outputs.log_evidence import model_log_z
from cumulant.operations.request.entry import operation
from cumulant.operations.request.methods import MethodSpec
from cumulant.operations.request.question import tempered
from cumulant.operations.request.side_questions import side_driver
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.budget import Budget, Control, Progress
from cumulant.solving.driver import Driver
from cumulant.solving.journal import Part

_LEAST_SHARE = 0.05  # seconds: a case can do little with less, so later ones go without instead
_BYTES_PER_NUMBER, _BYTES_PER_CASE = 80, 1000  # in the results and in their JSON
_EXPLAINED_CASES = 20  # impossible ones whose conflict is named: each takes as long as thousands of answers
_CUT_MODELS = 8  # kept for cases with the same interventions, which then share the model's log Z
_WORK_PER_STEP = 30_000_000  # entries of the circuit


@operation
def infer_batch(
    model: Model,
    *,
    cases: Sequence[Mapping[str, Any]] | None = None,
    data: Any = None,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    interventions: Interventions | None = None,
    method: MethodSpec | None = None,
    query: Sequence[str] | None = None,
    outputs: Sequence[Output] = ("beliefs",),
    joints: Sequence[Sequence[str]] | None = None,
    target: str | None = None,
    beta: float = 1.0,
    budget: Budget | None = None,
    control: Control | None = None,
) -> BatchResult:
    """`infer` for each of `cases`, or for each row of `data`. The other fields apply to all of them."""
    driver, model = Driver(budget, control), intervened(model, interventions)
    asked = Asked(model, method, query, outputs, joints, target)
    tempered(model.graph, beta)  # a wrong one fails the request, not each case
    shared = log_likelihoods(model, evidence, likelihoods)
    if (cases is None) == (data is None):
        raise InvalidRequest("cases: give either cases or data.")
    given = ListedCases(model, cases, shared) if data is None else TabledCases(model, data, shared)
    is_job = driver.control.journal.keeps
    numbers, most = given.count * asked.numbers, MAX_STREAMED_NUMBERS if is_job else MAX_ANSWER_NUMBERS
    if numbers > most:
        raise TooLarge(
            f"{given.path}: the answer would have {numbers:,} numbers, and the limit is {most:,}. "
            f"Name fewer variables in query, or send {'several batches' if is_job else 'it as a job'}."
        )
    size = _BYTES_PER_NUMBER * asked.numbers + _BYTES_PER_CASE
    driver.allowance().require(size * (1 if is_job else given.count), "the batch's answer")
    driver.warnings += given.warnings
    batch = _Batch(asked, given, beta, driver)
    reported = asked.outputs - {"trace", "certificate"} | {"log_z"}
    results: Sequence[CaseResult | CaseProblem] = []
    if is_job:  # the journal gets the results
        counts = parts.answer_in_parts(batch.answer, given.count, size, reported, driver)
    else:
        results = answered = batch.answer(Part(range(given.count)))
        counts = answered.counts(reported)
    if counts.not_attempted or driver.stop == "cancelled":
        driver.stop = "cancelled" if driver.control.cancelled() else "time"
    elif given.count and counts.failed == given.count:
        driver.stop = "failed"
    if counts.not_attempted:
        driver.warn(f"{counts.not_attempted:,} of the {given.count:,} cases were not attempted.")
    exact = counts.exact and not counts.approximate
    return BatchResult(results, counts, driver.diagnostics(sorted(reported) if exact else [])).like(data)


class _Batch:
    def __init__(self, asked: Asked, cases: Cases, beta: float, driver: Driver) -> None:
        self._asked, self._cases, self._beta, self._driver = asked, cases, beta, driver
        self._compiled = compiled_cases.CompiledCases(asked)
        self._done, self._explained, self._has_model_log_z = 0, 0, False
        self._tempered: dict[tuple[float, Settings], Graph] = {}  # the last: its network lives as long as it does
        self._model_of = functools.lru_cache(_CUT_MODELS)(functools.partial(cut, asked.model))

    def answer(self, part: Part, seconds: float = math.inf) -> CaseResults:
        """The part's cases. None is begun apart from the others after `seconds`, and with 0 none at all."""
        asked, cases, driver, items = self._asked, self._cases, self._driver, part.items
        cases.load(items, only_ids=not seconds)
        self._part, self._until = part, driver.elapsed() + seconds
        self._results = CaseResults(cases.ids[items.start : items.stop], self._compiled, items.start)
        driver.reserve = min(len(items) * costs.WRITTEN_ROW / 4, driver.budget.seconds / 2)
        waiting = [index for index in items if index not in cases.faults] if seconds else []
        self._done += len(items) - len(waiting)
        if waiting and shots.can_answer(asked, asked.model.graph):
            waiting = self._decode(waiting)
        if compiled_cases.can_answer(asked) and waiting and self._network(self._beta, (), len(waiting)):
            waiting = self._answer_together(waiting)
        self._answer_apart(waiting)
        failed = [index for index in items if index in cases.faults] if cases.faults else []
        self._explain_impossible_cases(failed)
        for index in failed:
            self._results.add_problem(index, cases.faults[index])
        return self._results

    def _network(self, beta: float, chosen: Settings, count: int) -> Network | None:
        """For `count` of the part's cases. At the batch's own beta, the other parts will need it too."""
        if beta == self._beta and not chosen:
            count = count * self._cases.count // len(self._part.items)
        if (beta, chosen) not in self._tempered:
            self._tempered = {(beta, chosen): tempered(self._model_of(chosen).graph, beta)}
        return network_for(self._tempered[beta, chosen], self._driver, count * compiled_cases.passes(self._asked))

    def _explain_impossible_cases(self, failed: list[int]) -> None:
        cases, driver = self._cases, self._driver
        impossible = [index for index in failed if isinstance(cases.faults[index], ZeroProbability)]
        for index in impossible[: _EXPLAINED_CASES - self._explained]:
            from cumulant.operations.request import conflicts  # it loads the SAT solver

            self._explained += 1
            share = (
                conflicts.SECONDS
                / min(len(impossible), _EXPLAINED_CASES)
                / max(driver.seconds_left(), conflicts.SECONDS)
            )
            model = self._model_of(cases.settings.get(index, ()))
            cases.faults[index] = conflicts.explained(
                model, model.graph, cases.evidence([index])[0], side_driver(driver, share)
            )

    @functools.cached_property
    def _shots(self) -> shots.Shots:
        asked, driver, graph = self._asked, self._driver, tempered(self._asked.model.graph, self._beta)
        total = model_log_z(asked.model, graph, self._beta, driver, 0.2) if "log_evidence" in asked.outputs else None
        return shots.Shots(asked, graph, driver, total)

    def _decode(self, waiting: list[int]) -> list[int]:
        """Returns the cases that are left for other paths."""
        cases, driver, done = self._cases, self._driver, 0
        plain = [index for index in waiting if index not in cases.betas and index not in cases.settings]
        left = set(waiting)
        with suppress(ZeroProbability):  # of the model alone, which each case then reports
            while done < len(plain) and not driver.interruption():
                chosen, before = plain[done : done + self._shots.count], len(left)
                answers = self._shots.answer(cases.evidence(chosen), len(plain) - done + self._part.later)
                for index, answered in zip(chosen, answers, strict=True):
                    if isinstance(answered, ZeroProbability):
                        cases.faults.setdefault(index, answered)
                    elif answered is not None and index not in cases.faults:
                        self._results.add_result(index, answered)
                        driver.stop = answered.diagnostics.stop if driver.stop == "exact" else driver.stop
                    if answered is not None or index in cases.faults:
                        left.remove(index)
                self._advance(before - len(left), costs.WRITTEN_RESULT)
                done = len(plain) if len(left) == before else done + len(chosen)
        return sorted(left)

    def _answer_together(self, waiting: list[int]) -> list[int]:
        """Returns the cases that the circuit cannot answer."""
        groups: defaultdict[tuple[float, Settings], list[int]] = defaultdict(list)
        if self._cases.betas or self._cases.settings:
            for index in waiting:
                groups[self._cases.betas.get(index, self._beta), self._cases.settings.get(index, ())].append(index)
        else:
            groups[self._beta, ()] = waiting
        left = []
        for (beta, chosen), group in groups.items():
            if self._driver.interruption():
                break
            try:
                network = self._network(beta, chosen, len(group))
            except InvalidRequest:  # each case reports it under its own path
                network = None
            left += group if network is None else self._run_circuit(network, group)
        return sorted(left)

    def _run_circuit(self, network: Network, group: list[int]) -> list[int]:
        driver, unsafe = self._driver, []
        memory = driver.allowance().memory / 2
        threads = max(1, min(driver.control.threads, int(memory // network.circuit.workspace_bytes)))
        # Reading a state's evidence and storing its marginal cost about as much as this many entries.
        work = network.circuit.entries + 100 * len(self._asked.model.graph.unary) + 1000
        work *= compiled_cases.passes(self._asked)
        step = LANES * threads * max(1, int(min(_WORK_PER_STEP, memory) // (work * LANES * threads)))
        for first in range(0, len(group), step):
            if driver.interruption():
                break
            began, chosen = driver.elapsed(), group[first : first + step]
            rows = self._compiled.answer(network, self._cases.evidence(chosen), threads)
            indices, log_z = np.array(chosen), rows[:, 2]
            sound = np.array([index not in self._cases.faults for index in chosen])
            answered, risky = sound & np.isfinite(log_z), sound & np.isnan(log_z)
            self._results.add_rows(indices[answered], rows[answered], driver.elapsed() - began)
            self._cases.faults.update(dict.fromkeys(indices[sound & (log_z == -np.inf)].tolist(), ZeroProbability()))
            unsafe += indices[risky].tolist()
            self._advance(len(chosen) - int(risky.sum()), costs.WRITTEN_ROW)
        return unsafe

    def _answer_apart(self, waiting: list[int]) -> None:
        asked, cases, driver = self._asked, self._cases, self._driver
        is_shared = "log_evidence" in asked.outputs and len(waiting) + self._part.later > 1
        if waiting and is_shared and cases.share_one_model and not (self._has_model_log_z or driver.interruption()):
            try:
                model_log_z(asked.model, tempered(asked.model.graph, self._beta), self._beta, driver, 0.5)
                self._has_model_log_z = True
            except ZeroProbability as error:
                cases.faults.update(dict.fromkeys(waiting, error))
                return
        overrun, was_exact = 0.0, False
        for position, index in enumerate(waiting):
            left = driver.seconds_left() - overrun - asked.writing_seconds
            if driver.control.cancelled() or (position and left < _LEAST_SHARE / 2) or driver.seconds_left() <= 0:
                break
            if position and driver.elapsed() > self._until:
                break
            fair = left / (len(waiting) - position + self._part.later) - asked.writing_seconds
            # An exact run gives back the time that it does not need, and is worth nothing if it gets too little.
            seconds = left if asked.method.name == "exact" else max(fair, _LEAST_SHARE) * (4 if was_exact else 1)
            side = side_driver(driver, min(seconds, left) / driver.seconds_left(), driver.budget.gap)
            self._answer_one(index, side)
            was_exact = side.stop == "exact" and index not in cases.faults
            overrun = max(0.8 * overrun, -side.seconds_left())
            self._advance(1, costs.WRITTEN_RESULT)

    def _answer_one(self, index: int, driver: Driver) -> None:
        cases, beta = self._cases, self._cases.betas.get(index, self._beta)
        evidence = cases.evidence([index])[0]
        if index in cases.faults:
            return
        try:
            asked = self._asked.about(self._model_of(cases.settings.get(index, ())))
            graph = tempered(asked.model.graph, beta, f"cases[{index}].beta")
            result = answer(asked, graph, beta, evidence if evidence.any() else None, driver)
        except (InvalidRequest, ZeroProbability, BudgetTooSmall, TooLarge) as error:
            cases.faults[index] = error.with_traceback(None)
            return
        self._results.add_result(index, result)
        if self._driver.stop == "exact" or result.diagnostics.stop in ("time", "cancelled"):
            self._driver.stop = result.diagnostics.stop

    def _advance(self, count: int, writing_seconds: float) -> None:
        driver = self._driver
        self._done += count
        driver.reserve += count * (writing_seconds + self._asked.writing_seconds)
        if not driver.control.journal.keeps:  # a job's progress is what has been committed
            driver.control.on_progress(Progress(driver.elapsed(), Bracket(), self._done / self._cases.count))
