"""JSON-RPC transport to bitcoind."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import urllib3

from txcoord.errors import NodeUnavailable, RpcError

Call = tuple[Any, ...]  # The method's name, then its parameters.

RPC_IN_WARMUP = -28
RPC_INVALID_REQUEST = -32600
CONNECT_SECONDS = 5
SESSION_CONNECTIONS = 3
"""A session opens more than one only for calls that overlap."""
BATCH_BYTES = 4 << 20
"""bitcoind refuses a request over 32 MiB, and one near that size would outlast the timeout."""


class _TooLarge(Exception):
    """The node has run none of the request's calls."""


class Rpc:
    """Calls one node. Amounts arrive as `Decimal`, and no error carries the password.

    Outside a `session` it closes each connection at once, since a node serves only a few.
    """

    def __init__(self, url: str, cookie_file: str | None = None, timeout: int = 30) -> None:
        parts = urlsplit(url)
        self.address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.host = urlsplit(self.address).netloc
        self._login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        self._cookie_file = cookie_file
        self._timeout = urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), read=timeout)
        self._pool: urllib3.HTTPConnectionPool | None = None

    def __repr__(self) -> str:
        return f"Rpc({self.address!r})"

    @contextmanager
    def session(self) -> Iterator[Self]:
        """Return a copy that keeps its connection open."""
        session = copy.copy(self)
        with self._connect() as session._pool:
            try:
                yield session
            finally:
                session._pool = None

    def call(self, method: str, *params: Any) -> Any:
        return self.batch([(method, *params)])[0]

    def batch(self, calls: Sequence[Call]) -> list[Any]:
        """Make the calls in order, in as few requests as will hold them. Raise the first error."""
        results = self.try_batch(calls)
        for result in results:
            if isinstance(result, RpcError):
                raise result
        return results

    def try_batch(self, calls: Sequence[Call]) -> list[Any]:
        """Like `batch`, but a call that fails gives its `RpcError` in place of a result."""
        if not calls:
            return []
        request = [
            {"id": number, "method": method, "params": params}
            for number, (method, *params) in enumerate(calls)
        ]
        try:
            replies = self._post(request)
        except _TooLarge:
            if half := len(calls) // 2:
                return self.try_batch(calls[:half]) + self.try_batch(calls[half:])
            return [RpcError(RPC_INVALID_REQUEST, "The request is too large (HTTP 413).")]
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

    def _connect(self) -> urllib3.HTTPConnectionPool:
        return urllib3.connection_from_url(
            self.address, retries=False, timeout=self._timeout, maxsize=SESSION_CONNECTIONS
        )

    def _post(self, request: list[dict[str, Any]]) -> Any:
        body = json.dumps(request)
        if len(body) > BATCH_BYTES and len(request) > 1:
            raise _TooLarge
        try:
            # The node writes a new cookie each time that it starts.
            login = Path(self._cookie_file).read_text() if self._cookie_file else self._login
            headers = urllib3.make_headers(basic_auth=login.strip(), basic_auth_encoding="utf-8")
            headers["Content-Type"] = "application/json"
            headers["Connection"] = "keep-alive" if self._pool else "close"
            path = urllib3.util.parse_url(self.address).request_uri
            with nullcontext(self._pool) if self._pool else self._connect() as pool:
                response = pool.request("POST", path, body=body, headers=headers)
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise NodeUnavailable(f"No answer from the node at {self.address}: {error}") from None
        if response.status == 413:  # A proxy may have a lower limit than the node.
            raise _TooLarge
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
