"""Ask several nodes for their status at once, so that a silent one does not delay a pass."""

from collections.abc import Sequence
from concurrent.futures import Future, wait

from txcoord.errors import NodeError
from txcoord.node.background import in_background
from txcoord.node.protocol import Node
from txcoord.node.values import NodeStatus

GRACE_SECONDS = 1

# By node, the question that an earlier survey of this process gave up waiting for.
_overdue: dict[str, Future[NodeStatus | NodeError]] = {}


class Survey:
    """An answer is a status, an error, or None while it is awaited."""

    def __init__(self, nodes: Sequence[Node], in_use: int) -> None:
        """Wait for the node in use, and only a moment longer for the others."""
        self._others = {i: node for i, node in enumerate(nodes) if i != in_use}
        self._futures: dict[int, Future[NodeStatus | NodeError]] = {}
        self.answers: list[NodeStatus | NodeError | None] = [None] * len(nodes)
        asked = []
        for index, node in self._others.items():
            earlier = _overdue.pop(node.name, None)
            if earlier and not earlier.done():
                self._futures[index] = earlier
                continue
            if earlier and isinstance(error := earlier.result(), NodeError):
                self.answers[index] = error  # It stands until the node does answer.
            asked.append(in_background(_ask, node))
            self._futures[index] = asked[-1]
        self.answers[in_use] = _ask(nodes[in_use])
        wait(asked, GRACE_SECONDS)
        self._collect()

    def wait_for_all(self, seconds: float) -> None:
        wait(self._futures.values(), seconds)
        self._collect()

    def _collect(self) -> None:
        for index, future in self._futures.items():
            name = self._others[index].name
            if future.done():
                self.answers[index] = future.result()
                _overdue.pop(name, None)
            else:
                _overdue[name] = future


def _ask(node: Node) -> NodeStatus | NodeError:
    try:
        return node.status()
    except NodeError as error:
        return error
