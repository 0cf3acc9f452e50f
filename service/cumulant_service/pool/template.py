"""Importing this prepares the process from which solver processes are forked."""

import gc

from cumulant_service.pool import launch


def _prepare() -> None:
    from cumulant.numerics.kernels import compile_all
    from cumulant_service.pool import tasks

    compile_all(0, launch.compile_shares())
    tasks.prepare()


with launch.tied_to_parent():
    try:
        _prepare()
    except ImportError as error:  # which the fork server would pass over in silence
        raise RuntimeError("Cumulant's installation is broken.") from error

# The collector then leaves these objects alone, so the forks go on sharing their pages.
gc.collect()
gc.freeze()
