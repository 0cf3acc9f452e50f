"""A batch's cases as shots of a code. Those that observe the same bits share their elimination and their trellis."""

from functools import partial

import numpy as np

from cumulant.errors import ZeroProbability
from cumulant.methods.decoding.code import Code, bit_logs, is_code, roles
from cumulant.methods.decoding.decoder import Decoded, Decoder
from cumulant.methods.decoding.solver import FIRST_WIDTH, METHOD, WIDENING
from cumulant.model.conditioning import condition
from cumulant.model.graph import Graph
from cumulant.numerics.kernels import FloatRows, clock, in_parallel
from cumulant.operations.outputs.asked import Asked, InferResult
from cumulant.solving import costs
from cumulant.solving.bracket import Bracket
from cumulant.solving.diagnostics import Diagnostics, Stop
from cumulant.solving.driver import Driver
from cumulant.solving.pausing import finish, while_patient

_OUTPUTS = {"log_z", "log_evidence", "beliefs", "belief_arrays"}
_STEP_SECONDS, _NUMBERS_AT_ONCE = 0.05, 1e6  # between two looks at the clock
_LEAST_SHOT, _QUICK_SHOT = 1e-6, 1e-3  # seconds: no beam is quicker than the second
_LONGEST_EXACT = 0.2  # seconds. A longer sum takes the general path, which can pause it.
_LONGEST_SHOT = 0.02  # seconds: a wider beam seldom changes a decision. A single question takes longer.
_SPARE = 0.2  # of the budget, which the shots aim to leave, since they differ and none should go without


def can_answer(asked: Asked, graph: Graph) -> bool:
    plain = graph.plain
    return (
        asked.method.may_eliminate and asked.outputs <= _OUTPUTS and is_code(graph) and plain.arity.max(initial=0) < 2
    )


class Shots:
    """`model_log_z` is given if the output `log_evidence` is asked for."""

    def __init__(self, asked: Asked, graph: Graph, driver: Driver, model_log_z: Bracket | None) -> None:
        self._asked, self._graph, self._driver, self._model_log_z = asked, graph, driver, model_log_z
        self._tables = condition(graph.plain)
        self._logs = bit_logs(self._tables.graph, self._tables.alive)
        self._wanted = np.zeros(graph.variable_count, np.bool_)
        if asked.outputs & {"beliefs", "belief_arrays"}:
            self._wanted[slice(None) if asked.variables is None else asked.variables] = True
        self._decoder: Decoder | None = None
        self._seconds_per_state = costs.BEAM_STATE * graph.variable_count
        self.count = driver.control.threads  # of the cases to give `answer` next

    def answer(self, evidence: FloatRows, left: float) -> list[InferResult | ZeroProbability | None]:
        """None for a case that needs the general path. `left` cases, these among them, share the time."""
        logs, threads = self._logs + evidence.reshape(len(evidence), -1, 2), self._driver.control.threads
        decoder = self._decoder_for(role := roles(logs), left)
        if decoder is None or (width := self._width(decoder, left)) is None:
            return [None] * len(logs)
        one, began = partial(self._one, decoder, width), clock()
        shares = in_parallel(lambda k: list(map(one, logs[k::threads], role[k::threads])), threads)
        seconds = (clock() - began) / -(-len(logs) // threads) + _LEAST_SHOT
        if width:
            self._seconds_per_state = (self._seconds_per_state + seconds / width) / 2
        self.count = threads * max(1, int(min(_STEP_SECONDS / seconds, _NUMBERS_AT_ONCE / threads / self._logs.size)))
        return [self._result(shares[k % threads][k // threads], not width, seconds) for k in range(len(logs))]

    def _width(self, decoder: Decoder, left: float) -> int | None:
        """Of the beam that each shot has time for: 0 for the exact sum, and None for the general path."""
        driver, asked, exact = self._driver, self._asked, decoder.seconds(self._wanted)
        threads, writing = driver.control.threads, costs.WRITTEN_RESULT + asked.writing_seconds
        each = threads * ((driver.seconds_left() - _SPARE * driver.budget.seconds) / left - writing)
        fits = threads * decoder.code.trellis.memory(True) <= driver.allowance().memory
        if fits and exact <= max(each, _QUICK_SHOT):
            return 0 if exact <= _LONGEST_EXACT else None
        if asked.method.name == "exact" or not decoder.can_estimate(self._wanted):
            return None
        return max(int(min(each, _LONGEST_SHOT) / self._seconds_per_state), FIRST_WIDTH)

    def _decoder_for(self, role: np.ndarray, uses: float) -> Decoder | None:
        if self._decoder is None or not (role == self._decoder.code.roles).all(axis=1).any():
            assert self._graph.typed is not None
            building = Code.of(self._graph.typed, role[0], uses if self._decoder is None else 1)
            code = finish(while_patient(building, lambda: not self._driver.interruption()))
            self._decoder = None if code is None else Decoder(code)
        return self._decoder

    def _one(self, decoder: Decoder, width: int, logs: FloatRows, role: np.ndarray) -> Decoded | ZeroProbability | None:
        if not np.array_equal(role, decoder.code.roles):
            return None
        try:
            if not width:
                return finish(decoder.exactly(logs, self._wanted))
            return decoder.roughly(logs, width) or decoder.roughly(logs, WIDENING * width)
        except ZeroProbability as error:
            return error

    def _result(
        self, found: Decoded | ZeroProbability | None, is_exact: bool, seconds: float
    ) -> InferResult | ZeroProbability | None:
        if not isinstance(found, Decoded):
            return found
        asked, constant, margin = self._asked, self._tables.graph.constant, self._tables.margin(found.lower)
        log_z = Bracket(
            constant + found.lower - margin, constant + found.upper + margin, constant + found.estimate, is_exact
        )
        fields = asked.by_state(found.beliefs.ravel()[asked.states].copy(), None)
        sources, errors = dict.fromkeys(["estimate", *fields], "exact" if is_exact else METHOD), dict.fromkeys(fields)
        exact = ["log_z", *fields] * is_exact
        if self._model_log_z is not None:
            fields["log_evidence"] = ratio = log_z - self._model_log_z
            exact += ["log_evidence"] * ratio.exact
        stop: Stop = "exact" if is_exact else "converged"
        return InferResult(
            log_z, Diagnostics(stop, exact, seconds, [], [], {} if is_exact else errors, sources), **fields
        )
