"""Runs the commands of a page of the docs, as a reader would type them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.S | re.M)


def follow(page, folder, environment):
    """Run its `sh` blocks in one shell. Each `text` block is what the block before it ends with."""
    manage = shlex.join([sys.executable, str(ROOT / "manage.py")])
    script = ["trap 'kill $(jobs -p) 2>/dev/null || true' EXIT"]
    script += [f'txcoord() {{ {manage} txcoord "$@"; }}', *blocks(page, "sh")]
    shell = subprocess.run(
        ["timeout", "600", "bash", "-euo", "pipefail", "-c", "\n".join(script)],
        cwd=folder,
        env={**os.environ, "no_proxy": "127.0.0.1", **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert shell.returncode == 0, shell.stdout + shell.stderr
    unread = "\n" + shell.stdout
    for expected in blocks(page, "text"):
        assert f"\n{expected}" in unread, shell.stdout + shell.stderr
        unread = "\n" + unread.partition(f"\n{expected}")[2]
