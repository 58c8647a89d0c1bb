"""Requests drawn from the OpenAPI schema, sent to the WSGI application in this process."""

import hypothesis
import pytest
import schemathesis
from django.core.wsgi import get_wsgi_application
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from sagas import registry
from tests.http.open_sagas import parcels
from txcoord.models import Subscriber

EXAMPLES = 10
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture
def real_values(chain, coordinator, monkeypatch):
    """Random ids find nothing, so half the requests get these in their place."""
    with parcels() as (parcel, _):
        # Other open sagas would take generated input to their own peers.
        monkeypatch.setattr(registry, "declared", lambda: [parcel])
        tx = chain.build(rate=5, anchor=coordinator.anchor_address())
        outpoint = chain.pay(coordinator.funding_address(), 150_000)
        coordinator.add_funding(outpoint)
        txid = coordinator.dispatch(chain.build(anchor=coordinator.anchor_address()).hex)
        coordinator.watch(outpoint=outpoint, key="known")
        coordinator.settle()
        note_id = coordinator.pending()[0].pk
        parcel.start(note_id, {"weight": 1})
        path = {"txid": txid, "key": "known", "saga": "parcel", "id": note_id, "name": "collected"}
        yield path, {"raw_tx": tx.hex, "outpoint": outpoint}


def test_no_request_drawn_from_the_schema_finds_a_server_error(api, real_values):
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", get_wsgi_application())
    in_path, in_body = real_values
    statuses = set()

    def exercise(operation):
        modes = [
            operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
        ]

        @hypothesis.settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(st.one_of(modes), st.booleans())
        def send(case, real):
            for given, known in ((case.path_parameters, in_path), (case.body, in_body)):
                if real and isinstance(given, dict):
                    given.update({name: known[name] for name in given.keys() & known.keys()})
            headers = {"Authorization": f"Bearer {api.token}"}
            statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)

        send()

    for result in schema.get_all_operations():
        exercise(result.ok())

    assert statuses >= {200, 201, 204, 404, 422}
    assert not Subscriber.objects.exists()
