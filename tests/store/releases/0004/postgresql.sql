SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA dbos;
CREATE FUNCTION dbos.enqueue_workflow(workflow_name text, queue_name text, positional_args json[] DEFAULT ARRAY[]::json[], named_args json DEFAULT '{}'::json, class_name text DEFAULT NULL::text, config_name text DEFAULT NULL::text, workflow_id text DEFAULT NULL::text, app_version text DEFAULT NULL::text, timeout_ms bigint DEFAULT NULL::bigint, deadline_epoch_ms bigint DEFAULT NULL::bigint, deduplication_id text DEFAULT NULL::text, priority integer DEFAULT NULL::integer, queue_partition_key text DEFAULT NULL::text, authenticated_user text DEFAULT NULL::text, authenticated_roles text DEFAULT NULL::text, delay_until_epoch_ms bigint DEFAULT NULL::bigint, application_name text DEFAULT NULL::text, object_name text DEFAULT NULL::text, object_id text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    v_workflow_id TEXT;
    v_serialized_inputs TEXT;
    v_owner_xid TEXT;
    v_recovery_attempts INT4 := 0;
    v_priority INT4;
    v_status TEXT;
BEGIN
    -- Validate required parameters
    IF workflow_name IS NULL OR workflow_name = '' THEN
        RAISE EXCEPTION 'Workflow name cannot be null or empty';
    END IF;
    IF queue_name IS NULL OR queue_name = '' THEN
        RAISE EXCEPTION 'Queue name cannot be null or empty';
    END IF;
    IF named_args IS NOT NULL AND jsonb_typeof(named_args::jsonb) != 'object' THEN
        RAISE EXCEPTION 'Named args must be a JSON object';
    END IF;
    IF workflow_id IS NOT NULL AND workflow_id = '' THEN
        RAISE EXCEPTION 'Workflow ID cannot be an empty string if provided.';
    END IF;
    IF delay_until_epoch_ms IS NOT NULL AND delay_until_epoch_ms < 0 THEN
        RAISE EXCEPTION 'delay_until_epoch_ms must be >= 0';
    END IF;
    IF (object_name IS NULL) != (object_id IS NULL) THEN
        RAISE EXCEPTION 'object_name and object_id must be given together';
    END IF;
    IF object_name = '' OR object_id = '' THEN
        RAISE EXCEPTION 'object_name and object_id cannot be empty strings';
    END IF;
    IF object_name IS NOT NULL AND (class_name IS NOT NULL OR config_name IS NOT NULL) THEN
        RAISE EXCEPTION 'object_name and object_id cannot be combined with class_name or config_name';
    END IF;
    v_workflow_id := COALESCE(workflow_id, gen_random_uuid()::TEXT);
    v_owner_xid := gen_random_uuid()::TEXT;
    v_priority := COALESCE(priority, 0);
    v_serialized_inputs := json_build_object(
        'positionalArgs', positional_args,
        'namedArgs', named_args
    )::TEXT;
    v_status := CASE WHEN delay_until_epoch_ms IS NULL THEN 'ENQUEUED' ELSE 'DELAYED' END;
    INSERT INTO "dbos".workflow_status (
        workflow_uuid, status,
        name, class_name, config_name,
        queue_name, deduplication_id, priority, queue_partition_key,
        application_version,
        recovery_attempts,
        workflow_timeout_ms, workflow_deadline_epoch_ms,
        parent_workflow_id, owner_xid, serialization,
        authenticated_user, authenticated_roles,
        delay_until_epoch_ms, application_name,
        object_name, object_id
    ) VALUES (
        v_workflow_id, v_status,
        workflow_name, class_name, config_name,
        queue_name, deduplication_id, v_priority, queue_partition_key,
        app_version,
        v_recovery_attempts,
        timeout_ms, deadline_epoch_ms,
        NULL, v_owner_xid, 'portable_json',
        authenticated_user, authenticated_roles,
        delay_until_epoch_ms, application_name,
        object_name, object_id
    )
    ON CONFLICT (workflow_uuid)
    DO UPDATE SET
        updated_at = EXCLUDED.updated_at;
    INSERT INTO "dbos".workflow_input (
        workflow_uuid, inputs
    ) VALUES (
        v_workflow_id, v_serialized_inputs
    )
    ON CONFLICT (workflow_uuid) DO NOTHING;
    RETURN v_workflow_id;
EXCEPTION
    WHEN unique_violation THEN
        RAISE EXCEPTION 'DBOS queue duplicated'
            USING DETAIL = format('Workflow %s with queue %s and deduplication ID %s already exists', v_workflow_id, queue_name, deduplication_id),
                ERRCODE = 'unique_violation';
END;
$$;
CREATE FUNCTION dbos.notifications_function() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    payload text := NEW.destination_uuid || '::' || NEW.topic;
BEGIN
    PERFORM pg_notify('dbos_notifications_channel', payload);
    RETURN NEW;
END;
$$;
CREATE FUNCTION dbos.send_message(destination_id text, message json, topic text DEFAULT NULL::text, message_id text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
DECLARE
    v_topic TEXT := COALESCE(topic, '__null__topic__');
    v_message_id TEXT := COALESCE(message_id, gen_random_uuid()::TEXT);
BEGIN
    INSERT INTO "dbos".notifications (
        destination_uuid, topic, message, message_uuid, serialization
    ) VALUES (
        destination_id, v_topic, message, v_message_id, 'portable_json'
    )
    ON CONFLICT (message_uuid) DO NOTHING;
    UPDATE "dbos".workflow_status
    -- Status is tested in SET, not WHERE, so the planner cannot scan idx_workflow_status_suspended.
    SET delay_until_epoch_ms = CASE WHEN status = 'SUSPENDED' THEN 0 ELSE delay_until_epoch_ms END
    WHERE workflow_uuid = destination_id
        AND suspend_key = v_topic;
EXCEPTION
    WHEN foreign_key_violation THEN
        RAISE EXCEPTION 'DBOS non-existent workflow'
            USING DETAIL = format('Destination workflow %s does not exist', destination_id),
                ERRCODE = 'foreign_key_violation';
END;
$$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE dbos.application_versions (
    version_id text NOT NULL,
    version_name text NOT NULL,
    version_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    application_name text
);
CREATE TABLE dbos.dbos_migrations (
    version bigint NOT NULL
);
CREATE TABLE dbos.durable_object_state (
    application_name text NOT NULL,
    object_name text NOT NULL,
    object_id text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE dbos.event_dispatch_kv (
    service_name text NOT NULL,
    workflow_fn_name text NOT NULL,
    key text NOT NULL,
    value text,
    update_seq numeric(38,0),
    update_time numeric(38,15)
);
CREATE TABLE dbos.external_objects (
    object_key text NOT NULL,
    store_id text NOT NULL,
    workflow_uuid text NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE dbos.notifications (
    message_uuid text DEFAULT gen_random_uuid() NOT NULL,
    destination_uuid text NOT NULL,
    topic text,
    message text NOT NULL,
    created_at_epoch_ms bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    serialization text,
    consumed boolean DEFAULT false NOT NULL,
    consumed_by_function_id integer
);
CREATE TABLE dbos.operation_outputs (
    workflow_uuid text NOT NULL,
    function_id integer NOT NULL,
    function_name text DEFAULT ''::text NOT NULL,
    output text,
    error text,
    child_workflow_id text,
    started_at_epoch_ms bigint,
    completed_at_epoch_ms bigint,
    serialization text,
    application_name text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE dbos.queues (
    queue_id text DEFAULT (gen_random_uuid())::text NOT NULL,
    name text NOT NULL,
    concurrency integer,
    worker_concurrency integer,
    rate_limit_max integer,
    rate_limit_period_sec double precision,
    priority_enabled boolean DEFAULT false NOT NULL,
    partition_queue boolean DEFAULT false NOT NULL,
    polling_interval_sec double precision DEFAULT 1.0 NOT NULL,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL,
    application_name text,
    partition_concurrency integer,
    partition_worker_concurrency integer,
    partition_rate_limit_max integer,
    partition_rate_limit_period_sec double precision
);
CREATE TABLE dbos.streams (
    workflow_uuid text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    "offset" integer NOT NULL,
    function_id integer DEFAULT 0 NOT NULL,
    serialization text
);
CREATE TABLE dbos.workflow_events (
    workflow_uuid text NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text
);
CREATE TABLE dbos.workflow_events_history (
    workflow_uuid text NOT NULL,
    function_id integer NOT NULL,
    key text NOT NULL,
    value text NOT NULL,
    serialization text
);
CREATE TABLE dbos.workflow_input (
    workflow_uuid text NOT NULL,
    inputs text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE dbos.workflow_output (
    workflow_uuid text NOT NULL,
    output text,
    error text,
    retention_timestamp bigint DEFAULT ((EXTRACT(epoch FROM now()) * 1000.0))::bigint NOT NULL
);
CREATE TABLE dbos.workflow_schedules (
    schedule_id text NOT NULL,
    schedule_name text NOT NULL,
    workflow_name text NOT NULL,
    workflow_class_name text,
    schedule text NOT NULL,
    status text DEFAULT 'ACTIVE'::text NOT NULL,
    context text NOT NULL,
    last_fired_at text,
    automatic_backfill boolean DEFAULT false NOT NULL,
    cron_timezone text,
    queue_name text,
    application_name text,
    object_name text,
    object_id text,
    queue_partition_key text
);
CREATE TABLE dbos.workflow_status (
    workflow_uuid text NOT NULL,
    status text,
    name text,
    authenticated_user text,
    assumed_role text,
    authenticated_roles text,
    request text,
    output text,
    error text,
    executor_id text,
    created_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL,
    updated_at bigint DEFAULT ((EXTRACT(epoch FROM clock_timestamp()) * 1000.0))::bigint NOT NULL,
    application_version text,
    application_id text,
    class_name character varying(255) DEFAULT NULL::character varying,
    config_name character varying(255) DEFAULT NULL::character varying,
    recovery_attempts bigint DEFAULT 0,
    queue_name text,
    workflow_timeout_ms bigint,
    workflow_deadline_epoch_ms bigint,
    inputs text,
    started_at_epoch_ms bigint,
    deduplication_id text,
    priority integer DEFAULT 0 NOT NULL,
    queue_partition_key text,
    forked_from text,
    owner_xid text,
    parent_workflow_id text,
    serialization text,
    delay_until_epoch_ms bigint,
    was_forked_from boolean DEFAULT false NOT NULL,
    rate_limited boolean DEFAULT false NOT NULL,
    completed_at bigint,
    attributes jsonb,
    schedule_name text,
    debounce_deadline_epoch_ms bigint,
    is_debounced boolean DEFAULT false NOT NULL,
    application_name text,
    creator_xid text,
    suspend_key text,
    archive_pending boolean,
    result_waiter_ids text[],
    object_name text,
    object_id text
);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.artifacts (
    result bigint NOT NULL,
    name text NOT NULL,
    blob text NOT NULL
);
CREATE TABLE public.blobs (
    digest text NOT NULL,
    bytes bigint NOT NULL,
    used_at double precision NOT NULL,
    alias text,
    damaged boolean DEFAULT false NOT NULL
);
CREATE TABLE public.cluster_members (
    result bigint NOT NULL,
    cluster integer NOT NULL,
    "position" integer NOT NULL,
    node text NOT NULL
);
CREATE TABLE public.clusters (
    result bigint NOT NULL,
    ordinal integer NOT NULL,
    kind text NOT NULL,
    fields json NOT NULL
);
CREATE TABLE public.discarded_objects (
    name text NOT NULL,
    deleted_at double precision
);
CREATE TABLE public.graph_data (
    graph bigint NOT NULL,
    name text NOT NULL,
    blob text NOT NULL
);
CREATE TABLE public.graphs (
    seq bigint NOT NULL,
    project text NOT NULL,
    id text NOT NULL,
    name text NOT NULL,
    model text NOT NULL,
    bytes bigint NOT NULL,
    created_at double precision NOT NULL,
    used_at double precision NOT NULL
);
CREATE SEQUENCE public.graphs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.graphs_seq_seq OWNED BY public.graphs.seq;
CREATE TABLE public.job_labels (
    job bigint NOT NULL,
    label text NOT NULL,
    project text NOT NULL
);
CREATE TABLE public.jobs (
    seq bigint NOT NULL,
    id text NOT NULL,
    project text NOT NULL,
    name text NOT NULL,
    graph bigint NOT NULL,
    profile text,
    samples text,
    spec json NOT NULL,
    function text,
    source bigint,
    input_key text NOT NULL,
    idempotency_key text,
    labels json NOT NULL,
    priority integer NOT NULL,
    timeout_s double precision,
    memory_mb bigint,
    use_cache boolean NOT NULL,
    status text NOT NULL,
    stage text,
    worker text,
    attempts integer NOT NULL,
    cached boolean NOT NULL,
    result bigint,
    error_code text,
    error_message text,
    created_at double precision NOT NULL,
    started_at double precision,
    finished_at double precision,
    workflow text,
    postponed_until double precision,
    stalled_s double precision DEFAULT '0'::double precision NOT NULL,
    lineage_key text
);
CREATE SEQUENCE public.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.jobs_seq_seq OWNED BY public.jobs.seq;
CREATE TABLE public.results (
    seq bigint NOT NULL,
    project text NOT NULL,
    input_key text NOT NULL,
    engine_version text NOT NULL,
    artifacts json NOT NULL,
    verdict text,
    nodes_before bigint,
    nodes_after bigint,
    warnings bigint,
    reusable boolean DEFAULT true NOT NULL
);
CREATE SEQUENCE public.results_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.results_seq_seq OWNED BY public.results.seq;
CREATE TABLE public.stream_assignments (
    result bigint NOT NULL,
    ordinal integer NOT NULL,
    node text NOT NULL,
    stream bigint NOT NULL,
    fields json NOT NULL
);
CREATE TABLE public.stream_events (
    result bigint NOT NULL,
    ordinal integer NOT NULL,
    record_after text NOT NULL,
    wait_before text NOT NULL,
    fields json NOT NULL
);
CREATE TABLE public.tokens (
    id text NOT NULL,
    digest text NOT NULL,
    project text NOT NULL,
    name text NOT NULL,
    can_submit boolean NOT NULL,
    created_at double precision NOT NULL,
    revoked_at double precision
);
CREATE TABLE public.workers (
    id text NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    slots integer NOT NULL,
    draining boolean NOT NULL,
    engine_version text NOT NULL,
    started_at double precision NOT NULL,
    seen_at double precision NOT NULL
);
ALTER TABLE ONLY public.graphs ALTER COLUMN seq SET DEFAULT nextval('public.graphs_seq_seq'::regclass);
ALTER TABLE ONLY public.jobs ALTER COLUMN seq SET DEFAULT nextval('public.jobs_seq_seq'::regclass);
ALTER TABLE ONLY public.results ALTER COLUMN seq SET DEFAULT nextval('public.results_seq_seq'::regclass);
INSERT INTO dbos.application_versions VALUES ('31559165-f06c-443e-adb6-7cddd127888d', '1', 1798283643872, 1798283643872, 'graphmill');
INSERT INTO dbos.dbos_migrations VALUES (142);
INSERT INTO dbos.workflow_input VALUES ('1798283653338828234-8cb4545ddd584e26b6fdea0cab64b5e6', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA4Y2I0NTQ1ZGRkNTg0ZTI2YjZmZGVhMGNhYjY0YjVlNpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798283653344);
INSERT INTO dbos.workflow_input VALUES ('1798283653408805331-8e9d49f82ec84e12bcb3e39c5566af99', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA4ZTlkNDlmODJlYzg0ZTEyYmNiM2UzOWM1NTY2YWY5OZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798283653417);
INSERT INTO dbos.workflow_input VALUES ('1798283654114948092-ec7a0cb903c849d99ccf87707a5c2902', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCBlYzdhMGNiOTAzYzg0OWQ5OWNjZjg3NzA3YTVjMjkwMpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798283654122);
INSERT INTO dbos.workflow_status VALUES ('1798283653338828234-8cb4545ddd584e26b6fdea0cab64b5e6', 'ENQUEUED', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798283653343, 1798283653343, '1', NULL, NULL, NULL, 0, 'jobs', NULL, NULL, NULL, NULL, NULL, 96, 'vision', NULL, NULL, NULL, 'py_pickle', NULL, false, false, NULL, 'null', NULL, NULL, false, 'graphmill', 'b2600aac-3f35-4143-a883-4305eed73afa', NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status VALUES ('1798283653408805331-8e9d49f82ec84e12bcb3e39c5566af99', 'ENQUEUED', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798283653415, 1798283653415, '1', NULL, NULL, NULL, 0, 'jobs', NULL, NULL, NULL, NULL, NULL, 101, 'vision', NULL, NULL, NULL, 'py_pickle', NULL, false, false, NULL, 'null', NULL, NULL, false, 'graphmill', '7b20a0f5-3c92-4533-81f5-5d584a6073ab', NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status VALUES ('1798283654114948092-ec7a0cb903c849d99ccf87707a5c2902', 'ENQUEUED', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798283654119, 1798283654119, '1', NULL, NULL, NULL, 0, 'jobs', NULL, NULL, NULL, NULL, NULL, 101, 'vision', NULL, NULL, NULL, 'py_pickle', NULL, false, false, NULL, 'null', NULL, NULL, false, 'graphmill', '61138dd1-fec9-4894-b36f-dc445e8d5293', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.alembic_version VALUES ('0004');
INSERT INTO public.artifacts VALUES (1, 'model.onnx', 'e78f23817b5479cf26f4a484dd9af014df2df400b151f9d7b6fa36a871fb5ca9');
INSERT INTO public.artifacts VALUES (1, 'ort_streams.json', '949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471');
INSERT INTO public.artifacts VALUES (1, 'partitioned.onnx', 'e0239deb5d3a2cead1725e73bfdde25979b4922dd047b966d36039e7345bd8b5');
INSERT INTO public.artifacts VALUES (1, 'parts/000.onnx', '4e767edc21c8bc9bbbf7fdf965380a3a996e25de71f8ea360911522f5605399e');
INSERT INTO public.artifacts VALUES (1, 'parts/001.onnx', '7f0ba3eaeb928e5902cdcd80317f57dc7be7e6f3df19e73dce06f0c5132f1031');
INSERT INTO public.artifacts VALUES (1, 'trace.json', '45885654b05eab32fe90c4ef006804020cfe579cb49db779afe544dcfffc62e9');
INSERT INTO public.artifacts VALUES (1, 'report.json', '5367edc00ee2303f91a2fdeb2765bc560d4a239415e55b978b18050cc1c72882');
INSERT INTO public.artifacts VALUES (2, 'output', '0cc29be9dddcb122c36dc89981167d4c7c24b0e530d00f9a3d06d068ebd8f65e');
INSERT INTO public.blobs VALUES ('b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26', 186, 1798283649.543635, NULL, false);
INSERT INTO public.blobs VALUES ('e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c', 4, 1798283649.543687, NULL, false);
INSERT INTO public.blobs VALUES ('45885654b05eab32fe90c4ef006804020cfe579cb49db779afe544dcfffc62e9', 599, 1798283650.52852, NULL, false);
INSERT INTO public.blobs VALUES ('4e767edc21c8bc9bbbf7fdf965380a3a996e25de71f8ea360911522f5605399e', 98, 1798283650.528655, NULL, false);
INSERT INTO public.blobs VALUES ('5367edc00ee2303f91a2fdeb2765bc560d4a239415e55b978b18050cc1c72882', 4803, 1798283650.528689, NULL, false);
INSERT INTO public.blobs VALUES ('7f0ba3eaeb928e5902cdcd80317f57dc7be7e6f3df19e73dce06f0c5132f1031', 84, 1798283650.528716, NULL, false);
INSERT INTO public.blobs VALUES ('949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471', 89, 1798283650.528741, NULL, false);
INSERT INTO public.blobs VALUES ('e0239deb5d3a2cead1725e73bfdde25979b4922dd047b966d36039e7345bd8b5', 339, 1798283650.528767, NULL, false);
INSERT INTO public.blobs VALUES ('e78f23817b5479cf26f4a484dd9af014df2df400b151f9d7b6fa36a871fb5ca9', 116, 1798283650.528782, NULL, false);
INSERT INTO public.blobs VALUES ('9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', 23, 1798283650.761546, NULL, false);
INSERT INTO public.blobs VALUES ('e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 0, 1798283650.837013, NULL, false);
INSERT INTO public.blobs VALUES ('0cc29be9dddcb122c36dc89981167d4c7c24b0e530d00f9a3d06d068ebd8f65e', 833, 1798283653.148383, NULL, false);
INSERT INTO public.blobs VALUES ('ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 145, 1798283653.328318, NULL, false);
INSERT INTO public.blobs VALUES ('241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 145, 1798283653.396, NULL, false);
INSERT INTO public.blobs VALUES ('340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b', 145, 1798283654.097849, '340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b-807c62b18e44442d83326c8c5f74c94d', false);
INSERT INTO public.cluster_members VALUES (1, 0, 0, 'add');
INSERT INTO public.cluster_members VALUES (1, 1, 0, 'relu');
INSERT INTO public.clusters VALUES (1, 0, 'npu', '{"id": 0, "kind": "npu", "nodes": [], "inputs": ["x"], "outputs": ["a"], "file": "parts/000.onnx", "call": "part_000", "stream_label": null, "weight_bytes": 4, "compute_us": null, "transfer_us": null, "measured_us": null, "forced_by_cap": null}');
INSERT INTO public.clusters VALUES (1, 1, 'cpu', '{"id": 1, "kind": "cpu", "nodes": [], "inputs": ["a"], "outputs": ["y"], "file": "parts/001.onnx", "call": "part_001", "stream_label": null, "weight_bytes": 0, "compute_us": null, "transfer_us": null, "measured_us": null, "forced_by_cap": null}');
INSERT INTO public.discarded_objects VALUES ('340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b', 1798283654.023097);
INSERT INTO public.graph_data VALUES (1, 'w.bin', 'e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c');
INSERT INTO public.graphs VALUES (1, 'vision', 'b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26-1a0f3ee7ae3a31cf77934738a06666566b33e41493a7bd53c78366306cb39829', 'tiny.onnx', 'b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26', 190, 1798283649.586826, 1798283649.586835);
INSERT INTO public.graphs VALUES (2, 'vision', 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 'tiny.onnx', 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 0, 1798283650.84812, 1798283650.848124);
INSERT INTO public.graphs VALUES (3, 'vision', 'ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 'tiny.onnx', 'ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 145, 1798283653.337829, 1798283653.337837);
INSERT INTO public.graphs VALUES (4, 'vision', '241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 'tiny.onnx', '241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 145, 1798283653.405759, 1798283653.40577);
INSERT INTO public.graphs VALUES (5, 'vision', '340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b', 'tiny.onnx', '340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b', 145, 1798283654.113212, 1798283654.113223);
INSERT INTO public.job_labels VALUES (1, 'a', 'vision');
INSERT INTO public.job_labels VALUES (2, 'é', 'vision');
INSERT INTO public.jobs VALUES (6, '8e9d49f82ec84e12bcb3e39c5566af99', 'vision', 'tiny.onnx', 4, NULL, NULL, '{}', NULL, NULL, 'a79f6cf3f8fa122961d1254db34b2920edc67d3a400e8d345c8483f2d1c63a0b', NULL, '[]', 0, NULL, NULL, true, 'cancelled', NULL, NULL, 0, false, NULL, NULL, NULL, 1798283653.408332, NULL, 1798283653.447283, '1798283653408805331-8e9d49f82ec84e12bcb3e39c5566af99', NULL, 0, '3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO public.jobs VALUES (7, '410b858c9ca347b491fddec7f55f02e0', 'vision', 'tiny.onnx', 1, '9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', NULL, '{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}', NULL, NULL, '596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050', 'build-7', '[]', 0, NULL, NULL, true, 'succeeded', NULL, NULL, 0, true, 1, NULL, NULL, 1798283653.476094, NULL, 1798283653.476094, NULL, NULL, 0, '416a2a3370c42455dfad4492628efe27a4488d0fc5d98ba5d004846599832a3e');
INSERT INTO public.jobs VALUES (1, '9eef34b41be94ea2b3632d1a2e32b62b', 'vision', 'tiny.onnx', 1, '9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', NULL, '{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}', NULL, NULL, '596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050', NULL, '["a"]', 0, NULL, NULL, true, 'succeeded', NULL, 'b0510564e40f40a28ed429828df47080', 1, false, 1, NULL, NULL, 1798283649.59972, 1798283649.759207, 1798283650.623231, '1798283649599952127-9eef34b41be94ea2b3632d1a2e32b62b', NULL, 0, '470d4dacd69a9f70ac44bb33afb5eb39694dc53eb35c3fb01ff90ebd95c47482');
INSERT INTO public.jobs VALUES (2, '00cbd518f1af4adeadf2d4197fe5ad4b', 'vision', 'tiny.onnx', 1, '9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', NULL, '{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}', NULL, NULL, '596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050', NULL, '["\u00e9"]', 0, NULL, NULL, true, 'succeeded', NULL, NULL, 0, true, 1, NULL, NULL, 1798283650.779817, NULL, 1798283650.779817, NULL, NULL, 0, '470d4dacd69a9f70ac44bb33afb5eb39694dc53eb35c3fb01ff90ebd95c47482');
INSERT INTO public.jobs VALUES (3, '0949bfce9dbf4365a5c44e1661d3e691', 'vision', 'tiny.onnx', 2, NULL, NULL, '{}', NULL, NULL, '8f21f48e863f4880b2119134e6c0991ad530648614f4e4767465107f2db74d70', NULL, '[]', 0, NULL, NULL, true, 'failed', NULL, 'b0510564e40f40a28ed429828df47080', 1, false, NULL, 'invalid_graph', 'the model file is empty', 1798283650.848795, 1798283650.930477, 1798283651.012808, '1798283650849829473-0949bfce9dbf4365a5c44e1661d3e691', NULL, 0, '3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO public.jobs VALUES (4, '7b2bc6aee1e94fe0828c4b19ece09522', 'vision', 'index', 1, NULL, NULL, '{"format": null}', 'index', 1, '062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0', '062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0', '[]', 0, NULL, NULL, true, 'succeeded', NULL, 'b0510564e40f40a28ed429828df47080', 1, false, 2, NULL, NULL, 1798283651.115217, 1798283651.220622, 1798283653.158885, '1798283651115435148-7b2bc6aee1e94fe0828c4b19ece09522', NULL, 0, NULL);
INSERT INTO public.jobs VALUES (5, '8cb4545ddd584e26b6fdea0cab64b5e6', 'vision', 'tiny.onnx', 3, NULL, NULL, '{}', NULL, NULL, 'e0dec2b6cf3e6d985e657fb9cea62194b142146a6f58600511f7ef26b7590e8d', NULL, '[]', 5, NULL, NULL, true, 'queued', NULL, NULL, 0, false, NULL, NULL, NULL, 1798283653.338654, NULL, NULL, '1798283653338828234-8cb4545ddd584e26b6fdea0cab64b5e6', NULL, 0, '3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO public.jobs VALUES (8, 'ec7a0cb903c849d99ccf87707a5c2902', 'vision', 'tiny.onnx', 5, NULL, NULL, '{}', NULL, NULL, '58f6b389368bba189d6c83c6fadc4e2040e6c3d2a1e8e71613ceb9be0420f8f4', NULL, '[]', 0, NULL, NULL, true, 'queued', 'waiting for storage', 'worker', 0, false, NULL, NULL, NULL, 1798283654.114755, 1798283654.147156, NULL, '1798283654172032492-ec7a0cb903c849d99ccf87707a5c2902', 1798283655.182533, 1, '3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO public.results VALUES (1, 'vision', '596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050', '0.1.0+267e692ce48bfc88', '["model.onnx", "ort_streams.json", "partitioned.onnx", "parts/000.onnx", "parts/001.onnx", "trace.json", "report.json"]', 'passed', 3, 2, 2, true);
INSERT INTO public.results VALUES (2, 'vision', '062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0', '0.1.0+267e692ce48bfc88', '["output"]', NULL, NULL, NULL, 0, true);
INSERT INTO public.stream_assignments VALUES (1, 0, 'add', 0, '{"node": "add", "stream": 0, "position": 0, "start_us": 0.0, "end_us": 4.0, "graph": ""}');
INSERT INTO public.stream_assignments VALUES (1, 1, 'relu', 1, '{"node": "relu", "stream": 1, "position": 0, "start_us": 6.0, "end_us": 9.000128, "graph": ""}');
INSERT INTO public.stream_events VALUES (1, 0, 'add', 'relu', '{"id": 0, "record_after": "add", "wait_before": "relu", "graph": ""}');
INSERT INTO public.tokens VALUES ('38169037c072', 'f52fdefcc7b8a294dd8f4ab82560a6da1a2d7ee9f465063d64867d098dba4fa0', 'vision', '', true, 1798283633.494928, NULL);
SELECT pg_catalog.setval('public.graphs_seq_seq', 5, true);
SELECT pg_catalog.setval('public.jobs_seq_seq', 8, true);
SELECT pg_catalog.setval('public.results_seq_seq', 2, true);
ALTER TABLE ONLY dbos.application_versions
    ADD CONSTRAINT application_versions_pkey PRIMARY KEY (version_id);
ALTER TABLE ONLY dbos.application_versions
    ADD CONSTRAINT application_versions_version_name_key UNIQUE (version_name);
ALTER TABLE ONLY dbos.dbos_migrations
    ADD CONSTRAINT dbos_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY dbos.durable_object_state
    ADD CONSTRAINT durable_object_state_pkey PRIMARY KEY (application_name, object_name, object_id, key);
ALTER TABLE ONLY dbos.event_dispatch_kv
    ADD CONSTRAINT event_dispatch_kv_pkey PRIMARY KEY (service_name, workflow_fn_name, key);
ALTER TABLE ONLY dbos.external_objects
    ADD CONSTRAINT external_objects_pkey PRIMARY KEY (store_id, object_key);
ALTER TABLE ONLY dbos.notifications
    ADD CONSTRAINT notifications_pkey PRIMARY KEY (message_uuid);
ALTER TABLE ONLY dbos.operation_outputs
    ADD CONSTRAINT operation_outputs_pkey PRIMARY KEY (workflow_uuid, function_id);
ALTER TABLE ONLY dbos.queues
    ADD CONSTRAINT queues_name_key UNIQUE (name);
ALTER TABLE ONLY dbos.queues
    ADD CONSTRAINT queues_pkey PRIMARY KEY (queue_id);
ALTER TABLE ONLY dbos.streams
    ADD CONSTRAINT streams_pkey PRIMARY KEY (workflow_uuid, key, "offset");
ALTER TABLE ONLY dbos.workflow_events_history
    ADD CONSTRAINT workflow_events_history_pkey PRIMARY KEY (workflow_uuid, function_id, key);
ALTER TABLE ONLY dbos.workflow_events
    ADD CONSTRAINT workflow_events_pkey PRIMARY KEY (workflow_uuid, key);
ALTER TABLE ONLY dbos.workflow_input
    ADD CONSTRAINT workflow_input_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY dbos.workflow_output
    ADD CONSTRAINT workflow_output_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY dbos.workflow_schedules
    ADD CONSTRAINT workflow_schedules_pkey PRIMARY KEY (schedule_id);
ALTER TABLE ONLY dbos.workflow_schedules
    ADD CONSTRAINT workflow_schedules_schedule_name_key UNIQUE (schedule_name);
ALTER TABLE ONLY dbos.workflow_status
    ADD CONSTRAINT workflow_status_pkey PRIMARY KEY (workflow_uuid);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.artifacts
    ADD CONSTRAINT pk_artifacts PRIMARY KEY (result, name);
ALTER TABLE ONLY public.blobs
    ADD CONSTRAINT pk_blobs PRIMARY KEY (digest);
ALTER TABLE ONLY public.cluster_members
    ADD CONSTRAINT pk_cluster_members PRIMARY KEY (result, cluster, "position");
ALTER TABLE ONLY public.clusters
    ADD CONSTRAINT pk_clusters PRIMARY KEY (result, ordinal);
ALTER TABLE ONLY public.discarded_objects
    ADD CONSTRAINT pk_discarded_objects PRIMARY KEY (name);
ALTER TABLE ONLY public.graph_data
    ADD CONSTRAINT pk_graph_data PRIMARY KEY (graph, name);
ALTER TABLE ONLY public.graphs
    ADD CONSTRAINT pk_graphs PRIMARY KEY (seq);
ALTER TABLE ONLY public.job_labels
    ADD CONSTRAINT pk_job_labels PRIMARY KEY (job, label);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT pk_jobs PRIMARY KEY (seq);
ALTER TABLE ONLY public.results
    ADD CONSTRAINT pk_results PRIMARY KEY (seq);
ALTER TABLE ONLY public.stream_assignments
    ADD CONSTRAINT pk_stream_assignments PRIMARY KEY (result, ordinal);
ALTER TABLE ONLY public.stream_events
    ADD CONSTRAINT pk_stream_events PRIMARY KEY (result, ordinal);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT pk_tokens PRIMARY KEY (id);
ALTER TABLE ONLY public.workers
    ADD CONSTRAINT pk_workers PRIMARY KEY (id);
ALTER TABLE ONLY public.graphs
    ADD CONSTRAINT uq_graphs_project_id UNIQUE (project, id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT uq_jobs_id UNIQUE (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT uq_jobs_idempotency_key_project UNIQUE (idempotency_key, project);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT uq_tokens_digest UNIQUE (digest);
CREATE INDEX idx_application_versions_owner_timestamp ON dbos.application_versions USING btree (application_name, version_timestamp DESC);
CREATE INDEX idx_application_versions_timestamp ON dbos.application_versions USING btree (version_timestamp DESC);
CREATE INDEX idx_external_objects_store_created_at ON dbos.external_objects USING btree (store_id, created_at);
CREATE INDEX idx_operation_outputs_completed_at_function_name_v2 ON dbos.operation_outputs USING btree (completed_at_epoch_ms, function_name) INCLUDE (application_name);
CREATE INDEX idx_operation_outputs_retention ON dbos.operation_outputs USING btree (retention_timestamp);
CREATE INDEX idx_workflow_input_retention ON dbos.workflow_input USING btree (retention_timestamp);
CREATE INDEX idx_workflow_output_retention ON dbos.workflow_output USING btree (retention_timestamp);
CREATE INDEX idx_workflow_status_archive_pending ON dbos.workflow_status USING btree (application_name, completed_at, workflow_uuid) WHERE (archive_pending IS TRUE);
CREATE INDEX idx_workflow_status_attributes ON dbos.workflow_status USING gin (attributes) WHERE (attributes IS NOT NULL);
CREATE INDEX idx_workflow_status_completed_at ON dbos.workflow_status USING btree (completed_at) WHERE (completed_at IS NOT NULL);
CREATE INDEX idx_workflow_status_deadline_v2 ON dbos.workflow_status USING btree (workflow_deadline_epoch_ms) WHERE ((status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text, 'DELAYED'::text, 'SUSPENDED'::text])) AND (workflow_deadline_epoch_ms IS NOT NULL));
CREATE INDEX idx_workflow_status_delayed ON dbos.workflow_status USING btree (delay_until_epoch_ms) WHERE (status = 'DELAYED'::text);
CREATE INDEX idx_workflow_status_failed ON dbos.workflow_status USING btree (status, created_at) WHERE (status = ANY (ARRAY['ERROR'::text, 'CANCELLED'::text, 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'::text]));
CREATE INDEX idx_workflow_status_forked_from ON dbos.workflow_status USING btree (forked_from) WHERE (forked_from IS NOT NULL);
CREATE INDEX idx_workflow_status_in_flight_v2 ON dbos.workflow_status USING btree (queue_name, status, priority, created_at) INCLUDE (application_name) WHERE (status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text]));
CREATE INDEX idx_workflow_status_object ON dbos.workflow_status USING btree (object_name, created_at) INCLUDE (application_name) WHERE (object_name IS NOT NULL);
CREATE INDEX idx_workflow_status_object_id ON dbos.workflow_status USING btree (object_id, created_at) INCLUDE (application_name) WHERE (object_id IS NOT NULL);
CREATE INDEX idx_workflow_status_parent_workflow_id ON dbos.workflow_status USING btree (parent_workflow_id) WHERE (parent_workflow_id IS NOT NULL);
CREATE INDEX idx_workflow_status_partition_dequeue_v3 ON dbos.workflow_status USING btree (queue_name, status, queue_partition_key, priority, created_at, workflow_uuid) INCLUDE (application_name) WHERE ((status = ANY (ARRAY['ENQUEUED'::text, 'PENDING'::text])) AND (queue_partition_key IS NOT NULL));
CREATE INDEX idx_workflow_status_pending ON dbos.workflow_status USING btree (created_at) WHERE (status = 'PENDING'::text);
CREATE INDEX idx_workflow_status_rate_limited ON dbos.workflow_status USING btree (queue_name, started_at_epoch_ms) WHERE (rate_limited = true);
CREATE INDEX idx_workflow_status_schedule_name ON dbos.workflow_status USING btree (schedule_name) WHERE (schedule_name IS NOT NULL);
CREATE INDEX idx_workflow_status_started_at ON dbos.workflow_status USING btree (started_at_epoch_ms) WHERE (started_at_epoch_ms IS NOT NULL);
CREATE INDEX idx_workflow_status_suspended ON dbos.workflow_status USING btree (delay_until_epoch_ms) WHERE (status = 'SUSPENDED'::text);
CREATE INDEX idx_workflow_topic ON dbos.notifications USING btree (destination_uuid, topic);
CREATE UNIQUE INDEX uq_application_versions_owner_version ON dbos.application_versions USING btree (application_name, version_name) WHERE (application_name IS NOT NULL);
CREATE UNIQUE INDEX uq_application_versions_unclaimed_version ON dbos.application_versions USING btree (version_name) WHERE (application_name IS NULL);
CREATE UNIQUE INDEX uq_workflow_status_dedup_id ON dbos.workflow_status USING btree (queue_name, deduplication_id) WHERE (deduplication_id IS NOT NULL);
CREATE INDEX workflow_status_created_at_index ON dbos.workflow_status USING btree (created_at);
CREATE INDEX ix_artifacts_blob ON public.artifacts USING btree (blob);
CREATE INDEX ix_graph_data_blob ON public.graph_data USING btree (blob);
CREATE INDEX ix_graphs_model ON public.graphs USING btree (model);
CREATE INDEX ix_job_labels_project_label_job ON public.job_labels USING btree (project, label, job);
CREATE INDEX ix_jobs_graph ON public.jobs USING btree (graph);
CREATE INDEX ix_jobs_input_key ON public.jobs USING btree (input_key);
CREATE INDEX ix_jobs_profile ON public.jobs USING btree (profile);
CREATE INDEX ix_jobs_project_seq ON public.jobs USING btree (project, seq);
CREATE INDEX ix_jobs_project_started_at ON public.jobs USING btree (project, started_at) WHERE (function IS NULL);
CREATE INDEX ix_jobs_result ON public.jobs USING btree (result);
CREATE INDEX ix_jobs_samples ON public.jobs USING btree (samples);
CREATE INDEX ix_jobs_source ON public.jobs USING btree (source);
CREATE INDEX ix_jobs_status_function ON public.jobs USING btree (status, function) WHERE (function IS NOT NULL);
CREATE INDEX ix_jobs_status_postponed_until ON public.jobs USING btree (status, postponed_until) WHERE (postponed_until IS NOT NULL);
CREATE INDEX ix_jobs_status_project_seq ON public.jobs USING btree (status, project, seq);
CREATE INDEX ix_results_input_key ON public.results USING btree (input_key);
CREATE TRIGGER dbos_notifications_trigger AFTER INSERT ON dbos.notifications FOR EACH ROW EXECUTE FUNCTION dbos.notifications_function();
ALTER TABLE ONLY dbos.notifications
    ADD CONSTRAINT notifications_destination_uuid_fkey FOREIGN KEY (destination_uuid) REFERENCES dbos.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY dbos.streams
    ADD CONSTRAINT streams_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES dbos.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY dbos.workflow_events_history
    ADD CONSTRAINT workflow_events_history_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES dbos.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY dbos.workflow_events
    ADD CONSTRAINT workflow_events_workflow_uuid_fkey FOREIGN KEY (workflow_uuid) REFERENCES dbos.workflow_status(workflow_uuid) ON UPDATE CASCADE ON DELETE CASCADE;
ALTER TABLE ONLY public.artifacts
    ADD CONSTRAINT fk_artifacts_blob FOREIGN KEY (blob) REFERENCES public.blobs(digest);
ALTER TABLE ONLY public.artifacts
    ADD CONSTRAINT fk_artifacts_result FOREIGN KEY (result) REFERENCES public.results(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.cluster_members
    ADD CONSTRAINT fk_cluster_members_result FOREIGN KEY (result) REFERENCES public.results(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.clusters
    ADD CONSTRAINT fk_clusters_result FOREIGN KEY (result) REFERENCES public.results(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.graph_data
    ADD CONSTRAINT fk_graph_data_blob FOREIGN KEY (blob) REFERENCES public.blobs(digest);
ALTER TABLE ONLY public.graph_data
    ADD CONSTRAINT fk_graph_data_graph FOREIGN KEY (graph) REFERENCES public.graphs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.graphs
    ADD CONSTRAINT fk_graphs_model FOREIGN KEY (model) REFERENCES public.blobs(digest);
ALTER TABLE ONLY public.job_labels
    ADD CONSTRAINT fk_job_labels_job FOREIGN KEY (job) REFERENCES public.jobs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_graph FOREIGN KEY (graph) REFERENCES public.graphs(seq);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_profile FOREIGN KEY (profile) REFERENCES public.blobs(digest);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_result FOREIGN KEY (result) REFERENCES public.results(seq);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_samples FOREIGN KEY (samples) REFERENCES public.blobs(digest);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT fk_jobs_source FOREIGN KEY (source) REFERENCES public.results(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.stream_assignments
    ADD CONSTRAINT fk_stream_assignments_result FOREIGN KEY (result) REFERENCES public.results(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.stream_events
    ADD CONSTRAINT fk_stream_events_result FOREIGN KEY (result) REFERENCES public.results(seq) ON DELETE CASCADE;
