from tests.lightning.conftest import fake_lightning  # noqa: F401
from tests.lightning.swaps.conftest import desk, driver, network, terms  # noqa: F401
from tests.shop.databases import outboxes  # noqa: F401
