import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from chaos.proxy import Proxy
from txcoord.testing import wait_until


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture
def client(proxy, redis_server):
    with redis.Redis.from_url(proxy.url_for(redis_server.url), retry=Retry(NoBackoff(), 0)) as each:
        assert each.ping()
        yield each


def test_a_lost_reply_comes_after_the_server_has_acted(proxy, client):
    proxy.loss = 1
    with pytest.raises(redis.ConnectionError):
        client.incr("calls")
    proxy.heal()
    assert wait_until(lambda: client.get("calls")) == b"1"


def test_nothing_passes_a_cut_link_until_it_heals(proxy, client):
    proxy.refusing = True
    proxy.cut()
    with pytest.raises(redis.ConnectionError):
        client.incr("calls")
    proxy.heal()
    assert client.get("calls") is None
