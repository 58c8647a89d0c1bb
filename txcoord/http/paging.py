"""Cursor paging: a page costs the same however deep it is, and new rows shift nothing."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from django.db.models import Model, QuerySet
from pydantic import BaseModel, ConfigDict, Field

Item = TypeVar("Item")
Row = TypeVar("Row", bound=Model)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = Field(description="Pass it as `cursor`. Null on the last page.")


class Paging(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    cursor: str | None = Field(default=None, pattern="^[0-9]{0,18}$")
    limit: int = Field(default=100, ge=1, le=1000)

    def newest_first(self, rows: QuerySet[Row], show: Callable[[Row], Any]) -> dict[str, Any]:
        if self.cursor:
            rows = rows.filter(pk__lt=int(self.cursor))
        return self.page(list(rows.order_by("-pk")[: self.limit + 1]), show)

    def page(self, rows: Sequence[Row], show: Callable[[Row], Any]) -> dict[str, Any]:
        """`rows` has one more than the limit where another page follows."""
        shown = rows[: self.limit]
        cursor = str(shown[-1].pk) if len(rows) > self.limit else None
        return {"items": [show(row) for row in shown], "next_cursor": cursor}
