from tests.saga_engine.conftest import declare, driver  # noqa: F401
