import gc
import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.harness.fixtures", "tests.provider.fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A background job inherits an ignored Ctrl-C, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

# gRPC's fork handlers can crash a child between its fork and its exec.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# Tests talk only to servers that they start, so no provider's settings may reach them.
for name in list(os.environ):
    if re.match(r"(ANTHROPIC|OPENAI|CLAUDE|CODEX|OPENCODE|CURSOR|OTEL)_", name):
        del os.environ[name]


# A test that opens an assistant runs on both databases.
def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames and not metafunc.definition.get_closest_marker("one_store"):
        postgres = pytest.param("postgres", marks=pytest.mark.external)
        metafunc.parametrize("store", ["sqlite", postgres])


# Every full collection would otherwise scan all that the test modules import.
def pytest_collection_finish():
    gc.freeze()


# A skipped test proves nothing, so it fails.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report
