"""An outside world that honours keys, and fails on cue."""

from sagas import Step
from sagas.models import Alarm, Run


class Services:
    def __init__(self):
        self.calls = []
        self.standing = set()
        self.before = {}  # by "step" or "undo step": exceptions or callables, one for each call
        self.after = {}

    def step(self, name, **options):
        undo = {} if {"irreversible", "nothing_to_undo"} & {*options} else {"compensate": self.undo}
        return Step(name, self.do, **undo, **options)

    def do(self, ctx):
        self._call(ctx, ctx.step, lambda: self.standing.add(ctx.key))
        return f"{ctx.step} result"

    def undo(self, ctx):
        self._call(ctx, f"undo {ctx.step}", lambda: self.standing.discard(ctx.step_key))

    def find(self, ctx):
        self.calls.append(f"find {ctx.step}")
        return "found" if ctx.key in self.standing else None

    def _call(self, ctx, name, effect):
        self.calls.append(name)
        self._cue(self.before, name, ctx)
        effect()
        self._cue(self.after, name, ctx)

    def _cue(self, cues, name, ctx):
        if cues.get(name):
            cue = cues[name].pop(0)
            if isinstance(cue, BaseException):
                raise cue
            cue(ctx)


def row(run):
    return Run.objects.get(pk=run.pk)


def history(run):
    return [str(attempt) for attempt in row(run).attempts.all()]


def open_alarms():
    return list(Alarm.objects.filter(cleared_at=None).values_list("kind", flat=True))
