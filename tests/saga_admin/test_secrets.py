"""A marker is planted in each private place, and looked for in all that the engine writes."""

import importlib
import logging
import traceback
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from pydantic import BaseModel, field_validator

from sagas import Child, Hold, NotYet, Refused, Retry, Step, WaitForSignal, registry
from sagas.errors import InvalidInput
from sagas.models import Alarm, Attempt, Delivery, Event, Run
from sagas.outbox import publish, subscribe, subscribers
from sagas.outbox.testing import deliver_all

CARD, TOKEN, PREIMAGE = "4111111111111111", "tok-Zq81xWv7", "c0ffee42" * 8
MARKERS = ("41111111", "4111 1111", "Zq81xWv7", "c0ffee42", "\\xc0\\xff")


class Order(BaseModel):
    card: str


class OrderWithCode(Order):
    code: str


@pytest.fixture
def written(admin_client, caplog, settings):
    """Return every page, log line and stored text, once sure that they hold no marker."""
    caplog.set_level(logging.DEBUG, "sagas")

    def collect(*more):
        urls = ["run/", "alarm/", "event/", "event/?q=order-1"]
        for pk in Run.objects.values_list("pk", flat=True):
            urls += [f"run/{pk}/change/", f"run/{pk}/do/resolve/"]
        texts = [admin_client.get(f"/admin/sagas/{url}").text for url in urls]
        texts += [repr(run.status()) for run in Run.objects.all()]
        texts += Attempt.objects.values_list("detail", flat=True)
        texts += Alarm.objects.values_list("message", flat=True)
        texts += Delivery.objects.values_list("error", flat=True)
        text = "\n".join([*texts, caplog.text, *more])
        assert [marker for marker in MARKERS if marker in text] == []
        return text

    return collect


def test_an_input_that_its_type_no_longer_takes_is_named_and_not_shown(declare, driver, written):
    step = Step("charge", lambda ctx: ctx.input.card, retry=Retry(1))
    old = declare(step, input=Order)
    run = old.start(981, {"card": CARD})
    call_command("check_saga_versions")
    registry.unregister(old)
    declare(step, input=OrderWithCode)

    assert driver.finish(run).state == "held"

    assert "code: Field required" in written()
    with pytest.raises(
        CommandError, match=r"stored input of 1 run\(s\): 981.*code: Field"
    ) as error:
        call_command("check_saga_versions")
    written(str(error.value))


def private(ctx):
    return f"{ctx.input['card']} {ctx.signals('paid')} {ctx.results}"


def caused(ctx):
    try:
        raise KeyError(private(ctx))
    except KeyError as error:
        raise OSError("The gateway is down") from error


def invalid(ctx):
    try:
        OrderWithCode(**ctx.input, filler="x" * 100)
    except ValueError as error:
        return Refused(str(error))


def alarming(ctx):
    ctx.alarm("odd", private(ctx))
    return NotYet()


@pytest.mark.parametrize(
    "fault",
    [
        lambda ctx: OSError(private(ctx)),
        lambda ctx: Refused(private(ctx)),
        lambda ctx: Hold(private(ctx)),
        lambda ctx: NotYet(private(ctx)),
        lambda ctx: SystemExit(private(ctx)),
        lambda ctx: OSError(" ".join(CARD[n : n + 4] for n in range(0, 16, 4))),
        lambda ctx: OSError(f"{CARD[:10]}..."),
        lambda ctx: OSError(PREIMAGE[::-1], bytes.fromhex(PREIMAGE)),
        caused,
        invalid,
        alarming,
    ],
)
def test_a_step_that_quotes_private_values_publishes_none(declare, driver, written, fault):
    def charge(ctx):
        raise fault(ctx)

    steps = Step("pay", lambda ctx: {"preimage": PREIMAGE}), Step("charge", charge, retry=Retry(1))
    declare(WaitForSignal("paid"), *steps).start(1, {"card": CARD}).signal("paid", {"t": TOKEN})
    driver.drain()

    assert "[hidden]" in written()


def test_an_error_keeps_its_type_its_stack_and_what_is_public(declare, driver, caplog):
    def charge(ctx):
        ctx.show(item=ctx.input["item"])
        raise OSError(f"No kettle for {ctx.key}: the code 737 of Ann Lee failed with 57370")

    given = {"id": 981, "item": "kettle", "code": 737, "name": "ann lee"}
    run = declare(Step("charge", charge)).start(981, given)
    driver.drain()

    assert run.status().detail == (
        "OSError: No kettle for job-981-charge: the code [hidden] of [hidden] failed with 57370"
    )
    assert ", in charge\n" in caplog.text


@pytest.mark.parametrize("broken", [False, True])
def test_an_output_reaches_its_caller_and_its_secrets_no_page(declare, driver, written, broken):
    def output(results):
        return int(PREIMAGE) if broken else {"fee": 700, **results["pay"]}

    step = Step("pay", lambda ctx: {"preimage": PREIMAGE, "card": ctx.input["card"]})
    status = driver.finish(declare(step, output=output).start(1, {"card": CARD}))

    assert ("invalid literal" if broken else "no page shows it") in written()
    assert broken or status.result["preimage"] == PREIMAGE


def test_a_refused_input_is_not_quoted(declare, driver, written):
    def refuse(order):
        raise ValueError(f"{order} is stolen")

    class Checked(Order):
        _check = field_validator("card")(refuse)

    step = Step("a", print)
    for saga in (declare(step, name="typed", input=Checked), declare(step, validate=refuse)):
        with pytest.raises(InvalidInput, match="is stolen") as error:
            saga.start(1, {"card": CARD})
        child = Child("part", saga, input=lambda ctx: ctx.input)
        driver.finish(declare(child, name=f"over_{saga.name}").start(1, {"card": CARD}))
        # What `validate` says goes whole to the caller, and to nobody else.
        written(*traceback.format_exception(error.value) * (not saga.validate))


def test_a_subscriber_that_quotes_its_event_publishes_nothing(db, written, monkeypatch):
    monkeypatch.setattr(subscribers, "declared", {})

    @subscribe("paid", name="mailer")
    def mail(message):
        raise OSError(f"Cannot send {message.payload}")

    with transaction.atomic():
        publish("paid", "order-1", {"card": CARD})
    deliver_all()

    assert "Cannot send" in written()


def test_errors_that_the_first_release_stored_are_redacted(declare, driver, written):
    run = declare(Step("a", lambda ctx: None)).start(1, {"card": CARD})
    driver.drain()
    with pytest.raises(ValueError) as error:
        OrderWithCode(card=CARD, filler="x" * 100)
    text = f"Gave up after 1 attempt(s). ValidationError: {error.value} {PREIMAGE}"
    Run.objects.update(detail=text, reason=f"{CARD} was declined")
    Attempt.objects.update(detail=text)
    Alarm.objects.create(run_id=run.pk, kind="held", step="a", message=text)
    with transaction.atomic():
        publish("paid", "order-1", {"token": TOKEN})
    Delivery.objects.create(event=Event.objects.get(), key="order-1", error=f"OSError: {TOKEN}")

    migration = importlib.import_module("sagas.migrations.0003_redact_stored_errors")
    for operation in migration.Migration.operations:
        operation.code(apps, SimpleNamespace(connection=connection))

    assert "Field required" in written()
    assert (run.status().reason, Run.objects.get().input) == (
        "[hidden] was declined",
        {"card": CARD},
    )
