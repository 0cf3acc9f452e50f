"""Break each bound on purpose, and see that tests/proofs fails: python -m benchmarks.mutants [WORD ...]

A mutant changes one module's text as it is imported, so no file is touched. The kernels that it reaches are compiled
again, and cached under names of their own.
"""

import os
import subprocess
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Mutant(NamedTuple):
    module: str
    old: str
    new: str
    tests: str  # for pytest's -k, to save time

    @property
    def path(self) -> Path:
        return ROOT / "solvers" / "cumulant" / f"{self.module}.py"


def no_margin(module: str, tests: str) -> Mutant:
    return Mutant(module, "rounding.margin(", "0 * rounding.margin(", tests)


MUTANTS = [
    # Margins for rounding
    no_margin("model/conditioning", "margins"),
    Mutant("model/conditioning", "magnitude += float(", "magnitude += 0 * float(", "cancel"),
    Mutant("model/graph", "np.abs(peaks).sum() for", "abs(peaks.sum()) for", "claim"),
    Mutant(
        "solving/bracket", "math.nextafter(self.lower + other.lower, -math.inf)", "self.lower + other.lower", "sums"
    ),
    Mutant("exact/contraction/engine", "Outcome(log_z, margin,", "Outcome(log_z, 0.0,", "exact"),
    no_margin("exact/contraction/engine", "exact"),
    Mutant("exact/summing", "float(margin)", "0.0", "sliced"),
    Mutant("exact/simplify/reduction", "self.slack + min(", "min(", "simplified"),
    Mutant("exact/simplify/reduction", "self.slack + min(", "self.slack + 0 * min(", "simplified"),
    Mutant("exact/decode", "value - margin, value + margin", "value, value", "most_probable"),
    no_margin("exact/circuit/network", "exact or batch"),
    Mutant("model/conditioning", "+ self.slack", "", "barren"),
    Mutant("exact/trellis/trellis", "< _SAFE_LOG", "< -math.inf", "typed"),
    Mutant("methods/diagnosis/tilts", "- (slope * reach if", "- (2 * slope * reach if", "typed"),
    Mutant("methods/diagnosis/branching", "len(order), self._exact)", "len(order), 2 * self._exact)", "typed"),
    Mutant("maxima/assignment", "constant + prices.sum() +", "constant + prices.max() +", "typed"),
    Mutant("methods/decoding/beam", "dropped += values[k, MASS]", "dropped += 0.0", "typed"),
    Mutant("methods/decoding/beam", "dropped += mass * odds", "dropped += 0.0", "typed"),
    no_margin("methods/naive_mean_field/ascent", "naive"),
    no_margin("methods/mean_field/family", "structured"),
    no_margin("methods/directed/ascent", "directed"),
    Mutant(
        "methods/bethe/bound", "import EPSILON, margin", "import margin; EPSILON = 0; margin = lambda *_: 0", "bethe"
    ),
    Mutant("methods/trw/split", "terms.sum() + 32 * EPSILON", "terms.sum() - 32 * EPSILON", "reweighted"),
    no_margin("methods/decomposition/solver", "decomposition"),
    no_margin("methods/mini_bucket/relaxation", "mini_bucket or buckets"),
    no_margin("solving/extremes", "claim"),
    no_margin("methods/dense_spins/quadratic", "quadratic"),
    no_margin("methods/dense_spins/gaussian", "summed_spins"),
    no_margin("methods/parity/solver", "parity"),
    no_margin("methods/ancestral/solver", "part_of"),
    no_margin("methods/permanent/solver", "permanents"),
    no_margin("methods/semidefinite/solver", "doubly"),
    no_margin("methods/quadrature/solver", "low_rank"),
    Mutant("methods/pfaffian/kasteleyn", "np.exp(np.array(radii) - peak).mean() +", "", "pfaffians"),
    Mutant("methods/pfaffian/solver", "margin = form.slack + jitter + rounding", "margin = 0 * rounding", "pfaffians"),
    Mutant("solving/incumbent", "70 * EPSILON", "0", "most_probable"),
    Mutant("maxima/most_probable", "70 * EPSILON", "0", "most_probable"),
    Mutant("maxima/network", "value + rounding.margin(", "value - rounding.margin(", "branch"),
    Mutant("maxima/consistency", "+= min(least, before)", "+= min(2 * least, before)", "branch"),
    Mutant("maxima/joins", "totals[FLOOR] += least", "totals[FLOOR] += 2 * least", "branch"),
    Mutant("maxima/proof", "max(self._floor, min(floor, self._ceiling))", "max(self._floor, floor + 2**50)", "branch"),
    Mutant("maxima/most_probable", "upper=step.upper / beta", "upper=step.upper / beta - 0.1", "cooled"),
    Mutant("methods/few_labels/merging", "+ weight * state.log_q[", "+ state.log_q[", "merged"),
    Mutant("methods/few_labels/merging", "/= total * (1 +", "/= 0.2 * total * (1 +", "merged"),
    Mutant("maxima/dominance", "> roundings * sizes[label]", "> -0.5", "branch"),
    Mutant("maxima/dual", "return value, EPSILON", "return value, 0", "most_probable"),
    Mutant("belief_bounds/weitz", "slack = EPSILON", "slack = 0", "margins or brackets"),
    Mutant("belief_bounds/boxes", "np.repeat(EPSILON", "np.repeat(0", "margins or brackets"),
    Mutant("operations/outputs/belief_bounds", "np.where(decided, 0.0, error)", "0.0", "exact"),
    Mutant("operations/outputs/belief_bounds", "slack = math.exp(", "slack = math.exp(0 * ", "margins or brackets"),
    Mutant("operations/outputs/entropy", "estimate - margin", "estimate", "exact"),
    Mutant("duality/projection", "Bracket(value - margin, value + margin", "Bracket(value, value", "project"),
    Mutant("duality/conjugate", "margin = point.noise + 2 *", "margin = 0 *", "margins"),
    # Inside kernels, and in a constant that kernels of other files freeze
    Mutant("belief_bounds/weitz", "high * greatest", "high * least", "margins or brackets"),
    Mutant("belief_bounds/weitz", "twin[edge] < leaving[other]", "True", "margins or brackets"),
    Mutant("belief_bounds/boxes", "bound + (count + 3) * EPSILON", "bound - (count + 3) * 1e-6", "margins or brackets"),
    Mutant("numerics/rounding", "EPSILON = 2.0**-52", "EPSILON = 0.0", "margins"),
    # The mathematics
    Mutant("solving/driver", "min(step.upper, old.upper)", "min(step.upper, old.upper + 1)", "best_bounds"),
    Mutant("model/conditioning", "sliced.constant, *sliced", "*sliced", "exact"),
    Mutant("model/graph", "weights < 0, low.take", "weights < 0, high.take", "claim"),
    Mutant("model/pruning", "if not remaining.all():", "if (remaining < 2).any():", "exact"),
    Mutant("methods/mean_field/mixture", "lower=total -", "lower=total + 1e-9 -", "mixture"),
    Mutant("structure/attraction", "(together & apart).any() or", "", "bethe"),
    Mutant("structure/attraction", "if not _join(", "if False and not _join(", "bethe"),
    Mutant("methods/trw/check", "if done < 0:", "if False:", "reweighted or wainwright"),
    Mutant("methods/trw/split", "if len(self._outside):\n", "if False:\n", "given_rho"),
    Mutant("methods/trw/split", ", _sum_up(self.rho * worst)]", "]", "given_rho or reweighted"),
    Mutant("methods/decomposition/solver", "portion * shifts", "0.999 * portion * shifts", "decomposition"),
    Mutant("methods/mini_bucket/relaxation", "weights[:] /= np", "weights[:] /= 1.01 * np", "mini_bucket or buckets"),
    Mutant("solving/branching", "total = largest + math.log(", "total = largest + 0 * math.log(", "quadratic"),
    Mutant("methods/dense_spins/gaussian", "step) + 0.5)", "step) + 0.4)", "summed_spins"),
    Mutant("methods/dense_spins/gaussian", " - (size - count) / 2", "", "summed_spins"),
    Mutant("methods/dense_spins/summing", "(squares - point", "(0.9 * squares - point", "quadratic"),
    Mutant("methods/parity/solver", "% 2) == 0, 1.0", "% 2) == 1, 1.0", "parity"),
    Mutant("methods/parity/solver", "np.minimum, np.where(allowed, entries, np.inf)", "np.maximum, entries", "parity"),
    Mutant("methods/mini_bucket/passes", "weights[b] = both -", "weights[b] = 0.9 * both -", "mini_bucket or buckets"),
    Mutant("methods/pfaffian/kasteleyn", "+ extra + 1)", "+ extra)", "pfaffians"),
    Mutant("methods/permanent/bounds", "-entr(1 - taken)", "0 * taken", "permanents"),
    Mutant("methods/permanent/bounds", "lexsort((-logs", "lexsort((logs", "permanents"),
    Mutant(
        "structure/matching_form", "if len(np.unique(one * count", "if 0 and len(np.unique(one * count", "permanents"
    ),
    Mutant("methods/quadrature/solver", "value - most - margin", "value - margin", "low_rank"),
    Mutant("methods/quadrature/solver", "margin = model.slack +", "margin =", "low_rank"),
    Mutant("methods/semidefinite/solver", "length = graph.variable_count + 1", "length = 1", "doubly"),
    Mutant("methods/semidefinite/solver", " - dual[:-1, -1]", "", "doubly"),
    Mutant("methods/dense_spins/summing", "roots.T @ roots", "0 * roots.T @ roots", "quadratic"),
    Mutant("methods/ancestral/solver", "network.most[~inside]", "network.least[~inside]", "part_of"),
    no_margin("exact/search/counter", "search_"),
    Mutant("exact/search/counter", "is_broken = ~", "is_broken = False & ~", "search_"),
    Mutant("exact/search/counter", "== FIRST) | is_solving", "== FIRST) & ~is_solving", "search_"),
    Mutant("exact/search/components", "if not holds:", "if False:", "search_"),
    Mutant("exact/search/counting", "marks.shortened[:shortened]", "marks.shortened[:0]", "search_"),
    Mutant("structure/sat/clauses", "tables[row, other] != value or", "False or", "search_"),
    Mutant("methods/cutset/parts", "in states[count:], states[:count]:", "in (states[count:],):", "cutset"),
    Mutant("methods/cutset/solver", "(self._parts - {part}) |", "self._parts |", "cutset"),
    no_margin("structure/symmetries", "symmetry"),
    Mutant("structure/symmetries", "* self.defect +", "* 0.0 +", "symmetry"),
    Mutant("structure/symmetries", "np.log(sizes - (sizes - 1) * math.exp(-_TILT))", "np.log(sizes + 1)", "symmetry"),
    Mutant("structure/symmetries", "(slice(2), slice(2, None))", "(slice(2),)", "symmetry"),
    Mutant("belief_bounds/weitz", "(reach + 2 * slack)[neighbour] - np.abs(coupling)", "0.0", "margins or brackets"),
    Mutant("maxima/marginal_map", "bracket.upper + np.log(", "bracket.upper + 2 * np.log(", "most_probable"),
    Mutant(
        "operations/outputs/log_evidence",
        "observed - total,",
        "observed - Bracket(total.lower, total.lower),",
        "brackets",
    ),
    Mutant("operations/outputs/log_evidence", "0) * weights.min()", "0) * weights.max()", "brackets"),
    Mutant("operations/outputs/entropy", "upper - beta * log_z.lower", "upper - beta * log_z.upper", "is_loose"),
    Mutant("learning/completions", "float(self._weights @ margins)", "-float(self._weights @ margins)", "gaps"),
    Mutant(
        "learning/grounding", "observed[self.observed > 0] * logs", "observed[self.observed > 0] * 0.999 * logs", "gaps"
    ),
    Mutant("operations/fitting/gaps", "product(logs, data.complete)", "product(logs, 0.999 * data.complete)", "gaps"),
    Mutant("operations/fitting/complete", ", means) - log_z_of", ", means * 0.999) - log_z_of", "fit"),
    Mutant("duality/dual", "return bool((direction", "return True or bool((direction", "separates"),
]


def run_tests(mutant: Mutant) -> int:
    import pytest

    original = SourceFileLoader.get_code

    def get_code(loader, name):
        if Path(loader.path) != mutant.path:
            return original(loader, name)
        return compile(mutant.path.read_text().replace(mutant.old, mutant.new), loader.path, "exec")

    SourceFileLoader.get_code = get_code
    return pytest.main([str(ROOT / "tests" / "proofs"), "-x", "-q", "--tb=no", "-k", mutant.tests])


def main(words: list[str]) -> int:
    if "MUTANT" in os.environ:
        return run_tests(MUTANTS[int(os.environ["MUTANT"])])
    if subprocess.run([sys.executable, "-m", "pytest", "-q", ROOT / "tests" / "proofs"], check=False).returncode:
        sys.exit("The tests fail with nothing broken.")
    outcomes = []
    for index, mutant in enumerate(MUTANTS):
        if words and not any(word in mutant.module for word in words):
            continue
        outcome, reason = "STALE", "the text to change is not there"
        if mutant.old in mutant.path.read_text():
            command, environment = [sys.executable, "-m", "benchmarks.mutants"], os.environ | {"MUTANT": str(index)}
            run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            outcome = {0: "SURVIVED", 1: "caught"}.get(run.returncode, "BROKEN")
            reason = next(
                (line.partition("::")[2] for line in run.stdout.splitlines() if line.startswith("FAILED")), ""
            )
        outcomes.append(outcome)
        print(f"{outcome:9}{mutant.module:28}{mutant.old[:40]!r:45}{reason[:80]}", flush=True)
    print(f"{outcomes.count('caught')} of {len(outcomes)} caught")
    return outcomes.count("caught") < len(outcomes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
