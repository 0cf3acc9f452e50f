"""Each side of `auto`'s portfolio, as a solver of its own."""

from functools import partial

from cumulant.auto.portfolio import lane

lower_lane, upper_lane = partial(lane, "lower"), partial(lane, "upper")
