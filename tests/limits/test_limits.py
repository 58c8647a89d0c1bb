"""Input far past each stated limit is refused by name, within a cap on memory."""

import io
import os

import pytest

from sagas import Saga, Sleep, Step, WaitForSignal, registry
from sagas.contrib.lightning.nodes import decode_invoice
from sagas.models import Run, Signal
from sagas.outbox import publish
from sagas.testing import Driver
from tests.http.client import Api
from tests.limits.capped import HEADROOM, outcome
from tests.rawtx.samples import P2WPKH, build, varbytes, vector
from txcoord import Coordinator
from txcoord.backtest.history import read_history
from txcoord.rawtx import parse_transaction

MB = 1_000_000
RAW = build()
INPUT = b"\x11" * 32 + bytes(4) + b"\x00" + bytes(4)
OUTPUT = bytes(9)
HEADER = b"height,clearing_sat_per_kvb\n"


def many(count, item):
    return b"\xfe" + count.to_bytes(4, "little") + item * count


def tx(inputs=None, outputs=None, witness=b""):
    body = (inputs or vector([INPUT])) + (outputs or vector([OUTPUT]))
    return bytes(4) + (b"\x00\x01" if witness else b"") + body + witness + bytes(4)


def psbt(unsigned, field=b"\x09", value=b"x"):
    first = varbytes(b"\x00") + varbytes(unsigned)
    return b"psbt\xff" + first + b"\x00" + varbytes(field) + varbytes(value) + b"\x00\x00"


def nested(depth, width=1):
    """With a width over one, it is small in memory and boundless as JSON."""
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def cases(table):
    return pytest.mark.parametrize(("make", "words"), table.values(), ids=list(table))


def test_the_cap_stops_a_call_that_takes_more():
    assert outcome(lambda: len(bytearray(HEADROOM // 2))) == str(HEADROOM // 2)
    assert outcome(lambda: len(bytearray(HEADROOM * 2))).startswith("MemoryError")


@cases(
    {
        "length": (lambda: "00" * 50 * MB, "the limit is 16,000,000"),
        "spaced hex": (lambda: "00 " * 5 * MB, "consensus limit"),
        "outputs": (lambda: tx(outputs=many(440_000, OUTPUT)), "consensus limit"),
        "segwit outputs": (lambda: tx(None, many(440_000, OUTPUT), b"\x01\x00"), "consensus limit"),
        "inputs": (lambda: tx(many(95_000, INPUT), None, b"\x01\x00"), "consensus limit"),
        "witness": (lambda: tx(witness=many(3_990_000, b"\x00")), "500,000 witness items"),
        "false count": (lambda: tx(witness=b"\xff" * 9), "truncated"),
        "PSBT outputs": (lambda: psbt(tx(outputs=many(1_700_000, OUTPUT))), "consensus limit"),
        "PSBT witness": (lambda: psbt(tx(), b"\x08", many(15 * MB, b"\x00")), "witness items"),
        "PSBT parent": (
            lambda: psbt(tx(), b"\x00", tx(outputs=many(1_700_000, OUTPUT))),
            "consensus limit",
        ),
        "PSBT fields": (lambda: psbt(tx()) + bytes(15 * MB), "over 200,000 fields"),
    }
)
def test_a_transaction(make, words):
    given = make()
    refusal = outcome(lambda: parse_transaction(given))
    assert refusal.startswith("InvalidTransaction") and words in refusal


def test_a_transaction_at_the_limits_is_read():
    given = tx(witness=many(500_000, b"\x06" + bytes(6)))
    assert outcome(lambda: len(parse_transaction(given).inputs[0].witness)) == "500000"


def heavy(number):
    return {"raw_tx": build([(b"\x11" * 32, number, b"", 0, (bytes(3_900_000),))])}


@cases(
    {
        "context size": (lambda c: c.dispatch(RAW, context="x" * 50 * MB), "16,384 bytes"),
        "context depth": (lambda c: c.dispatch(RAW, context=nested(100_000)), "20 levels"),
        "context width": (lambda c: c.dispatch(RAW, context=nested(15, 100)), "16,384 bytes"),
        "gates": (lambda c: c.dispatch(RAW, after_spent=[f"{'0' * 64}:0"] * MB), "at most 100"),
        "graph": (lambda c: c.dispatch_graph([{"raw_tx": RAW}] * MB), "1 to 1,000"),
        "graph bytes": (lambda c: c.dispatch_graph([heavy(0)] * 1000), "32,000,000 bytes"),
        "witnesses": (
            lambda c: [c.dispatch(build([(b"1" * 32, 0, b"", 0, (bytes(n),))])) for n in range(11)],
            "10 witnesses",
        ),
        "depth": (lambda c: c.dispatch(RAW, confirmations=2017), "2016"),
        "script": (lambda c: c.watch(script="00 " * 15 * MB), "up to 128 bytes"),
        "key": (lambda c: c.watch(script=P2WPKH, key="k" * 50 * MB), "at most 128"),
        "consumer": (lambda c: c.pending(consumer="c" * 50 * MB), "up to 100"),
        "page": (lambda c: c.pending(limit=10_001), "1 to 10,000"),
        "reason": (lambda c: c.pause("r" * 50 * MB), "up to 500"),
    }
)
def test_a_request_to_the_coordinator(db, make, words):
    coordinator = Coordinator.from_settings(network="regtest", key=os.urandom(32).hex())
    refusal = outcome(lambda: make(coordinator))
    assert refusal.startswith("InvalidInput") and words in refusal


@pytest.fixture
def saga(db):
    def work(ctx):
        if ctx.input.get("facts"):
            ctx.show(large="x" * 5000)
        return nested(15, 100)

    saga = Saga("limited", steps=[Step("work", work, nothing_to_undo="-"), WaitForSignal("go")])
    with Driver() as saga_driver:
        yield saga, saga_driver
    registry.unregister(saga)


def signal_too_often(saga, driver):
    run = saga.start(1, {})
    Signal.objects.bulk_create(Signal(run_id=run.pk, name="go") for _ in range(1000))
    run.signal("go")


def detail_of(saga, driver, **given):
    saga.start(1, given)
    driver.drain()
    return Run.objects.get().detail


@cases(
    {
        "input size": (lambda s, _: s.start(1, {"a": "x" * 50 * MB}), "262,144 bytes"),
        "input depth": (lambda s, _: s.start(1, {"a": nested(100_000)}), "32 levels"),
        "input width": (lambda s, _: s.start(1, {"a": nested(15, 100)}), "262,144 bytes"),
        "id": (lambda s, _: s.start("1" * 50 * MB, {}), "up to 128"),
        "payload": (lambda s, _: s.start(1, {}).signal("go", nested(15, 100)), "262,144 bytes"),
        "signal name": (lambda s, _: s.start(1, {}).signal("g" * 50 * MB), "up to 64"),
        "signals": (signal_too_often, "1000 signals"),
        "result": (detail_of, "262,144 bytes"),
        "facts": (lambda *both: detail_of(*both, facts=True), "4,096 bytes"),
        "event": (lambda *_: publish("big", "key", {"a": nested(15, 100)}), "262,144 bytes"),
        "timer": (lambda *_: Sleep("long", 10**12), "0 to 315,360,000"),
        "invoice": (lambda *_: decode_invoice("ln " * 15 * MB), "the most is 7089"),
    }
)
def test_a_value_for_a_saga(saga, make, words):
    assert words in outcome(lambda: make(*saga))


@cases(
    {
        "body": (lambda: b" " * 50 * MB, "(413, 'The body is over 2,621,440"),
        "nesting": (lambda: b"[" * MB + b"]" * MB, "64 levels"),
        "digits": (lambda: b"9" * 2 * MB, "digits"),
    }
)
def test_an_http_body(db, make, words):
    api, body = Api.with_token(), make()
    assert words in outcome(lambda: said(api.post("/transactions", body)))


def test_the_rate_of_a_token(db):
    api = Api.with_token(rate=2)
    answers = outcome(lambda: [api.call("GET", "/transactions").status_code for _ in range(3)])
    assert answers == "[200, 200, 429]"


def said(response):
    return response.status_code, response.json()["error"]["message"]


@cases(
    {
        "size": (lambda: bytes(50 * MB), "over 20,000,000 bytes"),
        "one cell": (lambda: HEADER + b"1" * 19 * MB, "Line 2"),
        "cells": (lambda: HEADER + b"12," * 6 * MB, "Line 2"),
        "header": (lambda: b"ab," * 6 * MB, "Line 1 is over 1,000,000"),
    }
)
def test_a_history_file(make, words):
    file = io.BytesIO(make())
    refusal = outcome(lambda: read_history(file))
    assert refusal.startswith("InvalidInput") and words in refusal
