from tests.saga_engine.conftest import declare  # noqa: F401
