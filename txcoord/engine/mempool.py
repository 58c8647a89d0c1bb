"""Tell which transactions are in the node's mempool, and list all of it only where that pays."""

from collections.abc import Iterable
from concurrent.futures import Future

from txcoord.node import Node, NodeStatus
from txcoord.node.background import in_background

LISTED_PER_QUESTION = 16
"""The node lists about this many txids in the time that it takes to answer for one."""


class Mempool:
    """An answer stands once it is given, until the pass's own sends change it."""

    def __init__(self, node: Node, status: NodeStatus) -> None:
        self._node, self._tip, self._size = node, status.tip, status.mempool_size
        self._present: set[str] = set()
        self._absent: set[str] = set()
        self._is_listed = False
        self._listing: Future[set[str]] | None = None

    def __contains__(self, txid: str) -> bool:
        """For many, call `among` first, which asks the node for all of them at once."""
        return txid in self._present or bool(self.among([txid]))

    def among(self, txids: Iterable[str]) -> set[str]:
        """Return those that are in the mempool."""
        wanted = set(txids)
        if not self._is_listed and (unknown := wanted - self._present - self._absent):
            if self._listing or self._is_cheaper_to_list(len(unknown)):
                return wanted & self.everything()
            found = self._node.in_mempool(unknown, self._tip)
            self.note(entered=found, left=unknown - found)
        return wanted & self._present

    def everything(self) -> set[str]:
        if not self._is_listed:
            listed = self._listing.result() if self._listing else self._node.mempool(self._tip)
            listed -= self._absent
            listed |= self._present
            self._present, self._is_listed, self._listing = listed, True, None
        return self._present

    def expect(self, questions: int) -> None:
        """Have the node list it meanwhile, if so many questions will call for that."""
        if self._is_cheaper_to_list(questions):
            self._listing = in_background(self._node.mempool, self._tip)

    def note(self, *, entered: Iterable[str], left: Iterable[str]) -> None:
        entered, left = set(entered), set(left)
        self._present -= left
        self._present |= entered
        self._absent |= left
        self._absent -= entered

    def forget_absences(self) -> None:
        """A caller may have sent a parent itself, just before it has dispatched the child."""
        self._absent, self._is_listed, self._listing = set(), False, None

    def _is_cheaper_to_list(self, questions: int) -> bool:
        return questions * LISTED_PER_QUESTION >= self._size
