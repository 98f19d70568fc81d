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
    used_at double precision NOT NULL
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
    finished_at double precision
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
    nodes_after bigint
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
INSERT INTO dbos.application_versions VALUES ('4427dcbb-f9ea-4794-8efd-7b1cf11842e7', '1', 1798211913488, 1798211913488, 'graphmill');
INSERT INTO dbos.dbos_migrations VALUES (142);
INSERT INTO dbos.workflow_input VALUES ('0bb4c36ae06643858c344b14128a51a6', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCAwYmI0YzM2YWUwNjY0Mzg1OGMzNDRiMTQxMjhhNTFhNpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798211914978);
INSERT INTO dbos.workflow_input VALUES ('f52e27c236834c11a864ce7efdb7c7b4', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCBmNTJlMjdjMjM2ODM0YzExYTg2NGNlN2VmZGI3YzdiNJSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798211915185);
INSERT INTO dbos.workflow_input VALUES ('4c8bc935b16d42318c4d6d5153ee2972', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA0YzhiYzkzNWIxNmQ0MjMxOGM0ZDZkNTE1M2VlMjk3MpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798211915277);
INSERT INTO dbos.workflow_input VALUES ('7ae125581c9944e8a117b203a228377b', 'gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA3YWUxMjU1ODFjOTk0NGU4YTExN2IyMDNhMjI4Mzc3YpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu', 1798211915297);
INSERT INTO dbos.workflow_output VALUES ('0bb4c36ae06643858c344b14128a51a6', 'gAROLg==', NULL, 1798211915138);
INSERT INTO dbos.workflow_output VALUES ('f52e27c236834c11a864ce7efdb7c7b4', 'gAROLg==', NULL, 1798211915220);
INSERT INTO dbos.workflow_status VALUES ('0bb4c36ae06643858c344b14128a51a6', 'SUCCESS', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, '18fb99bb506243cfb50c912701bca25d', 1798211914976, 1798211915138, '1', NULL, NULL, NULL, 1, 'jobs', NULL, NULL, NULL, 1798211914994, NULL, 101, NULL, NULL, NULL, NULL, 'py_pickle', NULL, false, false, 1798211915138, 'null', NULL, NULL, false, 'graphmill', '6391feeb-1397-4bcf-8bd6-d014730e3960', NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status VALUES ('f52e27c236834c11a864ce7efdb7c7b4', 'SUCCESS', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, '18fb99bb506243cfb50c912701bca25d', 1798211915184, 1798211915220, '1', NULL, NULL, NULL, 1, 'jobs', NULL, NULL, NULL, 1798211915194, NULL, 101, NULL, NULL, NULL, NULL, 'py_pickle', NULL, false, false, 1798211915220, 'null', NULL, NULL, false, 'graphmill', '9f370242-b94f-4c05-8227-4575d59ceb24', NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status VALUES ('4c8bc935b16d42318c4d6d5153ee2972', 'ENQUEUED', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798211915276, 1798211915276, '1', NULL, NULL, NULL, 0, 'jobs', NULL, NULL, NULL, NULL, NULL, 96, NULL, NULL, NULL, NULL, 'py_pickle', NULL, false, false, NULL, 'null', NULL, NULL, false, 'graphmill', 'cc4b6ab9-5d69-4717-9fcd-abb4c2515469', NULL, NULL, NULL, NULL, NULL);
INSERT INTO dbos.workflow_status VALUES ('7ae125581c9944e8a117b203a228377b', 'ENQUEUED', 'run_job', NULL, NULL, NULL, NULL, NULL, NULL, NULL, 1798211915297, 1798211915297, '1', NULL, NULL, NULL, 0, 'jobs', NULL, NULL, NULL, NULL, NULL, 101, NULL, NULL, NULL, NULL, 'py_pickle', NULL, false, false, NULL, 'null', NULL, NULL, false, 'graphmill', 'bf047d24-df3e-4cef-8181-b0e3fb51b7f2', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.artifacts VALUES (1, 'model.onnx', '7b2a0d137c771e9f581be6a895d40c4e1432eb101301bbc60afbe8f9f80c090b');
INSERT INTO public.artifacts VALUES (1, 'ort_streams.json', '949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471');
INSERT INTO public.artifacts VALUES (1, 'partitioned.onnx', 'fed26b3cdd7605a339844a70ab469e6121e8617ca51046e28b6c2f51ec73f4c4');
INSERT INTO public.artifacts VALUES (1, 'parts/000.onnx', 'bf88cccf794248ff9383400d423ca62423fa69854c7368c7826d0b2c5114314f');
INSERT INTO public.artifacts VALUES (1, 'parts/001.onnx', '84fb35414c8f321e21b38708645f7fa6870d1be782f9989518862f73e4e0245c');
INSERT INTO public.artifacts VALUES (1, 'trace.json', '9f512ff229d78105d9ab06e80ca90a8ffa831ae11c0ccb785b7c4a235f2272f0');
INSERT INTO public.artifacts VALUES (1, 'report.json', '3372896e02e6c5b8bb68c84b92d2a09ac69094bf6eec3b70e9a003b7c37a1dc4');
INSERT INTO public.blobs VALUES ('b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26', 186, 1798211914.963542);
INSERT INTO public.blobs VALUES ('e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c', 4, 1798211914.963592);
INSERT INTO public.blobs VALUES ('3372896e02e6c5b8bb68c84b92d2a09ac69094bf6eec3b70e9a003b7c37a1dc4', 3901, 1798211915.099697);
INSERT INTO public.blobs VALUES ('7b2a0d137c771e9f581be6a895d40c4e1432eb101301bbc60afbe8f9f80c090b', 118, 1798211915.099859);
INSERT INTO public.blobs VALUES ('84fb35414c8f321e21b38708645f7fa6870d1be782f9989518862f73e4e0245c', 94, 1798211915.099897);
INSERT INTO public.blobs VALUES ('949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471', 89, 1798211915.099925);
INSERT INTO public.blobs VALUES ('9f512ff229d78105d9ab06e80ca90a8ffa831ae11c0ccb785b7c4a235f2272f0', 599, 1798211915.099952);
INSERT INTO public.blobs VALUES ('bf88cccf794248ff9383400d423ca62423fa69854c7368c7826d0b2c5114314f', 108, 1798211915.09998);
INSERT INTO public.blobs VALUES ('fed26b3cdd7605a339844a70ab469e6121e8617ca51046e28b6c2f51ec73f4c4', 342, 1798211915.099995);
INSERT INTO public.blobs VALUES ('9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', 23, 1798211915.154148);
INSERT INTO public.blobs VALUES ('e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 0, 1798211915.17788);
INSERT INTO public.blobs VALUES ('ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 145, 1798211915.270742);
INSERT INTO public.blobs VALUES ('241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 145, 1798211915.292123);
INSERT INTO public.cluster_members VALUES (1, 0, 0, 'add');
INSERT INTO public.cluster_members VALUES (1, 1, 0, 'relu');
INSERT INTO public.clusters VALUES (1, 0, 'npu', '{"id": 0, "kind": "npu", "nodes": [], "inputs": ["x"], "outputs": ["a"], "file": "parts/000.onnx", "call": "part_000", "stream_label": null, "weight_bytes": 4, "compute_us": null, "transfer_us": null}');
INSERT INTO public.clusters VALUES (1, 1, 'cpu', '{"id": 1, "kind": "cpu", "nodes": [], "inputs": ["a"], "outputs": ["y"], "file": "parts/001.onnx", "call": "part_001", "stream_label": null, "weight_bytes": 0, "compute_us": null, "transfer_us": null}');
INSERT INTO public.graph_data VALUES (1, 'w.bin', 'e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c');
INSERT INTO public.graphs VALUES (1, 'vision', 'b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26-1a0f3ee7ae3a31cf77934738a06666566b33e41493a7bd53c78366306cb39829', 'tiny.onnx', 'b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26', 190, 1798211914.967633, 1798211914.967637);
INSERT INTO public.graphs VALUES (2, 'vision', 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 'tiny.onnx', 'e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855', 0, 1798211915.180421, 1798211915.180427);
INSERT INTO public.graphs VALUES (3, 'vision', 'ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 'tiny.onnx', 'ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8', 145, 1798211915.273258, 1798211915.273263);
INSERT INTO public.graphs VALUES (4, 'vision', '241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 'tiny.onnx', '241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8', 145, 1798211915.294321, 1798211915.294326);
INSERT INTO public.job_labels VALUES (1, 'a', 'vision');
INSERT INTO public.job_labels VALUES (2, 'é', 'vision');
INSERT INTO public.jobs VALUES (1, '0bb4c36ae06643858c344b14128a51a6', 'vision', 'tiny.onnx', 1, '9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', NULL, '{"partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}', NULL, NULL, '5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558', NULL, '["a"]', 0, NULL, NULL, true, 'succeeded', NULL, '18fb99bb506243cfb50c912701bca25d', 1, false, 1, NULL, NULL, 1798211914.97008, 1798211915.015107, 1798211915.119642);
INSERT INTO public.jobs VALUES (2, '2a0c6eee51a7402ebeebaf9aed66fcd8', 'vision', 'tiny.onnx', 1, '9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236', NULL, '{"partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}', NULL, NULL, '5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558', NULL, '["\u00e9"]', 0, NULL, NULL, true, 'succeeded', NULL, NULL, 0, true, 1, NULL, NULL, 1798211915.156336, NULL, 1798211915.156336);
INSERT INTO public.jobs VALUES (3, 'f52e27c236834c11a864ce7efdb7c7b4', 'vision', 'tiny.onnx', 2, NULL, NULL, '{}', NULL, NULL, 'd3a463ee8cc7bc5f451d9c87910dce3c4dd791367dc7acc8133570e771bbba97', NULL, '[]', 0, NULL, NULL, true, 'failed', NULL, '18fb99bb506243cfb50c912701bca25d', 1, false, NULL, 'invalid_graph', 'the model file is empty', 1798211915.181198, 1798211915.204954, 1798211915.217026);
INSERT INTO public.jobs VALUES (4, '4c8bc935b16d42318c4d6d5153ee2972', 'vision', 'tiny.onnx', 3, NULL, NULL, '{}', NULL, NULL, '964bb72057b1f3473a8ebb2e675e0453312c942d84a8e8d9eecdfc812dfe2ce5', NULL, '[]', 5, NULL, NULL, true, 'queued', NULL, NULL, 0, false, NULL, NULL, NULL, 1798211915.273815, NULL, NULL);
INSERT INTO public.jobs VALUES (5, '7ae125581c9944e8a117b203a228377b', 'vision', 'tiny.onnx', 4, NULL, NULL, '{}', NULL, NULL, '60a39b8f2912c62fa1f30d1dd4958acade190981393546c4787a3761c2cc2765', NULL, '[]', 0, NULL, NULL, true, 'cancelled', NULL, NULL, 0, false, NULL, NULL, NULL, 1798211915.294825, NULL, 1798211915.320102);
INSERT INTO public.results VALUES (1, 'vision', '5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558', '0.1.0+4c9ff6828056916b', '["model.onnx", "ort_streams.json", "partitioned.onnx", "parts/000.onnx", "parts/001.onnx", "trace.json", "report.json"]', 'passed', 3, 2);
INSERT INTO public.stream_assignments VALUES (1, 0, 'add', 0, '{"node": "add", "stream": 0, "position": 0, "start_us": 0.0, "end_us": 4.0, "graph": ""}');
INSERT INTO public.stream_assignments VALUES (1, 1, 'relu', 1, '{"node": "relu", "stream": 1, "position": 0, "start_us": 6.0, "end_us": 9.000064, "graph": ""}');
INSERT INTO public.stream_events VALUES (1, 0, 'add', 'relu', '{"id": 0, "record_after": "add", "wait_before": "relu", "graph": ""}');
INSERT INTO public.tokens VALUES ('7eb628d92638', 'd59c6020cd7b07562b638ec4de8f064dd0148c69d4c8e230147a091c9edbee94', 'vision', '', true, 1798211911.698757, NULL);
SELECT pg_catalog.setval('public.graphs_seq_seq', 4, true);
SELECT pg_catalog.setval('public.jobs_seq_seq', 5, true);
SELECT pg_catalog.setval('public.results_seq_seq', 1, true);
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
CREATE INDEX ix_jobs_result ON public.jobs USING btree (result);
CREATE INDEX ix_jobs_samples ON public.jobs USING btree (samples);
CREATE INDEX ix_jobs_source ON public.jobs USING btree (source);
CREATE INDEX ix_jobs_status_function ON public.jobs USING btree (status, function) WHERE (function IS NOT NULL);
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
