import math
import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.stories import fund, underpay

DOCS = Path(__file__).parents[2] / "docs"


def scrape(client):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }


def test_metrics_follow_a_transaction_from_stuck_to_paid(chain, coordinator, admin_client):
    row = underpay(chain, coordinator)
    stuck = scrape(admin_client)
    assert stuck["txcoord_transactions", "in_mempool"] == stuck["txcoord_transactions_stuck",] == 1
    assert stuck["txcoord_transactions_underpaid", "funding"] == 1
    assert stuck["txcoord_deadlines_at_risk",] == 1
    assert stuck["txcoord_nearest_deadline_blocks",] == 2

    fund(chain, coordinator)
    chain.mine()
    coordinator.settle()
    waiting = len(coordinator.pending("billing"))

    paid = scrape(admin_client)
    fee = chain.transaction(coordinator.status(row.txid).speedups[-1])["fee"]
    assert paid["txcoord_transactions", "confirmed"] == 1
    assert paid["txcoord_transactions_stuck",] == paid["txcoord_deadlines_at_risk",] == 0
    assert paid["txcoord_ledger_sats", "fee"] == fee
    assert paid["txcoord_funding_held_sats",] == 150_000 + row.anchor_amount - fee
    assert paid["txcoord_height",] == chain.height
    assert paid["txcoord_consumer_backlog", "billing"] == waiting


def test_a_beat_that_never_fired_is_infinitely_old(admin_client):
    metrics = scrape(admin_client)

    assert metrics["txcoord_beat_age_seconds",] == math.inf
    assert metrics["txcoord_health", "beat"] == 2
    assert ("txcoord_height",) not in metrics


def test_the_docs_list_every_metric_and_the_alert_rules_use_only_those(coordinator, admin_client):
    served = set(re.findall(r"^# TYPE (\w+)", admin_client.get("/metrics").text, re.MULTILINE))
    rules = yaml.safe_load((DOCS / "reference/alerts.yml").read_text())["groups"][0]["rules"]
    name = r"\b(?:txcoord|sagas)_\w+"

    assert set(re.findall(name, (DOCS / "reference/metrics.md").read_text())) == served
    assert set(re.findall(name, " ".join(rule["expr"] for rule in rules))) < served
