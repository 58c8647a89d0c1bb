from enum import StrEnum

from django.db.models import Q


def choices(values: type[StrEnum]) -> list[tuple[str, str]]:
    return [(value.value, value.replace("_", " ").capitalize()) for value in values]


def one_of(field: str, *values: StrEnum) -> Q:
    return Q(**{f"{field}__in": [value.value for value in values]})
