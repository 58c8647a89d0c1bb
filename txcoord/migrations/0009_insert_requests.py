from django.db import migrations

# A function keeps its plans, also behind PgBouncer, so a dispatch need not make them anew.
# It names no column but the ids, so it needs no change when a table gains one.
FUNCTION = """
CREATE FUNCTION txcoord_insert_requests(requests jsonb) RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    request jsonb;
    intent txcoord_intent;
    progress txcoord_transaction;
    signed txcoord_version;
    versions txcoord_version[];
BEGIN
    <<each_request>>
    FOR request IN SELECT jsonb_array_elements(requests) LOOP
        versions := ARRAY(
            SELECT jsonb_populate_recordset(NULL::txcoord_version, request -> 'versions')
        );
        FOREACH signed IN ARRAY versions LOOP
            CONTINUE each_request WHEN EXISTS (SELECT FROM txcoord_version WHERE txid = signed.txid);
        END LOOP;

        intent := jsonb_populate_record(NULL::txcoord_intent, request);
        intent.id := coalesce(intent.id, nextval(pg_get_serial_sequence('txcoord_intent', 'id')));
        INSERT INTO txcoord_intent SELECT intent.* ON CONFLICT DO NOTHING;
        CONTINUE WHEN NOT FOUND;

        progress := jsonb_populate_record(NULL::txcoord_transaction, request);
        progress.id := intent.id;
        INSERT INTO txcoord_transaction SELECT progress.*;
        FOREACH signed IN ARRAY versions LOOP
            signed.id := nextval(pg_get_serial_sequence('txcoord_version', 'id'));
            signed.intent_id := intent.id;
            INSERT INTO txcoord_version SELECT signed.*;
        END LOOP;
        RETURN NEXT intent.id;
    END LOOP;
END
$$
"""


class Migration(migrations.Migration):

    dependencies = [
        ('txcoord', '0008_move_from_old_keys'),
    ]

    operations = [
        migrations.RunSQL(
            [FUNCTION], 'DROP FUNCTION txcoord_insert_requests', hints={'model_name': 'intent'}
        ),
    ]
