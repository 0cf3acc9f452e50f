"""Rank 300 diseases from a patient's findings, each of which is a noisy-OR of about 45 of them."""

import numpy as np

import cumulant

rng = np.random.default_rng(1)
diseases, findings = [f"disease {k}" for k in range(300)], [f"finding {k}" for k in range(1000)]
priors = 10 ** rng.uniform(-3.5, -2, len(diseases))
strengths = rng.choice([0, 0.2, 0.5, 0.8], (len(findings), len(diseases)), p=[0.85, 0.05, 0.05, 0.05])
network = cumulant.noisy_or_network(priors=priors, strengths=strengths, leaks=0.005, causes=diseases, effects=findings)

ill = [17, 204]
shows = rng.random(len(findings)) > 0.995 * (1 - strengths[:, ill]).prod(axis=1)
evidence = {findings[k]: int(shows[k]) for k in [*np.flatnonzero(shows)[:14], *np.flatnonzero(~shows)[:40]]}

answer = cumulant.infer(network, evidence=evidence, query=diseases)
print(f"The patient has the diseases {ill}. These are exact: {answer.diagnostics.exact_outputs}")
for name in sorted(diseases, key=lambda name: -answer.beliefs[name]["1"])[:4]:
    print(f"  {name}: {answer.beliefs[name]['1']:.3f}")

best = cumulant.map(network, evidence=evidence, query=diseases).assignment
print("The likeliest explanation:", [name for name, state in best.items() if state == "1"])
