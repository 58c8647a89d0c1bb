"""A saga's declaration, and the door to its runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from sagas import registry
from sagas.errors import InvalidPlan
from sagas.inputs import InputCodec
from sagas.plan import Plan
from sagas.steps import Recovery, Step
from sagas.values import RunId, checked_name, digest

if TYPE_CHECKING:
    from sagas.handle import Handle

T = TypeVar("T")


class Saga(Generic[T]):
    """Ordered steps under a name and a version. Creating one registers it."""

    def __init__(
        self,
        name: str,
        *,
        steps: Sequence[Step[T]],
        input: type[T] | None = None,
        version: int = 1,
        fused: bool = False,
        http: bool = False,
        queue: str | None = None,
        validate: Callable[[T], object] | None = None,
        output: Callable[[Mapping[str, Any]], Any] | None = None,
    ) -> None:
        self.name = checked_name(name, "saga", InvalidPlan)
        self.steps = tuple(steps)
        self.input_type: Any = input or dict
        self.version = version
        self.fused = fused
        self.http = http
        self.validate = validate
        self.codec: InputCodec[T] = InputCodec(name, self.input_type)

        branches = [branch for step in steps for branch in step.branches]
        self._check([step.name for step in (*steps, *branches)])
        pivots = tuple(step.name for step in steps if step.pivot)
        self.plan = Plan(self.steps, pivots, queue or "", fused, output)
        self.plans = {step.name: self.plan for step in steps} | {
            branch.name: Plan((branch,), pivots, queue or "", fused, None) for branch in branches
        }
        # Steps that were added, removed or moved under the same version are another version.
        outline = [[step.name, *(branch.name for branch in step.branches)] for step in steps]
        self.shape = digest([name, version, outline])[:16]
        registry.register(self)

    def _check(self, names: list[str]) -> None:
        if not names:
            raise InvalidPlan(f"Saga {self.name!r} has no steps; give it at least one.")
        if type(self.version) is not int or not 1 <= self.version < 2**31:
            raise InvalidPlan(f"Saga {self.name!r} has version={self.version!r}; count from 1.")
        [(commonest, count)] = Counter(names).most_common(1)
        if count > 1:
            raise InvalidPlan(f"Saga {self.name!r} has two steps named {commonest!r}; rename one.")

    def __repr__(self) -> str:
        return f"<Saga {self.name} version {self.version}>"

    def recovery_of(self, step: Step[T]) -> Recovery:
        """What the step declares, or "forward" if it comes after a pivot."""
        for earlier in self.steps:
            if earlier is step or step in earlier.branches:
                break
            if earlier.pivot:
                return "forward"
        return step.recovery

    def start(self, id: RunId, input: T | Mapping[str, Any] | None = None) -> "Handle":
        """Start a run in the caller's transaction, or return the one with this id and input."""
        from sagas.handle import Handle  # models load only after Django's setup

        return Handle.start(self, id, {} if input is None else input)

    def get(self, id: RunId) -> "Handle":
        """The run with this id, whichever version it started with."""
        from sagas.handle import Handle

        return Handle.get(self.name, id)
