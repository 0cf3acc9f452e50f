"""docs/api.md and docs/models.md, checked over HTTP against sums that use nothing of the library."""

import itertools
import math

import numpy as np
import pytest

from tests.service.helpers import assert_brackets, problem_of

NETWORK = {
    "kind": "factor_graph",
    "scale": "potential",
    "variables": [{"name": "rain", "states": ["no", "yes"]}, {"name": "level", "states": 3}, {"states": ["1", "2"]}],
    "factors": [
        {"scope": ["rain", "level"], "values": [[1, 2, 3], [4, 5, 0]]},
        {"scope": ["level", "rain"], "values": [1, 2, 3, 4, 5, 6]},
        {"scope": [], "values": [2]},
    ],
}
LOOP = [[0, 1], [1, 2], [2, 0], [2, 3], [1, 0]]
SPINS = {
    "kind": "ising",
    "scale": "log",
    "domain": "spin",
    "fields": [0.1, 0, -0.2, 0.4],
    "edges": LOOP,
    "couplings": [0.5, -1, 0.3, 0, 0.2],
}
LABELS = {
    "kind": "pairwise",
    "scale": "energy",
    "unary": [[0, 1, 2], [1, "inf", 0], [0, 0, 0], [0.5, 0, 1]],
    "edges": LOOP,
    "pairwise": [[0, 1, "inf"], [2, 0, 1], [1, 3, 0]],
    "weights": [1, 0.5, 2, 0, 0.25],
}
AGREE = [{"scope": ["a", "b"], "values": [[1, 0], [0, 1]]}, {"scope": ["b"], "values": [0, 2]}]
FAMILY = {
    "kind": "exponential_family",
    "scale": "energy",
    "variables": [{"name": "a", "states": 2}, {"name": "b", "states": 2}],
    "statistics": [{"name": "agree", "terms": AGREE}, {"terms": [{"scope": ["a"], "values": [-1, 3]}]}, {"terms": []}],
    "theta": [0.7, -0.2, 5],
}
TABLES = np.random.default_rng(0).uniform(0.2, 2, (5, 2, 2)).round(2).tolist()
MODELS = {
    "factors": NETWORK,
    "factors on logs": NETWORK | {"scale": "log", "factors": [{"scope": ["level"], "values": [900, "-inf", 899]}]},
    "no factors": NETWORK | {"factors": []},
    "no variables": NETWORK | {"variables": [], "factors": []},
    "spins": SPINS,
    "bits on energies": SPINS | {"domain": "binary", "scale": "energy"},
    "no edges": SPINS | {"edges": [], "couplings": []},
    "one table": LABELS,
    "a table each": LABELS | {"scale": "potential", "unary": [[1, 2]] * 4, "pairwise": TABLES, "weights": [-1] * 5},
    "family": FAMILY,
}
METHODS = ["auto", "exact", "mean_field", "trw", "decomposition", "mini_bucket", "bethe", "kikuchi", "importance"]


class Enumerated:
    """Every joint state of a model's JSON form, with its log-weight and its statistics."""

    def __init__(self, model):
        self.scale, kind = model["scale"], model["kind"]
        if kind in ("ising", "pairwise"):
            self.shape = [2] * len(model["fields"]) if kind == "ising" else list(map(len, model["unary"]))
        else:
            self.names = [variable.get("name", str(at)) for at, variable in enumerate(model["variables"])]
            self.shape = [s if isinstance(s := variable["states"], int) else len(s) for variable in model["variables"]]
        self.x = np.array(list(itertools.product(*map(range, self.shape))), int).T
        self.scopes = model.get("edges", [])
        statistics, theta = getattr(self, kind)(model)
        self.statistics = np.reshape(statistics, (len(theta), math.prod(self.shape))).astype(float)
        theta = np.array(theta, float)
        with np.errstate(divide="ignore"):
            theta = {"potential": np.log, "log": np.positive, "energy": np.negative}[self.scale](theta)
        self.logs = sum((np.where(row != 0, t, 0) * row for row, t in zip(self.statistics, theta, strict=True)), 0.0)
        self.logs = self.logs + np.zeros(math.prod(self.shape))

    def ising(self, model):
        x = 2 * self.x - 1 if model["domain"] == "spin" else self.x
        return [*x, *(x[a] * x[b] for a, b in self.scopes)], model["fields"] + model["couplings"]

    def pairwise(self, model):
        unary = [row for variable in range(len(self.shape)) for row in self.indicators([variable])]
        edges = [self.indicators(edge) * weight for edge, weight in zip(self.scopes, model["weights"], strict=True)]
        tables = sum(edges) if np.ndim(model["pairwise"]) == 2 else np.concatenate(edges)
        return [*unary, *tables], [*np.ravel(model["unary"]), *np.ravel(model["pairwise"])]

    def factor_graph(self, model):
        self.scopes = [list(map(self.names.index, factor["scope"])) for factor in model["factors"]]
        rows = [row for scope in self.scopes for row in self.indicators(scope)]
        return rows, [value for factor in model["factors"] for value in np.ravel(factor["values"])]

    def exponential_family(self, model):
        rows = np.zeros((len(model["theta"]), self.x.shape[1]))
        for row, statistic in zip(rows, model["statistics"], strict=True):
            for term in statistic["terms"]:
                self.scopes = [*self.scopes, list(map(self.names.index, term["scope"]))]
                row += np.ravel(term["values"]) @ self.indicators(self.scopes[-1])
        return rows, model["theta"]

    def indicators(self, scope):
        entries = itertools.product(*(range(self.shape[variable]) for variable in scope))
        return np.array([(entry == self.x[scope].T).all(axis=1) for entry in entries], float)

    @property
    def log_z(self):
        return float(np.logaddexp.reduce(self.logs))

    @property
    def p(self):
        return np.exp(self.logs - self.log_z)

    def marginal(self, scope):
        return self.indicators(scope) @ self.p


def infer(client, model, **fields):
    response = client.post("/v1/infer", json={"model": model, **fields})
    assert response.status_code == 200, response.text
    return response.json()


def assert_tables(tables, truth, scopes):
    for table, scope in zip(tables, scopes, strict=True):
        assert np.shape(table) == tuple(truth.shape[variable] for variable in scope)
        np.testing.assert_allclose(np.ravel(table), truth.marginal(scope), atol=1e-10)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_kind_and_scale_means_what_the_docs_say(client, model):
    truth = Enumerated(model)
    outputs = ["belief_arrays", "factor_beliefs", "means", "covariance", "entropy"]
    answer = infer(client, model, outputs=outputs)
    assert answer.keys() == {"log_z", "diagnostics", *outputs}
    assert set(answer["diagnostics"]["exact_outputs"]) == {"log_z", *outputs}
    assert_brackets(answer["log_z"], truth.log_z)
    assert_tables(answer["belief_arrays"], truth, [[variable] for variable in range(len(truth.shape))])
    assert_tables(answer["factor_beliefs"], truth, truth.scopes)
    means = truth.statistics @ truth.p
    covariance = (truth.statistics * truth.p) @ truth.statistics.T - np.outer(means, means)
    np.testing.assert_allclose(answer["means"], means, atol=1e-10)
    np.testing.assert_allclose(np.ravel(answer["covariance"]), covariance.ravel(), atol=1e-9)
    assert answer["entropy"]["estimate"] == pytest.approx(-sum(p * math.log(p) for p in truth.p if p), abs=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_bounds_each_model_on_its_own_side(client, method):
    sides = {"auto": ["lower", "upper"], "exact": ["lower", "upper"], "mean_field": ["lower"]}
    sides |= {name: ["upper"] for name in ("trw", "decomposition", "mini_bucket")}
    for title, model in MODELS.items():
        truth = Enumerated(model)
        answer = infer(client, model, method={"name": method, "seed": 1e3})
        lower, upper = answer["log_z"]["lower"], answer["log_z"]["upper"]
        assert lower is None or lower <= truth.log_z, title
        assert upper is None or upper >= truth.log_z, title
        assert all(answer["log_z"][side] is not None for side in sides.get(method, ["estimate"])), title
        totals = [sum(states.values()) for states in answer["beliefs"].values()]
        assert totals == pytest.approx([1] * len(truth.shape)), title


def test_evidence_of_every_sort_with_beta_and_a_query(client):
    truth = Enumerated(NETWORK)
    truth.logs = truth.logs * 0.5
    total = truth.log_z
    truth.logs = np.where(truth.x[1] == 1, -np.inf, truth.logs) + np.log([0.2, 3])[truth.x[0]]
    answer = infer(
        client,
        NETWORK,
        evidence={"level": [0, "2"], "2": None},
        likelihoods={"rain": [0.2, 3]},
        beta=0.5,
        query=["level", "rain"],
        joints=[["level", "2", "rain"]],
        outputs=["beliefs", "belief_arrays", "belief_bounds", "joints", "log_evidence"],
    )
    assert_brackets(answer["log_z"], truth.log_z)
    assert_brackets(answer["log_evidence"], truth.log_z - total)
    assert_tables(answer["belief_arrays"] + answer["joints"], truth, [[1], [0], [1, 2, 0]])
    assert answer["beliefs"].keys() == {"level", "rain"}
    assert answer["beliefs"]["level"] == pytest.approx(dict(zip("012", truth.marginal([1]), strict=True)))
    lower, upper = answer["belief_bounds"]["rain"]["yes"]
    assert lower <= truth.marginal([0])[1] <= upper < lower + 1e-9


@pytest.mark.parametrize("outputs", [[], ["log_z"]])
def test_log_z_alone(client, outputs):
    assert infer(client, SPINS, outputs=outputs).keys() == {"log_z", "diagnostics"}


@pytest.mark.parametrize("wrong", ["02", "50", "-1", "7", 0])
def test_a_long_query_keeps_its_order_and_names_its_fault(client, wrong):
    model, query = SPINS | {"fields": list(range(50)), "edges": [], "couplings": []}, list(map(str, range(49, 2, -1)))
    arrays = infer(client, model, query=query, beta=0.01, outputs=["belief_arrays"])["belief_arrays"]
    assert [up - down for down, up in arrays] == pytest.approx(np.tanh(np.arange(49, 2, -1) / 100))
    response = client.post("/v1/infer", json={"model": model, "query": [*query, wrong]})
    assert problem_of(response, 422, "invalid_request")["detail"].startswith("query[47]")


def test_only_a_rho_that_forests_have_gives_an_upper_bound(client):
    triangle = SPINS | {"edges": LOOP[:3], "couplings": [0.5, -1, 0.3]}
    valid, invalid = (infer(client, triangle, method={"name": "trw", "rho": [rho] * 3}) for rho in (0.6, 0.9))
    assert valid["log_z"]["upper"] >= Enumerated(triangle).log_z
    assert valid["diagnostics"]["rho"] == pytest.approx([0.6] * 3)
    assert (invalid["log_z"]["upper"], bool(invalid["diagnostics"]["warnings"])) == (None, True)
    assert invalid["log_z"]["estimate"] is not None


def test_the_openapi_document_has_no_default_that_a_generator_would_require(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    fields = [field for schema in schemas.values() for field in schema.get("properties", {}).values()]
    assert fields and "'default':" not in str(fields)  # a sparse factor has a field of that name
    assert schemas["Budget"]["properties"]["seconds"]["description"].endswith("By default 10.")


def factor(**fields):
    return NETWORK | {"factors": [{"scope": ["rain"], "values": [1, 2]} | fields]}


def without(model, field):
    return {key: value for key, value in model.items() if key != field}


BAD_MODELS = [
    ("spins", "model: must be an object"),
    (without(SPINS, "scale"), "model.scale: is required"),
    (without(SPINS, "kind"), "model.kind"),
    (SPINS | {"scale": "potential"}, "model.scale"),
    (SPINS | {"domain": "bits"}, "model.domain"),
    (SPINS | {"coupling": []}, "model.coupling: unknown field"),
    (SPINS | {"fields": [0, None, 0, 0]}, "model.fields[1]"),
    (SPINS | {"fields": [0, 0, True, 0]}, "model.fields[2]"),
    (SPINS | {"fields": [0, 0, 0, "inf"]}, "model.fields[3]"),
    (SPINS | {"couplings": [1]}, "model.couplings"),
    (SPINS | {"edges": [[0, 0]], "couplings": [1]}, "model.edges[0]"),
    (SPINS | {"edges": [[0, 1.5]], "couplings": [1]}, "model.edges[0][1]"),
    (LABELS | {"weights": [1, -1, 1, 1, 1]}, "model.weights[1]"),
    (LABELS | {"scale": "log"}, "model.unary[1][1]"),
    (LABELS | {"pairwise": [[0, 1], [1, 0]]}, "model.pairwise"),
    (LABELS | {"unary": [[0, 1, 2], [0, 1]]}, "model.unary[1]"),
    (FAMILY | {"theta": [1]}, "model.theta"),
    (factor(values=[1, -2]), "model.factors[0].values[1]"),
    (factor(scope=["rain", "2"], values=[[1, 2], ["inf", 2]]), "model.factors[0].values[1][0]"),
    (factor(values=[1, None]), "model.factors[0].values[1]"),
    (factor(values=[1, 2, 3]), "model.factors[0].values"),
    (factor(scope=["rian"]), "Did you mean 'rain'?"),
    (factor(scope=["rain", "rain"], values=[1] * 4), "model.factors[0]"),
    (factor(name="prior"), "model.factors[0]: unknown field 'name'"),
    (NETWORK | {"variables": [{"name": "a", "states": 0}]}, "model.variables[0].states"),
    (NETWORK | {"variables": [{"name": "a", "states": 2}] * 2}, "model.variables[1]"),
]
HALF = {"parts": [0, 1], "weight": 0.5}
BAD_FIELDS = [
    ({"evidence": {"0": 1}}, "evidence.0: the integer 1 is ambiguous"),
    ({"model": NETWORK, "evidence": {"2": 1}}, "ambiguous"),
    ({"model": NETWORK, "evidence": {"rain": 2}}, "from 0 to 1"),
    ({"evidence": {"0": True}}, "evidence.0"),
    ({"evidence": {"0": []}}, "evidence.0"),
    ({"evidence": {"0": ["1", None]}}, "evidence.0[1]"),
    ({"evidence": {"0": "up"}}, "'-1', '1'"),
    ({"evidence": {"4": "1"}}, "evidence.4"),
    ({"likelihoods": {"0": [1]}}, "likelihoods.0"),
    ({"likelihoods": {"0": [1, -1]}}, "likelihoods.0[1]"),
    ({"query": ["0", "0"]}, "query[1]"),
    ({"outputs": ["marginals"]}, "outputs[0]"),
    ({"outputs": ["joints"]}, "joints"),
    ({"budget": {"seconds": 0}}, "budget.seconds"),
    ({"budget": {"time": 1}}, "budget.time: unknown field"),
    ({"evidences": {}}, "evidences: unknown field"),
    ({"method": {"name": "gibbs"}}, "method.name"),
    ({"method": {"name": "bethe", "rho": "optimize"}}, "method.rho"),
    ({"method": {"name": "bethe", "damping": 1}}, "method.damping"),
    ({"method": {"name": "trw", "max_iterations": 0}}, "method.max_iterations"),
    ({"method": {"name": "trw", "rho": [0.5]}}, "method.rho"),
    ({"method": {"name": "mean_field", "tractable": [5]}}, "method.tractable[0]"),
    ({"method": {"name": "mean_field", "tractable": [0], "max_width": 1}}, "not both"),
    ({"method": {"name": "decomposition", "pieces": [HALF]}}, "sum to 1"),
    ({"method": {"name": "decomposition", "pieces": [HALF, HALF]}}, "edges[2] is in no piece"),
    ({"method": {"name": "kikuchi", "regions": [["0", "9"]]}}, "method.regions[0][1]"),
    ({"method": {"name": "importance", "confidence": 1}}, "method.confidence"),
]


@pytest.mark.parametrize(("model", "words"), BAD_MODELS, ids=[words for _, words in BAD_MODELS])
def test_a_bad_model_is_refused_at_its_place(client, model, words):
    assert words in problem_of(client.post("/v1/infer", json={"model": model}), 422, "invalid_model")["detail"]


@pytest.mark.parametrize(("fields", "words"), BAD_FIELDS, ids=[words for _, words in BAD_FIELDS])
def test_a_bad_field_is_refused_at_its_place(client, fields, words):
    response = client.post("/v1/infer", json={"model": SPINS} | fields)
    assert words in problem_of(response, 422, "invalid_request")["detail"]


@pytest.mark.parametrize("method", METHODS)
def test_impossible_evidence(client, method):
    body = {"model": NETWORK, "evidence": {"rain": "yes", "level": 2}, "method": {"name": method}}
    problem_of(client.post("/v1/infer", json=body), 422, "zero_probability")
