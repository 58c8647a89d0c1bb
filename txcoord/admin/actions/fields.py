import re
import reprlib
from typing import Any

from django import forms

from txcoord.errors import InvalidInput
from txcoord.wire import read_json

# Plain digits, or groups of three as the pages show them.
WHOLE_NUMBER = re.compile(r"[0-9]{1,18}|[0-9]{1,3}([,_\s][0-9]{3}){1,5}")


class WholeNumber(forms.Field):
    """Django's own field reads "1.000" as 1, which is a thousand to half the world."""

    widget = forms.TextInput(attrs={"inputmode": "numeric", "autocomplete": "off"})

    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, help_text=help_text, required=False)

    def to_python(self, value: Any) -> int | None:
        text = "" if value is None else str(value).strip()
        if not text:
            return None
        if not WHOLE_NUMBER.fullmatch(text):
            raise forms.ValidationError(
                f"{reprlib.repr(text)} is not a whole number: write it like 20000 or 20,000."
            )
        return int(re.sub("[^0-9]", "", text))


class JsonText(forms.Field):
    """Django's own field breaks on deep nesting and on half a surrogate pair."""

    widget = forms.Textarea(attrs={"rows": 2, "spellcheck": "false"})

    def __init__(self, label: str, help_text: str) -> None:
        super().__init__(label=label, help_text=help_text, required=False)

    def to_python(self, value: Any) -> Any:
        text = (value or "").strip()
        try:
            return read_json(text, "This") if text else None
        except InvalidInput as error:
            raise forms.ValidationError(str(error)) from None
