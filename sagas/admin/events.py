from typing import Any

from django.contrib import admin
from django.db import Error
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path

from sagas import SagaError, conf
from sagas.admin.base import ReadOnlyAdmin
from sagas.models import Delivery, Event
from sagas.outbox.events import history

OLDEST = 50


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    """One page over all outboxes: a key's events, and the deliveries still owed."""

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.changelist_view)
        return [path("", view, name="sagas_event_changelist")]

    def changelist_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        key = request.GET.get("q", "").strip()
        page = self.page(request, "events", title="Events", key=key, oldest=OLDEST)
        found: dict[str, list[Any]] = {"events": [], "owed": [], "problems": []}
        for database in conf.get().outboxes:
            owed = Delivery.objects.using(database).select_related("event").order_by("id")
            try:
                found["events"] += history(key, [database]) if key else []
                found["owed"] += (owed.filter(key=key) if key else owed)[:OLDEST]
            except SagaError as error:
                found["problems"] = [error]
            except Error:
                found["problems"].append(f"The database {database} does not answer.")
        found["events"].sort(key=lambda event: event.created_at)
        page.context_data = {**(page.context_data or {}), **found}
        return page
