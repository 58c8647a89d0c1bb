"""The sagas that this process knows, by name and version."""

from typing import TYPE_CHECKING, Any

from sagas.errors import InvalidPlan, UnknownSaga

if TYPE_CHECKING:
    from sagas.saga import Saga

_sagas: "dict[tuple[str, int], Saga[Any]]" = {}


def register(saga: "Saga[Any]") -> None:
    if _sagas.setdefault((saga.name, saga.version), saga) is not saga:
        raise InvalidPlan(
            f"Saga {saga.name!r} version {saga.version} is declared twice. "
            "Give one of them another name or version."
        )


def unregister(saga: "Saga[Any]") -> None:
    """Forget a saga that a test declared."""
    del _sagas[saga.name, saga.version]


def declared() -> "list[Saga[Any]]":
    return [_sagas[key] for key in sorted(_sagas)]


def find(name: str, version: int, shape: str | None = None) -> "Saga[Any] | None":
    """That version; given a run's `shape`, only if its steps are still the same."""
    saga = _sagas.get((name, version))
    return saga if saga and shape in (None, saga.shape) else None


def latest(name: str) -> "Saga[Any]":
    versions = [version for known, version in _sagas if known == name]
    if not versions:
        raise UnknownSaga(
            f"No saga is named {name!r:.80}. Declare it in the sagas.py of an installed app."
        )
    return _sagas[name, max(versions)]
