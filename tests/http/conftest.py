import pytest

from tests.http.client import Api


@pytest.fixture
def api(coordinator):
    """A client whose token has every scope."""
    return Api.with_token()
