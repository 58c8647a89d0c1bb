from typing import Annotated, Any

from ninja import Path, Query

from txcoord.coordinator import Coordinator
from txcoord.http.paging import Page, Paging
from txcoord.http.routing import Call, Routes
from txcoord.wire import Note

routes = Routes(tags=["notifications"])


@routes.route("GET", "/notifications", "notifications:read", Page[Note])
def list_notifications(request: Call, query: Query[Paging]) -> dict[str, Any]:
    """What the token's consumer has not acknowledged, oldest first. Begin each poll cursorless."""
    notes = Coordinator.from_settings().pending(
        request.token.consumer, limit=query.limit + 1, after=int(query.cursor or 0)
    )
    return query.page(notes, Note.model_validate)


@routes.route("POST", "/notifications/{id}/ack", "notifications:write", None, 204)
def acknowledge_notification(request: Call, id: Annotated[int, Path(ge=1, lt=2**63)]) -> None:
    """Acknowledge it for the token's consumer. Doing so twice is harmless."""
    Coordinator.from_settings().ack(id, consumer=request.token.consumer)
