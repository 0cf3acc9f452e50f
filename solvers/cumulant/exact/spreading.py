"""A long exact sum as a job: its slices are kept as they are finished, and other workers take some of them."""

import math
from dataclasses import replace

import numpy as np

from cumulant.exact.contraction.tiles import LINEAR, LOG_SUM
from cumulant.exact.contraction.tree import make_tree
from cumulant.exact.planning import search
from cumulant.exact.planning.needs import Needs, goal_for, needs_of
from cumulant.exact.planning.search import Contraction, Goal
from cumulant.exact.planning.slicing import best_to_slice, slices
from cumulant.exact.summing import Sum, Summer, Total
from cumulant.model.graph import Beliefs, Graph
from cumulant.solving.journal import Done, Offer, Part, Record, Worker, graph_of, graph_record, key_of
from cumulant.solving.pausing import Pausing
from cumulant.solving.sharing import PART_SECONDS, SharedWork
from cumulant.solving.steps import Allowance

KIND = "slices"
_LONG_SECONDS = 1.0  # a shorter sum ends before a helper could start
_EFFICIENCY = 0.9  # of a helper's core: taking it for more starts sums that cannot end in time
_LONGEST_SLICE = 2 * PART_SECONDS
_WORTH_KEEPING = 1.2  # times the time of a sum, that shorter slices may cost so that a kill loses less
_SLICES_EACH = 8  # for each worker: with fewer, some stand idle at the end
_MOST_KEPT_BYTES = 2**28  # of the parts' beliefs: past this, parts grow and a kill loses more


def speedup(allowance: Allowance) -> float:
    """Of work that divides evenly."""
    others = allowance.journal.workers.cores / allowance.threads - 1
    return 1 + _EFFICIENCY * max(others, 0) * allowance.journal.keeps


def needs(graph: Graph, contraction: Contraction | None, allowance: Allowance, mode: int = LINEAR) -> Needs:
    """Of the slices that are still to do, on the workers that are there."""
    alone = needs_of(graph, contraction, allowance, mode)
    if contraction is None or not _is_spread(contraction, allowance, mode):
        return alone
    saved = allowance.journal.load(f"{_slices_key(graph, contraction, mode == LINEAR)}.left")
    left = 1.0 if saved is None else saved["share"]
    return replace(alone, seconds=left * _wall_seconds(contraction, allowance, mode))


def _is_spread(contraction: Contraction, allowance: Allowance, mode: int) -> bool:
    is_divided = allowance.journal.keeps and contraction.slices > 1
    return is_divided and contraction.seconds(allowance.threads, mode) > _LONG_SECONDS


def _wall_seconds(contraction: Contraction, allowance: Allowance, mode: int = LINEAR) -> float:
    seconds, count = contraction.seconds(allowance.threads, mode), max(allowance.journal.workers.count, 1)
    busy = contraction.slices / (count * math.ceil(contraction.slices / count))
    return seconds / max(speedup(allowance) * busy, 1.0)


def divided(graph: Graph, contraction: Contraction, goal: Goal, allowance: Allowance) -> Pausing[Contraction]:
    """Sliced further, where that lets every worker take part or keeps a kill from losing much."""
    best = option = contraction
    least, others = _wall_seconds(contraction, allowance), max(allowance.journal.workers.count - 1, 0)
    if contraction.memory(goal.threads) > goal.memory:
        return contraction
    while (seconds := option.seconds(goal.threads)) > _LONG_SECONDS and goal.patient():
        is_fine = seconds <= _LONGEST_SLICE * option.slices and option.slices >= _SLICES_EACH * (others + bool(others))
        tree = option.schedule.tree
        if is_fine or seconds > _WORTH_KEEPING * least * speedup(allowance) or (cut := best_to_slice(tree)) is None:
            break
        sliced, cost = (*option.sliced, cut), option.schedule.cost(goal.threads, LINEAR, option.slices)
        tree = yield from search.sliced_tree(graph, tree, sliced, goal, cost)
        option = search.contraction_of(graph, tree, sliced, goal, option.width)
        wall = _wall_seconds(option, allowance)
        most = max(min(_WORTH_KEEPING * least, allowance.seconds_left() / _WORTH_KEEPING), least)
        if wall <= most and option.memory(goal.threads) <= goal.memory:
            best, least = option, min(least, wall)
        yield
    return best


def saved_contraction(graph: Graph, goal: Goal, allowance: Allowance) -> Contraction | None:
    """The one that an earlier run began, whose finished slices are of use only with the same sliced variables."""
    if not allowance.journal.keeps or (plan := allowance.journal.load(_plan_key(graph, goal.wants))) is None:
        return None
    contraction = _contraction_of(graph, plan, goal)
    return contraction if contraction.memory(goal.threads) <= goal.memory else None


def sum_slices(contraction: Contraction, graph: Graph, allowance: Allowance, linear: bool) -> Pausing[Sum | None]:
    """None if `linear` and the weights' range is too wide."""
    summer, journal = Summer(contraction, graph, allowance.threads, linear), allowance.journal
    if not _is_spread(contraction, allowance, LINEAR if linear else LOG_SUM):
        return (yield from summer.sum())
    tree, wants, count = contraction.schedule.tree, contraction.schedule.wants, int(contraction.slices)
    plan = {"left": tree.left, "right": tree.right, "sliced": np.array(contraction.sliced), "width": contraction.width}
    key, total, is_too_wide = _slices_key(graph, contraction, linear), Total(graph, wants), False
    journal.save(_plan_key(graph, wants), plan)
    journal.save(key, {**plan, **graph_record(graph), "wants": wants, "linear": linear})

    def add(_: range, record: Record) -> None:
        nonlocal is_too_wide
        if not (is_too_wide := is_too_wide or not record):
            beliefs = Beliefs(record["variables"], record.get("factors")) if "variables" in record else None
            total.add(Sum(record["log_z"], record["margin"], beliefs))
            journal.save(f"{key}.left", {"share": work.left / count})

    numbers = {"beliefs": len(graph.unary), "factor_beliefs": len(graph.unary) + int(graph.entry_start[-1])}
    fewest = 1 + count * 8 * numbers.get(wants, 0) // _MOST_KEPT_BYTES
    with SharedWork(journal, Offer(key, KIND, count), add) as work:
        for _ in work.run(_worker(summer), range(fewest, max(count, fewest) + 1)):
            if is_too_wide:
                break
            yield
    return None if is_too_wide else total.sum()


def helper(plan: Record, allowance: Allowance) -> Worker:
    graph = graph_of(plan)
    contraction = _contraction_of(graph, plan, goal_for(plan["wants"], allowance, 0.0))
    allowance.require(contraction.memory(allowance.threads), "a slice of the sum")
    return _worker(Summer(contraction, graph, allowance.threads, plan["linear"]))


def _worker(summer: Summer) -> Worker:
    def work(part: Part) -> Pausing[Done]:
        """An empty record says that the weights' range is too wide."""
        if (found := (yield from summer.sum(part.items))) is None:
            return Done({})
        record = {"log_z": found.log_z, "margin": found.margin, **(vars(found.beliefs) if found.beliefs else {})}
        return Done({name: value for name, value in record.items() if value is not None})

    return work


def _contraction_of(graph: Graph, plan: Record, goal: Goal) -> Contraction:
    sliced = tuple(plan["sliced"].tolist())
    tree = make_tree(next(slices(graph, sliced)).graph, plan["left"], plan["right"])
    return search.contraction_of(graph, tree, sliced, goal, plan["width"])


def _plan_key(graph: Graph, wants: str) -> str:
    return key_of(f"contraction.{wants}", graph_record(graph))


def _slices_key(graph: Graph, contraction: Contraction, linear: bool) -> str:
    choices = {"sliced": np.array(contraction.sliced), "linear": linear}
    return key_of(f"{KIND}.{contraction.schedule.wants}", graph_record(graph), choices)
