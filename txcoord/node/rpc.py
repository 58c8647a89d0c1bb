"""JSON-RPC transport to bitcoind."""

import json
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3

from txcoord.errors import NodeUnavailable, RpcError

Call = tuple[Any, ...]  # The method's name, then its parameters.

RPC_IN_WARMUP = -28
CONNECT_SECONDS = 5


class Rpc:
    """Calls one node. Amounts arrive as `Decimal`, and no error carries the password."""

    def __init__(self, url: str, cookie_file: str | None = None, timeout: int = 30) -> None:
        parts = urlsplit(url)
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        self._cookie_file = cookie_file
        self._pool = urllib3.PoolManager(
            retries=False,
            timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), read=timeout),
        )

    def __repr__(self) -> str:
        return f"Rpc({self.address!r})"

    def call(self, method: str, *params: Any) -> Any:
        return self.batch([(method, *params)])[0]

    def batch(self, calls: Sequence[Call]) -> list[Any]:
        """Make the calls in order, in one round trip; raise the first error."""
        results = self.try_batch(calls)
        for result in results:
            if isinstance(result, RpcError):
                raise result
        return results

    def try_batch(self, calls: Sequence[Call]) -> list[Any]:
        """Like `batch`, but a call that fails gives its `RpcError` in place of a result."""
        if not calls:
            return []
        replies = self._post(
            [
                {"id": number, "method": method, "params": params}
                for number, (method, *params) in enumerate(calls)
            ]
        )
        try:
            by_id = {reply["id"]: reply for reply in replies}
            return [self._result(by_id[number]) for number in range(len(calls))]
        except (KeyError, TypeError):
            raise NodeUnavailable(f"{self.address} does not answer like bitcoind.") from None

    def _result(self, reply: dict[str, Any]) -> Any:
        error = reply.get("error")
        if error is None:
            return reply["result"]
        if error["code"] == RPC_IN_WARMUP:
            raise NodeUnavailable(f"The node at {self.address} is still starting.")
        return RpcError(error["code"], error["message"])

    def _post(self, request: list[dict[str, Any]]) -> Any:
        try:
            # The node writes a new cookie each time that it starts.
            login = Path(self._cookie_file).read_text() if self._cookie_file else self._login
            headers = urllib3.make_headers(basic_auth=login.strip(), basic_auth_encoding="utf-8")
            response = self._pool.request(
                "POST",
                self.address,
                body=json.dumps(request),
                headers={**headers, "Content-Type": "application/json"},
            )
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise NodeUnavailable(f"No answer from the node at {self.address}: {error}") from None
        if response.status in (401, 403):
            raise NodeUnavailable(
                f"The node at {self.address} refused the login (HTTP {response.status}). Check the "
                "password or cookie file, and the node's rpcallowip and rpcwhitelist."
            )
        try:
            return json.loads(response.data, parse_float=Decimal)
        except ValueError:
            raise NodeUnavailable(
                f"The node at {self.address} answered HTTP {response.status} without JSON."
            ) from None
