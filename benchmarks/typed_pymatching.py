"""The peers' side of `benchmarks.typed decoding`: surface-code shots from stim, and PyMatching's predictions."""

import sys
import time

import numpy as np
import pymatching
import stim

distance, shots, seed, path = int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
noises = ("after_clifford_depolarization", "before_round_data_depolarization", "before_measure_flip_probability")
noise = dict.fromkeys([*noises, "after_reset_flip_probability"], 0.005)
circuit = stim.Circuit.generated("surface_code:rotated_memory_z", distance=distance, rounds=distance, **noise)
detections, flips = circuit.compile_detector_sampler(seed=seed).sample(shots, separate_observables=True)
split, found = circuit.detector_error_model(decompose_errors=True), {}
for name, options in {"plain": {}, "correlated": {"enable_correlations": True}}.items():
    began = time.perf_counter()
    found[name] = pymatching.Matching.from_detector_error_model(split, **options).decode_batch(detections, **options)[
        :, 0
    ]
    found[f"{name}_seconds"] = time.perf_counter() - began
np.savez(
    path, dem=str(circuit.detector_error_model()), split=str(split), detections=detections, flips=flips[:, 0], **found
)
