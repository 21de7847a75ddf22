import pytest

import offramp


@pytest.fixture
def debug_log():
    offramp.set_log_level("debug")
    yield
    offramp.set_log_level("warning")
