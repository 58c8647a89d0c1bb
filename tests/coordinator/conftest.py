import pytest

from tests.coordinator.story import Story


@pytest.fixture
def story(coordinator, chain):
    return Story(coordinator, chain)
