"""A single question to a code."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cumulant.exact.planning.needs import Needs
from cumulant.methods.decoding.code import Code, bit_logs, is_code, roles
from cumulant.methods.decoding.decoder import Decoded, Decoder
from cumulant.model.conditioning import Lowered
from cumulant.model.graph import Beliefs
from cumulant.numerics.kernels import Floats
from cumulant.solving import costs
from cumulant.solving.pausing import Pausing, as_steps
from cumulant.solving.steps import Step, Steps, Task

METHOD = "beam"
FIRST_WIDTH, WIDENING = 16, 4
_LONGEST_PASS = 0.4  # seconds, as one cannot be paused
_SETTLED = 0.05  # the gain in log Z from widening, under which the beam holds nearly all of the weight


class Question:
    def __init__(self, lowered: Lowered, decoder: Decoder) -> None:
        self._decoder, self._visible = decoder, lowered.visible
        self._logs = bit_logs(lowered.visible.graph, lowered.alive)

    @classmethod
    def of(cls, lowered: Lowered) -> Pausing["Question | None"]:
        if lowered.visible.graph.factor_count or not is_code(lowered.source):
            return None
        assert lowered.source.typed is not None
        role = roles(bit_logs(lowered.visible.graph, lowered.alive))
        return cls(lowered, Decoder((yield from Code.of(lowered.source.typed, role))))

    def _step(self, method: str, found: Decoded) -> Step:
        constant = self._visible.graph.constant
        return Step(method, constant + found.lower, constant + found.upper, constant + found.estimate)

    def _undecided(self, found: Decoded) -> Floats:
        return found.beliefs[self._visible.counts > 1].ravel()

    def needs(self, wants_beliefs: bool) -> Needs:
        """Of `exactly`."""
        seconds = self._decoder.seconds(np.full(len(self._logs), wants_beliefs))
        return replace(self._decoder.code.trellis.needs(wants_beliefs), seconds=seconds)

    def exactly(self, task: Task, seconds: float = math.inf) -> Steps:
        """Nothing, unless the trellis fits the budget."""
        decoder, wanted = self._decoder, np.full(len(self._logs), task.wants != "log_z")
        needs = self.needs(bool(wanted.any()))
        fits = needs.memory <= task.allowance.memory and needs.seconds <= min(seconds, task.allowance.seconds_left())
        if fits and (found := (yield from as_steps(decoder.exactly(self._logs, wanted)))) is not None:
            beliefs = (lambda: Beliefs(self._undecided(found))) if wanted.any() else None
            yield replace(self._step("exact", found), exact=True, converged=True, beliefs=beliefs)

    def roughly(self, task: Task, others: Callable[[], Beliefs] | None) -> Steps:
        """Ever wider beams. They estimate only once widening gains little, and leave the weighted bits to `others`."""
        width, before, columns = FIRST_WIDTH, None, len(self._decoder.code.order) + 1
        while self._decoder.frontier is not None:
            seconds = costs.BEAM_STATE * width * columns
            if seconds > min(_LONGEST_PASS, task.allowance.seconds_left()) or 300 * width > task.allowance.memory:
                return
            if (found := self._decoder.roughly(self._logs, width)) is None:
                yield Step(METHOD)
            elif before is None or abs(found.estimate - before.estimate) > _SETTLED:
                yield replace(self._step(METHOD, found), estimate=None, iterations=width)
            else:
                own = self._undecided(found)
                beliefs = others and (lambda own=own: Beliefs(np.where(np.isnan(own), others().variables, own)))  # type: ignore[misc]
                yield replace(self._step(METHOD, found), beliefs=beliefs, iterations=width, converged=True)
            width, before = WIDENING * width, found
