"""Decode a repetition code whose checks are measured with errors, by each shot's probability of a logical flip."""

import numpy as np

import cumulant

DEM = b"""
repeat 6 {
    error(0.06) D0 L0
    error(0.06) D0 D1
    error(0.06) D1 D2
    error(0.06) D2 D3
    error(0.06) D3
    error(0.04) D0 D4
    error(0.04) D1 D5
    error(0.04) D2 D6
    error(0.04) D3 D7
    shift_detectors 4
}
"""
model = cumulant.read(DEM, "dem")  # or, from stim: str(circuit.detector_error_model()).encode()
detectors = [f"D{k}" for k in range(28)]

shots = cumulant.sample(model, count=1000, seed=0).samples  # the detectors come first, and then L0
detections, flips = shots[:, :28], shots[:, 28]
batch = cumulant.infer_batch(model, data={"variables": detectors, "rows": detections}, query=["L0"])
chances = np.array([result.beliefs["L0"]["1"] for result in batch.results])

missed = ((chances > 0.5) != flips).sum()
print(f"{batch.counts.exact} exact answers. {flips.sum()} shots flipped, and {missed} were decoded wrongly.")
print(f"No decoder can expect to miss fewer than {np.minimum(chances, 1 - chances).sum():.1f}.")
