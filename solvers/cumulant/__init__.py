"""Proved bounds on log Z, and beliefs, for discrete graphical models.

These names are the public surface. Each is imported at its first use, so that importing this is quick. Type checkers
read `__init__.pyi` instead.
"""

import importlib

_HOMES = {
    "errors": ["BudgetTooSmall", "CumulantError", "InvalidModel", "InvalidRequest", "TooLarge", "ZeroProbability"],
    "formats": ["export", "load", "read", "summary"],
    "model.builders": ["bayesian_network", "exponential_family", "factor_graph", "from_dict", "ising", "pairwise"],
    "model.conditional_table": ["ConditionalTable"],
    "model.libraries": ["from_pgmpy", "from_pyagrum"],
    "model.model": ["Model"],
    "model.typed_arrays": ["detector_error_model", "matchings", "noisy_or_network"],
    "operations.batch": ["BatchResult", "infer_batch"],
    "operations.batches.results": ["CaseProblem", "CaseResult"],
    "operations.conjugate": ["ConjugateResult", "conjugate"],
    "operations.fit": ["FitResult", "fit"],
    "operations.infer": ["InferResult", "infer"],
    "operations.map": ["MapResult", "map"],
    "operations.plan": ["PlanResult", "plan"],
    "operations.project": ["ProjectResult", "project"],
    "operations.sample": ["SampleResult", "sample"],
    "solving.bracket": ["Bracket"],
    "solving.budget": ["Budget", "Control", "Progress"],
    "solving.diagnostics": ["Diagnostics"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"cumulant.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'cumulant' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
