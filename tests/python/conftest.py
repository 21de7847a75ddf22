import os

import pytest

import offramp


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run all of each long suite, not a slice")


def pytest_configure():
    # A folder that cannot be made keeps nothing, so no build hides behind a hit.
    os.environ["OFFRAMP_CACHE_DIR"] = "/dev/null/cache"
    # ONNX Runtime, which judges many results, would report to its makers.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def debug_log():
    offramp.set_log_level("debug")
    yield
    offramp.set_log_level("warning")
