import contextlib
import secrets
import shlex
from pathlib import Path

import pytest

from tests.stack.support import blocks, log_in, run, write_files_of
from txcoord.testing import Process, Redis, free_port, wait_until
from txcoord.testing.process import listens

PAGE = "how-to/django-project.md"


@pytest.fixture
def project(new_shell):
    _install, create = blocks(PAGE, "sh")[0].splitlines()
    run(*shlex.split(create))
    write_files_of(PAGE)


def test_a_new_project_confirms_a_transaction_from_its_view(
    project, empty_postgres, chain, monkeypatch
):
    migrate, *daemons = map(shlex.split, blocks(PAGE, "sh")[1].splitlines())
    port = free_port()
    site = f"http://127.0.0.1:{port}"
    daemons.append(["python", "manage.py", "runserver", "--noreload", str(port)])

    with contextlib.ExitStack() as running:
        monkeypatch.setenv("REDIS_URL", running.enter_context(Redis.temporary()).url)
        monkeypatch.setenv("DATABASE_URL", empty_postgres.app_url)
        monkeypatch.setenv("BITCOIN_RPC_URL", chain.url)
        monkeypatch.setenv("TXCOORD_NETWORK", "regtest")
        monkeypatch.setenv("TXCOORD_KEY", secrets.token_hex(32))
        run(*migrate)
        for command in daemons:
            running.enter_context(Process(command, Path("daemons.log")))
        run(
            *("python", "manage.py", "createsuperuser", "--no-input"),
            *("--username=ada", "--email=ada@example.org"),
            env={"DJANGO_SUPERUSER_PASSWORD": "correct horse"},
        )
        wait_until(lambda: listens(port))
        browser = log_in(site, "ada", "correct horse")
        for page in ("", "txcoord/transaction/", "sagas/run/"):
            assert browser.get(f"{site}/admin/{page}").status_code == 200

        tx = chain.build(rate=5)
        assert browser.post(f"{site}/tx/", {"tx": "nonsense"}).status_code == 400
        assert browser.post(f"{site}/tx/", {"tx": tx.hex}).json() == {"txid": tx.txid}
        wait_until(lambda: tx.txid in chain.mempool())
        chain.mine()
        status = f"{site}/tx/{tx.txid}/"
        wait_until(lambda: browser.get(status).json() == {"state": "confirmed"}, every=0.2)


def test_the_plugin_runs_the_documented_test_in_that_project(project):
    write_files_of("how-to/testing.md")
    # What the project is configured with must not be what its tests touch: nothing listens here.
    nowhere = f"127.0.0.1:{free_port()}"
    real = {
        "REDIS_URL": f"redis://{nowhere}",
        "BITCOIN_RPC_URL": f"http://user:password@{nowhere}",
        "TXCOORD_NETWORK": "mainnet",
        "TXCOORD_KEY": "the real key",
    }
    assert "1 passed" in run("python", "-m", "pytest", "--ds=mysite.settings", env=real)
