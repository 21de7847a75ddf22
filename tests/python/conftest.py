import pytest

import offramp


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run all of each long suite, not a slice")


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def debug_log():
    offramp.set_log_level("debug")
    yield
    offramp.set_log_level("warning")
