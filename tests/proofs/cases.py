"""One seed is one case: a model, a request, a way to stop it, and a check of all that its answer claims."""

import itertools
import math
from contextlib import ExitStack, closing
from functools import cache, partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import orjson

import cumulant
from cumulant.auto import portfolio
from cumulant.methods.ancestral import solver as ancestral
from cumulant.methods.bethe import solver as bethe
from cumulant.methods.dense_spins import gaussian, quadratic
from cumulant.methods.few_labels import solver as few_labels
from cumulant.methods.mean_field import solver as mean_field
from cumulant.methods.parity import solver as parity
from cumulant.methods.permanent import solver as permanent
from cumulant.methods.pfaffian import solver as pfaffian
from cumulant.methods.quadrature import solver as quadrature
from cumulant.methods.semidefinite import solver as semidefinite
from cumulant.methods.trw import solver as trw
from cumulant.operations.outputs.results import as_dict
from cumulant.solving.steps import Step, lifted
from tests.lanes import lower_lane, upper_lane
from tests.proofs import claims, forms
from tests.proofs.models import KINDS, pick, random_document, random_evidence, random_network
from tests.proofs.oracle import ERROR, Oracle, parts, state_counts

_OUTPUTS = ["beliefs", "belief_arrays", "belief_bounds", "log_evidence"]
_SLOWER_OUTPUTS = ["factor_beliefs", "means", "covariance", "entropy", "joints", "trace"]


def _as_json(answer):
    return orjson.loads(orjson.dumps(as_dict(answer), option=orjson.OPT_SERIALIZE_NUMPY))


def _refuse(*_, **__):
    raise cumulant.BudgetTooSmall("The exact path is closed.")


class Case:
    def __init__(self, seed, stack):
        self.rng, self._stack, self.request = np.random.default_rng(seed), stack, {}
        self.pick = partial(pick, self.rng)
        self.cramped = False
        self.patch("solving.pausing.BARE_STEP_SECONDS", 0)  # so that it can be stopped at any pause

    def draw(self, source=random_document, **options):
        self.document = source(self.rng, **options)
        self.names = [str(v) for v in range(len(state_counts(self.document)))]

    def some(self, items, least=0):
        return [items[k] for k in self.rng.permutation(len(items))[: self.rng.integers(least, len(items) + 1)]]

    def maybe(self, **choices):
        """Each option half of the time."""
        return {key: self.pick(values) for key, values in choices.items() if self.rng.random() < 0.5}

    def patch(self, name, value):
        self._stack.enter_context(patch(f"cumulant.{name}", value))

    def watch(self, operation, quantity):
        """Check each step before the margin for reading the model is added, which would hide a solver's lack of one."""

        def checked(steps, graph):
            truth = getattr(Oracle.of_graph(graph), quantity)
            with closing(steps):
                for step in steps:
                    claims.holds(f"a step of {step.method}", vars(step) | {"estimate": None}, truth)
                    yield step

        self.patch(f"operations.{operation}.lifted", lambda steps, to: lifted(checked(steps, to.graph), to))

    def ask(self, operation, steps, seconds=0.25):
        """The answer as JSON. The request is cancelled at one of its first `steps` looks at the clock."""
        polls, last = itertools.count(), self.rng.integers(steps) if self.rng.random() < 0.5 else steps
        self.cramped = self.rng.random() < 0.05
        budget = cumulant.Budget(seconds, self.pick([0.01, 0.3, 3]) if self.cramped else 2048)
        control = cumulant.Control(self.pick([1, 1, 2]), lambda: next(polls) >= last)
        return _as_json(operation(cumulant.from_dict(self.document), **self.request, budget=budget, control=control))

    def question(self):
        question = random_evidence(self.rng, self.document)
        if self.rng.random() < 0.2:
            question["beta"] = self.pick([0, 1e-9, 0.1, 1 / 3, 1.1, 7, -1, -0.3])
        return question

    def outputs(self, extra=()):
        outputs = [output for output in _OUTPUTS if self.rng.random() < 0.2]
        outputs += [output for output in _SLOWER_OUTPUTS if self.rng.random() < 0.07] + list(extra)
        request = {"outputs": outputs}
        if "joints" in outputs:
            request["joints"] = [self.some(self.names, 1)[:3] for _ in range(2)]
        if self.rng.random() < 0.2:
            request["query"] = self.some(self.names, 1)
        return request

    def infer(self, method, steps=25, extra=(), **fields):
        question = self.question()
        self.request = {"method": method} | question | self.outputs(extra) | fields
        self.truth = Oracle(self.document, **question)
        prior = partial(Oracle, self.document, beta=question.get("beta", 1))
        self.watch("request.question", "log_z")
        claims.inference(self.ask(cumulant.infer, steps), self.request, self.truth, prior)

    def iterative(self, name, **options):
        options |= self.maybe(tolerance=[0, 1e-12, 1e-3], damping=[0, 0.5, 0.99], seed=range(9))
        certificate = name in ("mean_field", "trw", "decomposition") and self.rng.random() < 0.25
        method = {"name": name, "max_iterations": self.pick([1, 2, 3, 5, 12])} | options
        self.infer(method, extra=["certificate"] * certificate)

    def parts(self):
        return list(range(len(self.document.get("edges", self.document.get("factors", self.document.get("theta"))))))

    def pieces(self):
        weights = np.array([self.pick([1, 1, 0.3, 1e-3, 1e-12]) for _ in range(self.rng.integers(1, 4))])
        pieces = [{"parts": self.some(self.parts()), "weight": weight} for weight in (weights / weights.sum()).tolist()]
        for part in self.parts():
            chosen = self.pick(pieces)
            chosen["parts"] = sorted({*chosen["parts"], part})
        return pieces

    def rho(self):
        own = len(self.names) * ("edges" in self.document)
        values = self.pick([[1], [0.5], [1 / 3], [0.5, 1, 0.75, 0.9], [0.2, 1e-3, 1e-9], [0.3, 0, 1e-300, 1e-17, 1.5]])
        return self.pick(["optimize", *[[self.pick(values) for _ in parts(self.document)[own:]]] * 2])

    def only(self, solver):
        """`auto` with its exact path closed, as on a wide model."""
        self.patch("auto.solver.solve", solver)
        self.patch("operations.batches.compiled_cases.can_answer", lambda asked: False)


def exact(case):
    case.draw()
    case.infer(case.pick(["auto", "exact"]), extra=case.pick([[], ["trace"]]))  # a trace keeps it off the circuit


def simplified(case):
    """A small model, rewritten and split as a costly one is."""
    case.draw(case.pick([random_document, random_network]))
    case.patch("solving.costs.simplifying", lambda *_: -1.0)
    case.patch("solving.costs.SPLITTING", -1.0)
    case.infer("exact", steps=200, extra=["trace"])


def sliced(case):
    case.draw()
    case.patch("exact.planning.search._LARGEST_TABLE", case.pick([2, 4]))
    case.infer("exact", steps=200, extra=["trace"])


def barren(case):
    """A question about a few variables of a network, trimmed as a wide one is."""
    case.draw(random_network)
    case.patch("operations.request.barren._FEW_VARIABLES", 0)
    case.patch("operations.request.barren._too_wide", lambda *_: case.rng.random() < 0.7)
    case.patch("operations.batches.compiled_cases.can_answer", lambda asked: False)
    case.infer("auto", steps=200, query=case.some(case.names, 1)[:2])


def batch(case):
    case.draw(case.pick([random_document, random_network]))
    questions = [case.question() for _ in range(case.pick([1, 2, 3, 9]))]
    case.request = {"cases": questions} | case.outputs()
    case.truth = Oracle(case.document)
    for question, result in zip(questions, case.ask(cumulant.infer_batch, 200)["results"], strict=True):
        truth = Oracle(case.document, **question)
        if "problem" not in result:
            claims.inference(result, case.request, truth, partial(Oracle, case.document, beta=question.get("beta", 1)))
        elif result["problem"]["code"] == "zero_probability":
            assert not truth.possible, "zero_probability: a state is possible"
        else:
            assert result["problem"]["code"] in ("not_attempted", "budget_too_small"), result


def naive_mean_field(case):
    case.draw()
    case.iterative("mean_field", restarts=case.pick([0, 1, 2]))


def structured_mean_field(case):
    case.draw()
    kept = case.pick([{"max_width": case.pick([1, 2, 5])}, {"tractable": case.some(case.parts())}])
    case.iterative("mean_field", restarts=1, **kept)


def mixture(case):
    case.draw()
    case.iterative("mean_field", restarts=2, components=case.pick([2, 3, 8]), **case.maybe(max_width=[0, 1]))


def tree_reweighted(case):
    case.draw()
    case.iterative("trw", **case.maybe(rho=[case.rho()]))


def decomposition(case):
    case.draw()
    case.iterative("decomposition", **case.pick([{}, *[{"pieces": case.pieces()}] * 3]))


def mini_bucket(case):
    case.draw()
    case.iterative("mini_bucket", i_bound=case.pick([1, 1, 2, 3, 8]))


def bethe_bound(case):
    case.draw(binary=case.rng.random() < 0.8)
    case.iterative("bethe")


def estimates(case):
    case.draw()
    case.infer({"name": case.pick(["kikuchi", "importance"]), "max_iterations": 2}, steps=8)


def whole_portfolio(case):
    case.draw()
    case.only(portfolio.solve)
    case.infer("auto", steps=20, extra=case.pick([[], [], [], ["certificate"]]))


def directed(case):
    case.draw()
    case.only(lower_lane)
    case.infer("auto", steps=40)


def grown_buckets(case):
    case.draw()
    case.only(upper_lane)
    case.infer("auto")


def merged_labels(case):
    def solve(task):
        if task.graph.factor_count and task.graph.is_pairwise:
            yield from few_labels.solve(task)

    case.draw(kind="pairwise", counts=[case.pick([3, 4, 6])] * case.rng.integers(2, 5))
    case.patch("methods.few_labels.solver._FIRST_MASSES", [case.pick([1e-3, 0.1, 0.5])])
    case.patch("methods.few_labels.solver._SMALLER", math.inf)
    case.only(solve)
    case.infer("auto", steps=60)


def quadratic_bound(case):
    def solve(task):
        graph = task.graph
        if (
            graph.factor_count
            and graph.is_binary
            and graph.is_pairwise
            and not graph.has_zeros
            and np.abs(graph.entries()).max() + np.abs(graph.unary).max() < 1e6
        ):
            dense = quadratic.Quadratic(graph, task.allowance)
            yield from dense.tighten()
            yield from dense.branch()

    case.draw(case.pick([partial(random_document, binary=True), forms.dense_spins]))
    case.only(solve)
    case.infer("auto", steps=150)


def summed_spins(case):
    def solve(task):
        if task.graph.factor_count:
            yield from gaussian.solve(task, task.graph.unary_beliefs())

    case.draw(forms.dense_spins)
    case.only(solve)
    case.infer("auto", steps=12)


def parity_bound(case):
    case.draw(forms.code)
    case.only(parity.solve)
    case.infer("auto")


def _specialist(case, method, source, steps=12):
    def solve(task):
        if task.graph.factor_count and method.applies(task):
            yield from method.solve(task)

    case.draw(source)
    case.only(solve)
    case.infer("auto", steps)


def pfaffians(case):
    _specialist(case, pfaffian, case.pick([forms.planar_spins, forms.planar_spins, forms.matchings]), 40)


def permanents(case):
    _specialist(case, permanent, case.pick([forms.assignment, forms.matchings]), 150)


def low_rank(case):
    case.patch("methods.quadrature.solver._SPACINGS", np.array([case.pick([0.875, 1, 2, 2.75])]))
    _specialist(case, quadrature, forms.low_rank, 120)


def doubly_nonnegative(case):
    case.patch("methods.semidefinite.solver._LEAST_DEGREE", 0)
    case.patch("methods.semidefinite.solver._CHECK_EVERY", case.pick([1, 5, 40]))
    case.patch("methods.semidefinite.solver._FIRST_RANK", case.pick([2, 48]))
    _specialist(case, semidefinite, case.pick([forms.dense_states, partial(random_document, kind="pairwise")]), 200)


def part_of_the_evidence(case):
    case.patch("methods.ancestral.solver._SEARCH_GAIN", case.pick([-25, -23, -22]))
    _specialist(case, ancestral, case.pick([random_network, random_network, random_document]))


def from_brackets(case):
    """The outputs that are worked out from bounds on log Z where no sum is exact."""

    def solve(task):
        for solver in (mean_field, bethe, trw):
            yield from itertools.islice(solver.solve(task), 3)

    case.draw()
    case.only(solve)
    case.infer("auto", steps=100, extra=[case.pick(["entropy", "log_evidence", "belief_bounds", "belief_bounds"])])


def most_probable(case):
    case.draw()
    question = random_evidence(case.rng, case.document)
    case.request = question | case.maybe(query=[case.some(case.names, 1)])
    case.truth = Oracle(case.document, **question)
    if "query" not in case.request:
        case.watch("map", "largest")
    claims.maximum(case.ask(cumulant.map, 40), case.request, case.truth)


def most_probable_when_wide(case):
    case.patch("exact.decode.maximise", _refuse)
    most_probable(case)


def branch_and_bound(case):
    """With no dual to settle it first, and buckets small enough to leave something to search."""
    case.patch("maxima.most_probable._Search._ascend", lambda search: (step for step in [Step("dual", iterations=1)]))
    case.patch("maxima.most_probable._Search._improve", lambda search: (step for step in ()))
    case.patch("maxima.proof._MOST_ROWS", case.pick([0, 16, 2**19]))
    most_probable_when_wide(case)


def cooled_sum(case):
    """The maximum, bounded by log Z at another temperature."""
    case.patch("maxima.proof._LEAST_PASSES", math.inf)
    case.patch("maxima.most_probable._Search._ascend", lambda search: (step for step in [Step("dual", iterations=1)]))
    case.patch("maxima.most_probable._COLDNESS", case.pick([1, 6, 1000]))
    most_probable_when_wide(case)


def against_exact(case):
    """A model too large for the oracle, and wide enough to split. No bracket may miss that of the exact sum."""
    kind, count = case.pick(KINDS), case.rng.integers(13, 20)
    mixed = kind in ("factor_graph", "exponential_family") and case.rng.random() < 0.7
    case.draw(kind=kind, counts=[case.pick([2, 2, 3]) if mixed else 2 for _ in range(count)])
    case.request, operation = random_evidence(case.rng, case.document), case.pick([cumulant.infer] * 3 + [cumulant.map])
    if operation is cumulant.infer:
        case.request["outputs"] = case.pick([[], [], ["belief_bounds"], ["entropy"], ["log_evidence"]])
    else:
        case.request |= case.maybe(query=[case.some(case.names, 1)])
    try:
        exactly = _as_json(operation(cumulant.from_dict(case.document), **case.request, budget=cumulant.Budget(0.1)))
    except cumulant.ZeroProbability:
        return
    case.truth = SimpleNamespace(possible=True)
    case.patch("exact.decode.maximise", _refuse)
    case.only(case.pick([portfolio.solve, lower_lane, lower_lane, upper_lane]))
    claims.agree(case.ask(operation, 150, seconds=0.04), exactly)


def _family(case):
    case.draw(tame=True)
    case.truth = Oracle(case.document)
    if case.rng.random() < 0.25:
        case.patch("duality.conjugate._EXACT_EVALUATIONS", math.inf)
    return case.truth


def _rows(case, count):
    """The positions of some possible states, often too few for their means to be in the interior."""
    return case.rng.choice(case.some(np.flatnonzero(case.truth.allowed), 1), count)


def conjugate(case):
    truth, sort = _family(case), case.pick(["own", "own", "rows", "moved"])
    if not truth.possible:
        return
    # The shares of 64 rows are exact in binary, and so are their means.
    shares = truth.p if sort == "own" else np.bincount(_rows(case, 64), minlength=len(truth.rows)) / 64
    means = (shares @ truth.statistics).astype(float)
    means += (sort == "moved") * case.pick([1e-6, 0.01, 1]) * case.rng.normal(size=len(means))
    methods = [None] * 4 + [{"name": "trw"}, {"name": "decomposition", "pieces": case.pieces()}]
    case.request = {"means": means.tolist(), "method": case.pick(methods)}
    answer = case.ask(cumulant.conjugate, 40, seconds=5)
    if answer["realizable"] == "outside":
        assert sort == "moved", "realizable: these means are not outside"
        claims.separates(answer["separating_direction"], means, truth)
    elif sort == "own":  # rounding the means moves their entropy
        error = 2.0**-52 * truth.size * (1 + np.abs(means).sum())
        claims.holds("entropy", answer["entropy"], truth.entropy, error)
        claims.holds("fenchel_young_bounds", answer["fenchel_young_bounds"], 0, error)
    elif sort == "rows":
        assert claims.ends(answer["entropy"])[1] >= claims.entropy_of(shares) - 8 * ERROR, "entropy: upper is too low"
        most = truth.log_z - sum(map(lambda share, log: share * log / 2**200, shares, truth.logs))
        assert claims.ends(answer["entropy"])[0] <= most + 1e-15 * truth.size, "entropy: lower is too high"


def fit(case):
    truth = _family(case)
    if not truth.possible:
        return
    rows = _rows(case, case.pick([1, 7, 100]))
    case.request = {"data": {"variables": case.names, "rows": truth.rows[rows]}, "l2": case.pick([0, 0, 1e-6, 0.1])}
    answer = case.ask(cumulant.fit, 40, seconds=5)
    if answer["model"] is None:
        most = -claims.entropy_of(np.bincount(rows) / np.longdouble(len(rows)))
        assert claims.ends(answer["log_likelihood"])[0] <= most + 16 * ERROR, "log_likelihood: lower is too high"
    else:
        fitted = Oracle(answer["model"])
        mean = sum(fitted.log_sum(np.arange(len(truth.rows)) == row) for row in rows) / len(rows) - fitted.log_z
        claims.holds("log_likelihood", answer["log_likelihood"], mean)


def project(case):
    case.draw(tame=case.rng.random() < 0.6)
    case.truth, counts = Oracle(case.document), state_counts(case.document)
    kinds = (
        ["factor_graph", "exponential_family"] + ["pairwise"] * (len({*counts}) == 1) + ["ising"] * ({*counts} == {2})
    )
    family = random_document(case.rng, kind=case.pick(kinds), tame=True, counts=counts)
    case.request = {"family": cumulant.from_dict(family)}
    try:
        answer = case.ask(cumulant.project, 40, seconds=5)
    except cumulant.ZeroProbability:
        assert not (case.truth.allowed & Oracle(family).allowed).any(), "zero_probability: a state is possible"
    except cumulant.InvalidRequest as error:
        assert "infinite" in error.detail and not case.truth.allowed.all(), error.detail
    else:
        claims.holds("log_z", answer["log_z"], case.truth.log_z)
        divergence = Oracle(answer["model"]).divergence_from(case.truth)
        claims.holds("kl", answer["kl"], divergence, 16 * ERROR * (1 + min(divergence, 1e300)))


# How many seeds in each round go to each sort of case.
SHARES = {
    exact: 10, simplified: 8, sliced: 2, barren: 3, batch: 3,
    naive_mean_field: 6, structured_mean_field: 4, mixture: 3, tree_reweighted: 11,
    decomposition: 5, mini_bucket: 7, bethe_bound: 7, estimates: 1, whole_portfolio: 2, directed: 4, grown_buckets: 4,
    quadratic_bound: 3, from_brackets: 3, most_probable: 6, most_probable_when_wide: 2,
    branch_and_bound: 2, cooled_sum: 1,
    merged_labels: 1, conjugate: 1, fit: 1,
    project: 1, against_exact: 1, summed_spins: 2, parity_bound: 2,
    pfaffians: 3, permanents: 3, low_rank: 1, part_of_the_evidence: 3, doubly_nonnegative: 1,
}  # fmt: skip
SORTS = {sort.__name__: sort for sort in SHARES}


@cache
def _wheel():
    return [sort.__name__ for sort, share in SHARES.items() for _ in range(share)]


def sort_of(seed):
    return _wheel()[seed % len(_wheel())]


def check(sort, seed):
    """Raises if the answer claims anything false. Returns "answered", or the code of a rightful refusal."""
    with ExitStack() as stack:
        case = Case(seed, stack)
        try:
            SORTS[sort](case)
        except Exception as error:
            impossible = isinstance(error, cumulant.ZeroProbability) and not case.truth.possible
            too_large = isinstance(error, cumulant.TooLarge) and "covariance" in error.detail  # of 33-state tables
            if impossible or too_large or (isinstance(error, cumulant.BudgetTooSmall) and case.cramped):
                return error.code
            error.add_note(f"case {sort} {seed}\nmodel = {case.document}\nrequest = {case.request}")
            raise
    return "answered"
