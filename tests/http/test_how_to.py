from tests.pages import follow
from txcoord.testing import free_port, wait_until


def test_a_client_with_curl_follows_the_page(coordinator, chain, fleet, live_server, tmp_path):
    coordinator.cancel(coordinator.dispatch(chain.build().hex))  # an installation has a past
    fleet.start(beat=True)
    tx = chain.build(rate=5)
    variables = {
        "API": f"{live_server.url}/api/v1",
        "HOOK_PORT": str(free_port()),
        "RAW_TX": tx.hex,
    }

    follow("how-to/http.md", tmp_path, {**fleet.environment(), **variables})

    assert chain.mempool() == {tx.txid}
    wait_until(lambda: coordinator.backlog("shop-hook") == 0, "the webhook's acknowledgement")
