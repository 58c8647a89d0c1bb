"""API tokens and push subscribers. A secret is on one page, once, and in no message or cookie."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.widgets import AdminTextInputWidget
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from txcoord.admin.base import ModelAdmin
from txcoord.errors import CoordinatorError, InvalidInput
from txcoord.http import tokens
from txcoord.models import ApiToken, Subscriber
from txcoord.models.access import DEFAULT_RATE
from txcoord.push import subscribers
from txcoord.push.feeds import installed_feeds


def _ticks(names: Callable[[], Any], **options: Any) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(
        choices=lambda: [(name, name) for name in names()],
        widget=forms.CheckboxSelectMultiple,
        **options,
    )


class TokenForm(forms.Form):
    name = forms.CharField()
    scopes = _ticks(tokens.known_scopes)
    consumer = forms.CharField(
        required=False, help_text="Whose notifications it reads. Empty: the same as its name."
    )
    rate = forms.IntegerField(initial=DEFAULT_RATE, help_text="Requests a minute.")


class SubscriberForm(forms.Form):
    name = forms.CharField()
    url = forms.CharField(
        label="URL", widget=AdminTextInputWidget, required=False, help_text="For a webhook."
    )
    task = forms.CharField(required=False, help_text="For a Celery task: its name.")
    queue = forms.CharField(required=False, help_text="Empty: the task's own route.")
    feeds = _ticks(installed_feeds, initial=lambda: list(installed_feeds()))
    timeout = forms.IntegerField(
        required=False,
        help_text=f"Seconds. Empty: {subscribers.WEBHOOK_TIMEOUT} for a webhook, "
        f"{subscribers.TASK_TIMEOUT} for a task.",
    )


class MoveForm(forms.ModelForm):  # type: ignore[type-arg]
    new_url = forms.CharField(
        label="New URL", widget=AdminTextInputWidget, help_text="It keeps its secret and its place."
    )

    def clean_new_url(self) -> str:
        try:
            return subscribers.checked_url(self.cleaned_data["new_url"])
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None


class SecretAdmin(ModelAdmin):
    """Adds a record through `create`, and shows the secret that comes back."""

    creation_form: type[forms.Form]

    def create(self, actor: str, **values: Any) -> tuple[object, str]:
        raise NotImplementedError

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        return False  # a filter in the address would spell a hidden field out

    def add_view(self, request: HttpRequest, *_: Any, **__: Any) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = self.creation_form(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                record, secret = self.create(request.user.get_username(), **form.cleaned_data)
            except CoordinatorError as error:
                form.add_error(None, str(error))
            else:
                return self.page(request, f"Added {record}", secret=secret)
        return self.page(request, f"Add {self.opts.verbose_name}", form=form)

    def page(self, request: HttpRequest, title: str, **context: Any) -> HttpResponse:
        context |= {**self.admin_site.each_context(request), "opts": self.opts, "title": title}
        return TemplateResponse(request, "admin/txcoord/secret.html", context)

    def apply(self, request: HttpRequest, rows: QuerySet[Any], change: Any, done: str) -> None:
        for row in rows:
            try:
                change(row.name, actor=request.user.get_username())
                self.message_user(request, f"{done} {row}.", messages.SUCCESS)
            except CoordinatorError as error:
                self.message_user(request, str(error), messages.ERROR)


@admin.register(ApiToken)
class ApiTokenAdmin(SecretAdmin):
    creation_form = TokenForm
    list_display = ("name", "consumer", "may_use", "rate", "minute_began_at", "revoked_at")
    fields = (*list_display, "created_at")
    ordering = ("-revoked_at", "name")
    actions = ("revoke",)

    def create(self, actor: str, **values: Any) -> tuple[object, str]:
        return tokens.create(actor=actor, **values)

    def may_use(self, token: ApiToken) -> str:
        return ", ".join(token.scopes)

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_revoke_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("txcoord.revoke_apitoken")

    @admin.action(description="Revoke", permissions=["revoke"])
    def revoke(self, request: HttpRequest, rows: QuerySet[ApiToken]) -> None:
        # A revoked token's name may be in use again.
        self.apply(request, rows.filter(revoked_at=None), tokens.revoke, "Revoked")


@admin.register(Subscriber)
class SubscriberAdmin(SecretAdmin):
    creation_form = SubscriberForm
    form = MoveForm
    list_display = ("name", "destination", "enabled", "delivered_at", "failures", "last_error")
    readonly_fields = (*list_display, "feeds", "queue", "timeout", "due_at", "created_at")
    ordering = ("name",)
    actions = ("pause", "resume", "rotate")

    def create(self, actor: str, **values: Any) -> tuple[object, str]:
        given = {name: value for name, value in values.items() if value not in (None, "")}
        if "task" in given and "url" not in given:
            return subscribers.add_task(actor=actor, **given), ""
        if "url" in given and not given.keys() & {"task", "queue"}:
            return subscribers.add_webhook(actor=actor, **given)
        raise InvalidInput("Give a URL, or a task with its queue, but not both.")

    def has_change_permission(self, request: HttpRequest, obj: Subscriber | None = None) -> bool:
        return not (obj and obj.task) and super().has_change_permission(request, obj)

    def get_fields(self, request: HttpRequest, obj: Subscriber | None = None) -> Any:
        movable = self.has_change_permission(request, obj)
        return (*self.readonly_fields, *(["new_url"] if movable else []))

    def save_model(self, request: HttpRequest, obj: Subscriber, form: Any, change: bool) -> None:
        subscribers.move(obj.name, form.cleaned_data["new_url"], actor=request.user.get_username())

    def delete_model(self, request: HttpRequest, obj: Subscriber) -> None:
        subscribers.remove(obj.name, actor=request.user.get_username())

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Subscriber]) -> None:
        for subscriber in queryset:
            self.delete_model(request, subscriber)

    @admin.action(description="Pause", permissions=["change"])
    def pause(self, request: HttpRequest, rows: QuerySet[Subscriber]) -> None:
        self.apply(request, rows, subscribers.pause, "Paused")

    @admin.action(description="Resume now", permissions=["change"])
    def resume(self, request: HttpRequest, rows: QuerySet[Subscriber]) -> None:
        self.apply(request, rows, subscribers.resume, "Resumed")

    @admin.action(description="Rotate the signing secret", permissions=["change"])
    def rotate(self, request: HttpRequest, rows: QuerySet[Subscriber]) -> HttpResponse | None:
        if len(rows) != 1 or rows[0].task:
            self.message_user(request, "Select exactly one webhook.", messages.ERROR)
            return None
        subscriber, secret = subscribers.rotate(rows[0].name, actor=request.user.get_username())
        return self.page(request, f"New secret for {subscriber}", secret=secret)
