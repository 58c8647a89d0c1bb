"""The rate limit of callers without a valid token.

Behind a proxy they share an address with everybody else, so they are told apart by the token
alone. The count is in each process's memory, since its purpose is to spare the database.
"""

import math
import threading
import time

from txcoord.http import tokens

REFUSALS_A_MINUTE = 600
REFRESH_SECONDS = 1


class Strangers:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refused = 0
        self._minute_ends_at = self._refresh_at = -math.inf
        self._in_use: set[str] = set()

    def count(self) -> None:
        with self._lock:
            if (now := time.monotonic()) >= self._minute_ends_at:
                self._refused, self._minute_ends_at = 0, now + 60
            self._refused += 1

    def shut_out(self, secret: str) -> bool:
        """Past the limit, all strangers together cost one query a second, and tokens still pass."""
        with self._lock:
            now = time.monotonic()
            if self._refused < REFUSALS_A_MINUTE or now >= self._minute_ends_at:
                return False
            if now >= self._refresh_at:
                self._in_use, self._refresh_at = tokens.digests_in_use(), now + REFRESH_SECONDS
            return tokens.digest(secret) not in self._in_use
