from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    """Schemathesis gives all of a test's cases one id, and xdist runs each id once."""
    if not item.nodeid.endswith(item.name):
        item._nodeid = f"{item.nodeid.rpartition('::')[0]}::{item.name}"
