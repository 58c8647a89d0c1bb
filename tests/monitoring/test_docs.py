"""The examples in the pages on the admin and on monitoring."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

HOW_TO = Path(__file__).parents[2] / "docs/how-to"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (HOW_TO / page).read_text(), re.DOTALL)


def use_urls(settings, source):
    settings.ROOT_URLCONF = ModuleType("urls")
    exec(source, vars(settings.ROOT_URLCONF))


def test_a_host_project_opens_on_the_dashboard(admin_client, settings):
    [urls] = examples("operate-in-admin.md", "python")
    use_urls(settings, urls)

    assert admin_client.get("/admin/").templates[0].name == "txcoord/dashboard.html"


def test_a_host_project_serves_the_probes(db, client, settings):
    use_urls(settings, examples("monitor.md", "python")[0])

    assert client.get("/health/ready").json() == {"status": "ok"}


def test_a_host_project_logs_json():
    program = examples("monitor.md", "python")[1] + (
        "import logging.config; logging.config.dictConfig(LOGGING);"
        "logging.info('Sent', extra={'txid': 'ab'})"
    )

    run = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)

    assert json.loads(run.stderr)["txid"] == "ab"


@pytest.mark.usefixtures("txcoord_settings")
def test_curl_reads_the_health_report_with_the_token(live_server, monkeypatch):
    def shell(script):
        return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True)

    export, curl = examples("monitor.md", "sh")
    token = shell(export + "printenv TXCOORD_MONITORING_TOKEN").stdout
    monkeypatch.setenv("TXCOORD_MONITORING_TOKEN", token.strip())

    report = json.loads(shell(curl.replace("http://localhost:8000", live_server.url)).stdout)

    assert report["checks"][0] == {
        "name": "database",
        "level": "ok",
        "summary": "The database answers and is migrated.",
        "fix": "",
    }
