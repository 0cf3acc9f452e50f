"""Each side of `auto`'s portfolio, as a solver of its own."""

from functools import partial

from cumulant.auto.lane import run_lane
from cumulant.auto.portfolio import lane
from cumulant.auto.specialists import SPECIALISTS

lower_lane, upper_lane = partial(lane, "lower"), partial(lane, "upper")
# Without the search for a heavy state, which only the clock ends.
variational_lane = partial(run_lane, [each for each in SPECIALISTS if each.name != "heavy_state"], "lower")
