"""The peer's side of maxima.py: python maxima_toulbar2.py MODEL.uai SECONDS, in an environment with pytoulbar2.

It prints, as JSON, the best state found, whether that is proved, and the seconds without reading the file.
"""

import json
import sys
import time

import pytoulbar2

network = pytoulbar2.CFN(resolution=7, vac=1)
network.Read(sys.argv[1])
began, is_proved = time.perf_counter(), True
try:
    network.Solve(timeLimit=int(sys.argv[2]))
except pytoulbar2.pytb2.SolverOut:
    is_proved = False
seconds, solutions = time.perf_counter() - began, network.GetSolutions()
is_proved &= seconds < 0.98 * int(sys.argv[2])  # its timer may also end the search quietly
print(json.dumps({"seconds": seconds, "is_proved": is_proved, "state": solutions[-1][1] if solutions else None}))
