import io
import json
import logging

import pytest
from django.conf import settings
from django.utils.module_loading import import_string

from sagas import Saga, Step, registry
from sagas.testing import Driver


@pytest.fixture
def lines():
    """What the project's own handler writes."""
    options = settings.LOGGING["handlers"]["stderr"]
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(import_string(settings.LOGGING["formatters"]["json"]["()"])())
    for name in options["filters"]:
        handler.addFilter(import_string(settings.LOGGING["filters"][name]["()"])())
    logging.root.addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.root.removeHandler(handler)


def test_a_change_of_state_is_logged_with_its_txid(chain, coordinator, lines):
    txid = coordinator.dispatch(chain.build().hex)
    coordinator.settle()

    assert any(line.get("txid") == txid and "mempool" in line["message"] for line in lines())


def test_any_record_made_in_a_step_carries_the_sagas_id(db, lines):
    def charge(context):
        logging.getLogger("shop").warning("Charging")

    saga = Saga("logged", steps=[Step("charge", charge, nothing_to_undo="It only logs.")])
    with Driver() as driver:
        saga.start(981, {})
        driver.drain()
    registry.unregister(saga)

    [line] = (line for line in lines() if line["logger"] == "shop")
    assert (line["saga"], line["saga_id"], line["saga_step"]) == ("logged", "981", "charge")


def test_a_record_is_one_line_and_leaves_unknown_extras_out(lines):
    try:
        raise ValueError("no\nanswer")
    except ValueError:
        logging.getLogger("celery").exception('a\n"b"', extra={"data": {"args": "preimage"}})

    [line] = lines()
    assert (line["level"], line["message"]) == ("ERROR", 'a\n"b"')
    assert line["exception"].endswith("ValueError: no\nanswer")
    assert "data" not in line
