import os
from pathlib import Path

# A developer's shell may name a real node and a real key.
for name in [n for n in os.environ if n.startswith("TXCOORD_") or n == "BITCOIN_RPC_URL"]:
    if "FLEET_FOLDER" not in os.environ:
        del os.environ[name]
os.environ.setdefault("DEV_DATA_DIR", str(Path(__file__).parents[1] / ".dev"))
os.environ.setdefault("DJANGO_SECRET_KEY", "only-for-tests")
os.environ["DJANGO_HTTPS"] = "0"

from coordinator_project.shop.settings import *  # noqa: E402, F403

# The shop's databases exist only for the tests that ask for them, and those relay them too.
SAGAS = SAGAS | {"OUTBOXES": ["default"]}  # noqa: F405

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
