from threadpoolctl import threadpool_info, threadpool_limits

from cumulant.numerics.blas import blas_threads


def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_limits_that_overlap_are_lifted_by_the_last_to_end():
    with blas_threads(1):  # so that every library is loaded
        first, second = blas_threads(1), blas_threads(1)
    with threadpool_limits(2, "blas"):
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}
