"""The way of every action: permission, form, confirmation, then the deed with its audit entry."""

import base64
import json
from collections.abc import Callable
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables
from django.views.decorators.http import require_http_methods

from txcoord.admin.actions.base import ACTIONS, Action, Declined, Values, audit
from txcoord.coordinator import Coordinator
from txcoord.errors import CoordinatorError

CONFIRM_SECONDS = 900
EXPIRED = "That confirmation is too old or is not yours, so nothing was done. Start again."


def action_view(site: admin.AdminSite) -> Callable[..., HttpResponse]:
    @require_http_methods(["GET", "POST"])
    @sensitive_post_parameters()
    @sensitive_variables()
    def view(request: HttpRequest, name: str, pk: int | None = None) -> HttpResponse:
        kind = ACTIONS.get(name)
        if kind is None or (kind.model is None) != (pk is None):
            raise Http404(f"There is no action {name!r} here.")
        if not kind.permits(request):
            raise PermissionDenied
        record = get_object_or_404(kind.model, pk=pk) if kind.model else None
        return _Dialogue(site, request, kind(Coordinator.from_settings(), record)).respond()

    return view


class _Dialogue:
    def __init__(self, site: admin.AdminSite, request: HttpRequest, action: Action) -> None:
        self.site = site
        self.request = request
        self.action = action

    def respond(self) -> HttpResponse:
        try:
            if "confirmed" in self.request.POST:
                return self._perform(self._unseal(self.request.POST["confirmed"]))
            if self.action.form is None:
                return self._confirmation({})
            return self._ask(self.action.form)
        except (CoordinatorError, InvalidToken) as error:
            messages.error(self.request, EXPIRED if isinstance(error, InvalidToken) else str(error))
            return redirect(self._next_url({}))

    def _ask(self, form_class: type[forms.Form]) -> HttpResponse:
        if self.request.method == "GET":
            form = form_class(initial=self.action.initial())
            return self._page(form=form, facts=self.action.background())
        form = form_class(self.request.POST, self.request.FILES, initial=self.action.initial())
        if form.is_valid():
            try:
                if not self.action.warning:
                    return self._perform(form.cleaned_data)
                self._rehearse(form.cleaned_data)
                return self._confirmation(form.cleaned_data)
            except CoordinatorError as error:
                form.add_error(None, str(error))
        return self._page(form=form, facts=self.action.background())

    def _rehearse(self, values: Values) -> None:
        """Let the coordinator refuse now, while the operator still has the form."""
        with transaction.atomic():
            self.action.perform(values)
            transaction.set_rollback(True)

    def _confirmation(self, values: Values) -> HttpResponse:
        sealed = self._cipher().encrypt(json.dumps(values).encode()).decode()
        return self._page(sealed=sealed, facts=self.action.facts(values))

    def _unseal(self, sealed: str) -> Values:
        values: Values = json.loads(self._cipher().decrypt(sealed.encode(), ttl=CONFIRM_SECONDS))
        return values

    def _cipher(self) -> Fernet:
        """What is done is what was shown, to this user for this action; and no witness is shown."""
        scope = f"{self.request.user.pk} {self.request.path}"
        key = salted_hmac("txcoord.admin.confirmation", scope, algorithm="sha256").digest()
        return Fernet(base64.urlsafe_b64encode(key))

    def _perform(self, values: Values) -> HttpResponse:
        action = self.action
        with transaction.atomic():
            try:
                level, outcome = messages.SUCCESS, action.perform(values)
            except Declined as declined:
                level, outcome = messages.ERROR, str(declined)
            audit(
                self.request, action.name, outcome, action.subject(values), action.audited(values)
            )
        messages.add_message(self.request, level, outcome)
        return redirect(self._next_url(values))

    def _next_url(self, values: Values) -> str:
        asked = self.request.GET.get("next", "")
        is_local = asked.startswith("/") and url_has_allowed_host_and_scheme(asked, None)
        return asked if is_local else self.action.next_url(values)

    def _page(self, **context: Any) -> HttpResponse:
        self.request.current_app = self.site.name
        context |= self.site.each_context(self.request)
        context.update(title=self.action.title, action=self.action, back=self._next_url({}))
        return TemplateResponse(self.request, "txcoord/action.html", context)
