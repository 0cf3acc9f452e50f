"""Learning, information, frames and files, in the library, against pyAgrum in the same process.

python -m benchmarks.learning DATA_FOLDER [em] [counting] [information] [frames] [files]

It needs pyAgrum and pandas beside Cumulant, and pgmpy for `files`.
"""

# ruff: noqa: B023  (each lambda is called at once)

import argparse
import gzip
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas
import pyagrum

import cumulant

AMPLE = cumulant.Budget(seconds=300, memory_mb=4096)
THREADS = cumulant.Control().threads
FOLDER = Path(tempfile.mkdtemp())


def timed(work, repeats=1):
    """The least time, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    return min(times), result


def both(data, name):
    (FOLDER / "network.bif").write_bytes(gzip.decompress((data / "bn" / f"{name}.bif.gz").read_bytes()))
    return cumulant.load(FOLDER / "network.bif"), pyagrum.loadBN(str(FOLDER / "network.bif"))


def drawn(model, count, missing=0.0):
    """Rows of positions with -1 for a gap, and the same rows as `read_csv` gives them."""
    chunks = [cumulant.sample(model, count=min(count, 100_000), seed=k).samples for k in range(-(-count // 100_000))]
    rows = np.concatenate(chunks)
    rows[np.random.default_rng(0).random(rows.shape) < missing] = -1
    variables = cumulant.summary(model)["variables"]
    cells = {v["name"]: np.array([*v["states"], None], object)[rows[:, k]] for k, v in enumerate(variables)}
    return {"variables": list(cells), "rows": rows}, pandas.DataFrame(cells)


def likelihood(model, frame):
    batch = cumulant.infer_batch(model, data=frame, outputs=["log_evidence"], budget=AMPLE)
    return batch.to_arrays()["log_evidence"]["estimate"].mean()


def em(data, names, rows=5000, steps=1000):
    print(f"EM, {rows:,} rows with a fifth of the cells missing. Seconds, and mean log-likelihoods.")
    for name in names or ("alarm", "hepar2"):
        model, network = both(data, name)
        _, frame = drawn(model, rows, 0.2)
        cumulant.fit(model, data=frame[:50])  # loads the kernels
        ours, fitted = timed(lambda: cumulant.fit(model, data=frame, budget=AMPLE))
        learner = pyagrum.BNLearner(frame.fillna("?"), network, ["?"])
        learner.setNumberOfThreads(1)  # more are slower
        learner.useEM(1e-4)
        learner.EMsetMaxIter(steps)
        learner.useSmoothingPrior(1e-6)  # it refuses parents that were never seen
        theirs, learned = timed(lambda: learner.learnParameters(network.dag()))
        print(
            f"{name:8} pyAgrum {theirs:6.2f} {likelihood(cumulant.from_pyagrum(learned), frame):.6f}"
            f" ({learner.EMnbrIterations()} steps)  Cumulant {ours:6.3f} {fitted.log_likelihood.estimate:.6f}"
            f" ({fitted.diagnostics.runs[0].iterations} steps)  ratio {theirs / ours:.0f}"
        )


def counting(data, names):
    print("Counting from 1,000,000 complete rows. Seconds.")
    for name in names or ("alarm",):
        model, network = both(data, name)
        table, frame = drawn(model, 1_000_000)
        from_frame, fitted = timed(lambda: cumulant.fit(model, data=frame, pseudo_count=1, budget=AMPLE), 2)
        from_table, _ = timed(lambda: cumulant.fit(model, data=table, pseudo_count=1, budget=AMPLE), 2)
        loading, learner = timed(lambda: pyagrum.BNLearner(frame, network))
        learner.setNumberOfThreads(THREADS)
        learner.useSmoothingPrior(1)
        learning, learned = timed(lambda: learner.learnParameters(network.dag()))
        theirs = cumulant.from_pyagrum(learned)
        difference = max(
            abs(cumulant.infer(theirs).beliefs[v][state] - belief)
            for v, beliefs in cumulant.infer(fitted.model).beliefs.items()
            for state, belief in beliefs.items()
        )
        print(
            f"{name:8} from a DataFrame: pyAgrum {loading + learning:.2f}, Cumulant {from_frame:.2f},"
            f" ratio {(loading + learning) / from_frame:.1f}. Already coded: pyAgrum {learning:.2f},"
            f" Cumulant {from_table:.2f}, ratio {learning / from_table:.1f}. Difference {difference:.0e}"
        )


def information(data, names):
    print("information of every variable, with a tenth of them observed. Milliseconds.")
    cumulant.infer(both(data, "asia")[0], target="lung", outputs=["information"])
    cumulant.infer(both(data, "asia")[0], target="lung", outputs=["information", "trace"])
    for name in names or ("hepar2", "andes"):
        model, network = both(data, name)
        row = drawn(model, 1)[1].iloc[0]
        evidence = row.sample(frac=0.1, random_state=0).to_dict()
        target, *others = (
            v for v in row.index[len(row) // 2 :].append(row.index[: len(row) // 2]) if v not in evidence
        )

        def ask():
            return cumulant.infer(model, evidence=evidence, target=target, outputs=["information"]).information

        def one_in_pyagrum(variable):
            engine = pyagrum.LazyPropagation(network)
            engine.setNumberOfThreads(1)  # more are slower on networks this small
            engine.setEvidence(evidence)
            return pyagrum.InformationTheory(engine, target, variable).mutualInformationXY() * np.log(2)

        def ask_pyagrum():
            return {variable: one_in_pyagrum(variable) for variable in others}

        (first, _), (later, found), (theirs, expected) = timed(ask), timed(ask, 30), timed(ask_pyagrum)
        print(
            f"{name:8} pyAgrum {1e3 * theirs:8.0f}  Cumulant first {1e3 * first:5.1f}, later {1e3 * later:5.2f}"
            f"  ratios {theirs / first:.0f} and {theirs / later:.0f}"
            f"  difference {max(abs(found[v] - expected[v]) for v in others):.0e}"
        )


def frames(data, names):
    print("100,000 rows, with a fifth of the cells observed. Seconds.")
    for name in names or ("hepar2",):
        model, _ = both(data, name)
        table, frame = drawn(model, 100_000, 0.8)
        frame.to_csv(FOLDER / "rows.csv", index=False)
        frame = pandas.read_csv(FOLDER / "rows.csv")
        alone, _ = timed(lambda: cumulant.infer_batch(model, data=table, budget=AMPLE).counts, 3)
        whole, _ = timed(lambda: cumulant.infer_batch(model, data=frame, budget=AMPLE).to_frame().shape, 3)
        print(f"{name:8} inference alone {alone:.2f}  frame to frame {whole:.2f}  ratio {whole / alone:.2f}")


def files(data, names):
    from pgmpy import readwrite

    print("The largest difference in any table's entry, after each writer: read by Cumulant, pyAgrum and pgmpy.")
    readers = {"bif": "BIFReader", "xmlbif": "XMLBIFReader", "net": "NETReader", "xdsl": "XDSLReader"}
    for name in names or sorted(path.name.split(".")[0] for path in (data / "bn").glob("*.bif.gz")):
        model, line = cumulant.load(data / "bn" / f"{name}.bif.gz"), f"{name:10}"
        for format, reader in readers.items():
            path = FOLDER / f"written.{format.replace('xmlbif', 'bifxml')}"
            path.write_bytes(cumulant.export(model, format))
            ours = cumulant.load(path)
            assert all(ours.table(v).states == model.table(v).states for v in model.names.variables)
            others = []
            if path.stat().st_size < 60_000:  # it takes minutes over the larger ones
                others.append(cumulant.from_pgmpy(getattr(readwrite, reader)(str(path)).get_model()))
            path.write_bytes(cumulant.export(model, format.replace("xdsl", "xdsl-pyagrum")))
            others.insert(0, cumulant.from_pyagrum(pyagrum.loadBN(str(path))))
            line += f"  {format} " + " ".join(f"{difference(model, other):5.0e}" for other in [ours, *others]).ljust(17)
        print(line, flush=True)


def difference(model, other):
    largest = 0.0
    for variable in model.names.variables:
        own, theirs = model.table(variable), other.table(variable)
        order = [*map(theirs.parents.index, own.parents), len(own.parents)]
        largest = max(largest, np.abs(own.values - theirs.values.transpose(order)).max())
    return largest


def main():
    parts = {part.__name__: part for part in (em, counting, information, frames, files)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--networks", nargs="+")
    parser.add_argument("--rows", type=int, default=5000, help="for em, where pyAgrum takes minutes a step")
    parser.add_argument("--steps", type=int, default=1000, help="the most for pyAgrum's em")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    for part in arguments.parts:
        parts[part](arguments.data, arguments.networks, *[arguments.rows, arguments.steps] * (part == "em"))


if __name__ == "__main__":
    main()
