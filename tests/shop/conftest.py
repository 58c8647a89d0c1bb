from tests.saga_engine.conftest import driver  # noqa: F401
from tests.shop.databases import outboxes  # noqa: F401
