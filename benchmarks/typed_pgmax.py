"""PGMax's side of `benchmarks.typed propagation`: seconds for a sweep over OR factors, and the beliefs."""

import sys
import time
from types import SimpleNamespace

import jax
import jax.extend
import numpy as np

jax.lib.xla_bridge = SimpleNamespace(get_backend=jax.extend.backend.get_backend)  # PGMax predates its removal

from pgmax import fgraph, fgroup, infer, vgroup  # noqa: E402

SWEEPS = 40

given = np.load(sys.argv[1])
variables = vgroup.NDVarArray(num_states=2, shape=given["odds"].shape)
names, graph = variables[:], fgraph.FactorGraph(variable_groups=variables)
graph.add_factors(fgroup.ORFactorGroup([[names[v] for v in scope] for scope in given["scopes"].tolist()]))
bp = infer.build_inferer(graph.bp_state, backend="bp")
start = bp.init(evidence_updates={variables: np.stack([0 * given["odds"], given["odds"]], axis=1)})
run = jax.jit(lambda arrays: bp.run(arrays, SWEEPS, damping=0.5, temperature=1.0))
end, seconds = jax.block_until_ready(run(start)), []
for _ in range(2):
    began = time.perf_counter()
    jax.block_until_ready(run(start))
    seconds.append((time.perf_counter() - began) / SWEEPS)
np.savez(sys.argv[2], sweep=min(seconds), beliefs=infer.get_marginals(bp.get_beliefs(end))[variables])
