from typing import Any

from txcoord.http.routing import Call
from txcoord.models import AuditEntry


def audit(request: Call, action: str, subject: str, outcome: str, **details: Any) -> None:
    """Record a write that changes what is spent or sent, in the write's own transaction."""
    AuditEntry.objects.create(
        actor=f"token:{request.token.name}",
        action=action,
        subject=subject,
        details=details,
        outcome=outcome,
    )
