"""The three statements that every run pays for, as functions in PostgreSQL.

Planning one of them costs more than running it. A function keeps its plan, and unlike a prepared
statement it does so behind any pooler. `sagas.engine.store` calls them.
"""

from typing import Any

from django.db import models


class Routine(models.BaseConstraint):
    """A function, listed among a model's constraints so that migrations follow its changes."""

    def __init__(self, *, name: str, definition: str) -> None:
        super().__init__(name=name)
        self.definition = definition

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"CREATE OR REPLACE FUNCTION {self.name}{self.definition}"

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        return f"DROP FUNCTION {self.name}"

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql.append(self.create_sql(model, schema_editor))

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """It constrains no row."""

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | {"definition": self.definition}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Routine) and self.deconstruct() == other.deconstruct()


# Gives the new run's key, or null if its id is taken.
START = Routine(
    name="sagas_start",
    definition="""(p jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE created bigint;
BEGIN
    INSERT INTO sagas_run (saga, run_id, version, shape, input, step, queue, label)
    VALUES (p->>'saga', p->>'run_id', (p->'version')::int, p->>'shape', p->'input', p->>'step',
        p->>'queue', p->>'label')
    ON CONFLICT (saga, run_id, branch) DO NOTHING RETURNING id INTO created;
    RETURN created;
END $$""",
)

# A plan that was made while the table was small, or had no queued runs, must not scan it now.
# Hence no sequential scans, and IS NOT DISTINCT FROM, which leaves only the primary key to use.
CLAIM = Routine(
    name="sagas_claim",
    definition="""(p jsonb) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE claimed text; moment timestamptz := statement_timestamp();
BEGIN
    UPDATE sagas_run SET state = 'running', epoch = epoch + 1, updated_at = moment,
        due_at = moment + make_interval(secs => (p->'lease')::float),
        claimed_at = CASE WHEN lost THEN claimed_at ELSE moment END
    WHERE id = (p->'pk')::bigint AND (state, shape, step, compensating)
        IS NOT DISTINCT FROM ('queued', p->>'shape', p->>'step', (p->'compensating')::bool)
    RETURNING json_build_array(
        json_build_array(run_id, parent_id, epoch, pokes,
            CASE WHEN cancel_requested THEN cancel_reason END, alarmed, claimed_at,
            date_part('epoch', moment - since), input::text, memo::text),
        json_build_array(step, compensating, queue, label, facts, results, result, reason, code,
            detail, failures, begun, doubt, lost, word, verdict)
    ) INTO claimed;
    RETURN claimed;
END $$""",
)

# Gives the time, or null if the lease has gone or the run was poked meanwhile.
RECORD = Routine(
    name="sagas_record",
    definition="""(p jsonb) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE run bigint := p->'pk'; entry jsonb := p->'entry';
    moment timestamptz := statement_timestamp();
BEGIN
    UPDATE sagas_run SET state = p->>'state', step = p->>'step', queue = p->>'queue',
        compensating = (p->'compensating')::bool, label = p->>'label', reason = p->>'reason',
        code = p->>'code', detail = p->>'detail', failures = (p->'failures')::int,
        begun = (p->'begun')::bool, doubt = (p->'doubt')::bool, lost = false, word = p->>'word',
        verdict = (p->>'verdict')::bool, result = p->'result',
        facts = coalesce(p->'facts', facts), results = coalesce(p->'results', results),
        epoch = epoch + 1, updated_at = moment, claimed_at = moment,
        due_at = moment + make_interval(secs => (p->>'due')::float),
        since = CASE WHEN (p->'moved')::bool THEN moment ELSE since END,
        finished_at = CASE WHEN (p->'final')::bool THEN moment END
    WHERE id = run AND epoch = (p->'epoch')::bigint AND pokes = (p->'pokes')::bigint;
    IF NOT FOUND THEN RETURN NULL; END IF;
    IF entry->>2 = 'waiting' THEN
        UPDATE sagas_attempt SET repeats = repeats + 1, finished_at = moment
        WHERE id = (SELECT max(id + 0) FROM sagas_attempt WHERE run_id = run)
            AND jsonb_build_array(step, compensating, outcome, detail) = entry - 4;
        IF FOUND THEN RETURN moment; END IF;
    END IF;
    INSERT INTO sagas_attempt (run_id, step, compensating, outcome, detail, started_at)
    VALUES (run, entry->>0, (entry->1)::bool, entry->>2, entry->>3, (entry->>4)::timestamptz);
    RETURN moment;
END $$""",
)
