BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('ca67a00b-4083-469c-9afd-0d33c2c0c5cb','1',1798211908000,1798211908000,'graphmill');
CREATE TABLE artifacts (
	result INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	blob TEXT NOT NULL, 
	CONSTRAINT pk_artifacts PRIMARY KEY (result, name), 
	CONSTRAINT fk_artifacts_blob FOREIGN KEY(blob) REFERENCES blobs (digest), 
	CONSTRAINT fk_artifacts_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "artifacts" VALUES(1,'model.onnx','7b2a0d137c771e9f581be6a895d40c4e1432eb101301bbc60afbe8f9f80c090b');
INSERT INTO "artifacts" VALUES(1,'ort_streams.json','949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471');
INSERT INTO "artifacts" VALUES(1,'partitioned.onnx','fed26b3cdd7605a339844a70ab469e6121e8617ca51046e28b6c2f51ec73f4c4');
INSERT INTO "artifacts" VALUES(1,'parts/000.onnx','bf88cccf794248ff9383400d423ca62423fa69854c7368c7826d0b2c5114314f');
INSERT INTO "artifacts" VALUES(1,'parts/001.onnx','84fb35414c8f321e21b38708645f7fa6870d1be782f9989518862f73e4e0245c');
INSERT INTO "artifacts" VALUES(1,'trace.json','9f512ff229d78105d9ab06e80ca90a8ffa831ae11c0ccb785b7c4a235f2272f0');
INSERT INTO "artifacts" VALUES(1,'report.json','1c03c0b05d9fe1815121cd97a3f2d09beac84fb2c8229f35a1e11de4bc2d7ef8');
CREATE TABLE blobs (
	digest TEXT NOT NULL, 
	bytes BIGINT NOT NULL, 
	used_at DOUBLE NOT NULL, 
	CONSTRAINT pk_blobs PRIMARY KEY (digest)
);
INSERT INTO "blobs" VALUES('9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',23,1.79821191004499483104e+09);
INSERT INTO "blobs" VALUES('b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26',186,1.79821190990498352047e+09);
INSERT INTO "blobs" VALUES('e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c',4,1.79821190990498352047e+09);
INSERT INTO "blobs" VALUES('1c03c0b05d9fe1815121cd97a3f2d09beac84fb2c8229f35a1e11de4bc2d7ef8',3888,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('7b2a0d137c771e9f581be6a895d40c4e1432eb101301bbc60afbe8f9f80c090b',118,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('84fb35414c8f321e21b38708645f7fa6870d1be782f9989518862f73e4e0245c',94,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471',89,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('9f512ff229d78105d9ab06e80ca90a8ffa831ae11c0ccb785b7c4a235f2272f0',599,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('bf88cccf794248ff9383400d423ca62423fa69854c7368c7826d0b2c5114314f',108,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('fed26b3cdd7605a339844a70ab469e6121e8617ca51046e28b6c2f51ec73f4c4',342,1.79821191001699256899e+09);
INSERT INTO "blobs" VALUES('e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',0,1.79821191005698442465e+09);
INSERT INTO "blobs" VALUES('ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8',145,1.79821191011298894876e+09);
INSERT INTO "blobs" VALUES('241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8',145,1.79821191012598419192e+09);
CREATE TABLE cluster_members (
	result INTEGER NOT NULL, 
	cluster INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	node TEXT NOT NULL, 
	CONSTRAINT pk_cluster_members PRIMARY KEY (result, cluster, position), 
	CONSTRAINT fk_cluster_members_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "cluster_members" VALUES(1,0,0,'add');
INSERT INTO "cluster_members" VALUES(1,1,0,'relu');
CREATE TABLE clusters (
	result INTEGER NOT NULL, 
	ordinal INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	fields JSON NOT NULL, 
	CONSTRAINT pk_clusters PRIMARY KEY (result, ordinal), 
	CONSTRAINT fk_clusters_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "clusters" VALUES(1,0,'npu','{"id": 0, "kind": "npu", "nodes": [], "inputs": ["x"], "outputs": ["a"], "file": "parts/000.onnx", "call": "part_000", "stream_label": null, "weight_bytes": 4, "compute_us": null, "transfer_us": null}');
INSERT INTO "clusters" VALUES(1,1,'cpu','{"id": 1, "kind": "cpu", "nodes": [], "inputs": ["a"], "outputs": ["y"], "file": "parts/001.onnx", "call": "part_001", "stream_label": null, "weight_bytes": 0, "compute_us": null, "transfer_us": null}');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE graph_data (
	graph INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	blob TEXT NOT NULL, 
	CONSTRAINT pk_graph_data PRIMARY KEY (graph, name), 
	CONSTRAINT fk_graph_data_blob FOREIGN KEY(blob) REFERENCES blobs (digest), 
	CONSTRAINT fk_graph_data_graph FOREIGN KEY(graph) REFERENCES graphs (seq) ON DELETE CASCADE
);
INSERT INTO "graph_data" VALUES(1,'w.bin','e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c');
CREATE TABLE graphs (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	project TEXT NOT NULL, 
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	model TEXT NOT NULL, 
	bytes BIGINT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	used_at DOUBLE NOT NULL, 
	CONSTRAINT fk_graphs_model FOREIGN KEY(model) REFERENCES blobs (digest), 
	CONSTRAINT uq_graphs_project_id UNIQUE (project, id)
);
INSERT INTO "graphs" VALUES(1,'vision','b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26-1a0f3ee7ae3a31cf77934738a06666566b33e41493a7bd53c78366306cb39829','tiny.onnx','b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26',190,1.79821190991198420522e+09,1.79821190991198420522e+09);
INSERT INTO "graphs" VALUES(2,'vision','e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855','tiny.onnx','e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',0,1.79821191006000185011e+09,1.79821191006000185011e+09);
INSERT INTO "graphs" VALUES(3,'vision','ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8','tiny.onnx','ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8',145,1.79821191011600637439e+09,1.79821191011600637439e+09);
INSERT INTO "graphs" VALUES(4,'vision','241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8','tiny.onnx','241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8',145,1.79821191012900161738e+09,1.79821191012900161738e+09);
CREATE TABLE job_labels (
	job INTEGER NOT NULL, 
	label TEXT NOT NULL, 
	project TEXT NOT NULL, 
	CONSTRAINT pk_job_labels PRIMARY KEY (job, label), 
	CONSTRAINT fk_job_labels_job FOREIGN KEY(job) REFERENCES jobs (seq) ON DELETE CASCADE
);
INSERT INTO "job_labels" VALUES(1,'a','vision');
INSERT INTO "job_labels" VALUES(2,'é','vision');
CREATE TABLE jobs (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	id TEXT NOT NULL, 
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	graph INTEGER NOT NULL, 
	profile TEXT, 
	samples TEXT, 
	spec JSON NOT NULL, 
	function TEXT, 
	source INTEGER, 
	input_key TEXT NOT NULL, 
	idempotency_key TEXT, 
	labels JSON NOT NULL, 
	priority INTEGER NOT NULL, 
	timeout_s DOUBLE, 
	memory_mb BIGINT, 
	use_cache BOOLEAN NOT NULL, 
	status TEXT NOT NULL, 
	stage TEXT, 
	worker TEXT, 
	attempts INTEGER NOT NULL, 
	cached BOOLEAN NOT NULL, 
	result INTEGER, 
	error_code TEXT, 
	error_message TEXT, 
	created_at DOUBLE NOT NULL, 
	started_at DOUBLE, 
	finished_at DOUBLE, 
	CONSTRAINT fk_jobs_graph FOREIGN KEY(graph) REFERENCES graphs (seq), 
	CONSTRAINT fk_jobs_profile FOREIGN KEY(profile) REFERENCES blobs (digest), 
	CONSTRAINT fk_jobs_result FOREIGN KEY(result) REFERENCES results (seq), 
	CONSTRAINT fk_jobs_samples FOREIGN KEY(samples) REFERENCES blobs (digest), 
	CONSTRAINT fk_jobs_source FOREIGN KEY(source) REFERENCES results (seq) ON DELETE CASCADE, 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key_project UNIQUE (idempotency_key, project)
);
INSERT INTO "jobs" VALUES(1,'66b612f1aa504e28a00f1a5e8d686aac','vision','tiny.onnx',1,'9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',NULL,'{"partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}',NULL,NULL,'5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558',NULL,'["a"]',0,NULL,NULL,1,'succeeded',NULL,'81072bd6f8d7463ea31d9704f77be5d4',1,0,1,NULL,NULL,1798211909.91299,1.79821190994501566885e+09,1.79821191002998805041e+09);
INSERT INTO "jobs" VALUES(2,'6a49bcd4a8cf4f949b970e23061af051','vision','tiny.onnx',1,'9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',NULL,'{"partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}',NULL,NULL,'5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558',NULL,'["\u00e9"]',0,NULL,NULL,1,'succeeded',NULL,NULL,0,1,1,NULL,NULL,1.79821191004600071904e+09,NULL,1.79821191004600071904e+09);
INSERT INTO "jobs" VALUES(3,'0792a59ef4ef426b9706438bb54d9afa','vision','tiny.onnx',2,NULL,NULL,'{}',NULL,NULL,'d3a463ee8cc7bc5f451d9c87910dce3c4dd791367dc7acc8133570e771bbba97',NULL,'[]',0,NULL,NULL,1,'failed',NULL,'81072bd6f8d7463ea31d9704f77be5d4',1,0,NULL,'invalid_graph','the model file is empty',1.79821191006000185011e+09,1.79821191007601475717e+09,1.79821191008100366584e+09);
INSERT INTO "jobs" VALUES(4,'29fd373bdb5f454491d8987fd5472c0e','vision','tiny.onnx',3,NULL,NULL,'{}',NULL,NULL,'964bb72057b1f3473a8ebb2e675e0453312c942d84a8e8d9eecdfc812dfe2ce5',NULL,'[]',5,NULL,NULL,1,'queued',NULL,NULL,0,0,NULL,NULL,NULL,1.79821191011600637439e+09,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'bcfbee025758497094ad6e7d30046315','vision','tiny.onnx',4,NULL,NULL,'{}',NULL,NULL,'60a39b8f2912c62fa1f30d1dd4958acade190981393546c4787a3761c2cc2765',NULL,'[]',0,NULL,NULL,1,'cancelled',NULL,NULL,0,0,NULL,NULL,NULL,1.79821191012900161738e+09,NULL,1.79821191015000343325e+09);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
CREATE TABLE results (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	project TEXT NOT NULL, 
	input_key TEXT NOT NULL, 
	engine_version TEXT NOT NULL, 
	artifacts JSON NOT NULL, 
	verdict TEXT, 
	nodes_before BIGINT, 
	nodes_after BIGINT
);
INSERT INTO "results" VALUES(1,'vision','5d400434021c64f7fb511340f57fd3d84610e5e4ccac9418797daab2be266558','0.1.0+4c9ff6828056916b','["model.onnx", "ort_streams.json", "partitioned.onnx", "parts/000.onnx", "parts/001.onnx", "trace.json", "report.json"]','passed',3,2);
CREATE TABLE stream_assignments (
	result INTEGER NOT NULL, 
	ordinal INTEGER NOT NULL, 
	node TEXT NOT NULL, 
	stream BIGINT NOT NULL, 
	fields JSON NOT NULL, 
	CONSTRAINT pk_stream_assignments PRIMARY KEY (result, ordinal), 
	CONSTRAINT fk_stream_assignments_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "stream_assignments" VALUES(1,0,'add',0,'{"node": "add", "stream": 0, "position": 0, "start_us": 0.0, "end_us": 4.0, "graph": ""}');
INSERT INTO "stream_assignments" VALUES(1,1,'relu',1,'{"node": "relu", "stream": 1, "position": 0, "start_us": 6.0, "end_us": 9.000064, "graph": ""}');
CREATE TABLE stream_events (
	result INTEGER NOT NULL, 
	ordinal INTEGER NOT NULL, 
	record_after TEXT NOT NULL, 
	wait_before TEXT NOT NULL, 
	fields JSON NOT NULL, 
	CONSTRAINT pk_stream_events PRIMARY KEY (result, ordinal), 
	CONSTRAINT fk_stream_events_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "stream_events" VALUES(1,0,'add','relu','{"id": 0, "record_after": "add", "wait_before": "relu", "graph": ""}');
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE tokens (
	id TEXT NOT NULL, 
	digest TEXT NOT NULL, 
	project TEXT NOT NULL, 
	name TEXT NOT NULL, 
	can_submit BOOLEAN NOT NULL, 
	created_at DOUBLE NOT NULL, 
	revoked_at DOUBLE, 
	CONSTRAINT pk_tokens PRIMARY KEY (id), 
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('6ebc1cae32b7','d35baf4f44194634cd468ca153b92179d6f1b2b0e5fa86eca9c909de86c8f6f0','vision','',1,1.79821190713601851461e+09,NULL);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	host TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	slots INTEGER NOT NULL, 
	draining BOOLEAN NOT NULL, 
	engine_version TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	seen_at DOUBLE NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('66b612f1aa504e28a00f1a5e8d686aac','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA2NmI2MTJmMWFhNTA0ZTI4YTAwZjFhNWU4ZDY4NmFhY5SMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798211909000);
INSERT INTO "workflow_input" VALUES('0792a59ef4ef426b9706438bb54d9afa','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCAwNzkyYTU5ZWY0ZWY0MjZiOTcwNjQzOGJiNTRkOWFmYZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798211910000);
INSERT INTO "workflow_input" VALUES('29fd373bdb5f454491d8987fd5472c0e','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCAyOWZkMzczYmRiNWY0NTQ0OTFkODk4N2ZkNTQ3MmMwZZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798211910000);
INSERT INTO "workflow_input" VALUES('bcfbee025758497094ad6e7d30046315','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCBiY2ZiZWUwMjU3NTg0OTcwOTRhZDZlN2QzMDA0NjMxNZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798211910000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('66b612f1aa504e28a00f1a5e8d686aac','gAROLg==',NULL,1798211910000);
INSERT INTO "workflow_output" VALUES('0792a59ef4ef426b9706438bb54d9afa','gAROLg==',NULL,1798211910000);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('66b612f1aa504e28a00f1a5e8d686aac','SUCCESS','run_job',NULL,NULL,NULL,NULL,NULL,NULL,'81072bd6f8d7463ea31d9704f77be5d4',1798211909000,1798211910000,'1',NULL,NULL,NULL,1,'jobs',NULL,NULL,NULL,1798211909000,NULL,101,NULL,NULL,NULL,NULL,'py_pickle',NULL,0,0,1798211910000,'null',NULL,NULL,0,'graphmill','e5c00d9f-8dfc-4ed1-8e0d-afac56d5a1ff',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('0792a59ef4ef426b9706438bb54d9afa','SUCCESS','run_job',NULL,NULL,NULL,NULL,NULL,NULL,'81072bd6f8d7463ea31d9704f77be5d4',1798211910000,1798211910000,'1',NULL,NULL,NULL,1,'jobs',NULL,NULL,NULL,1798211910000,NULL,101,NULL,NULL,NULL,NULL,'py_pickle',NULL,0,0,1798211910000,'null',NULL,NULL,0,'graphmill','a8e28b91-cbb9-4cb8-8ac9-0e3addfa8d1f',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('29fd373bdb5f454491d8987fd5472c0e','ENQUEUED','run_job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798211910000,1798211910000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,96,NULL,NULL,NULL,NULL,'py_pickle',NULL,0,0,NULL,'null',NULL,NULL,0,'graphmill','dd7a996e-00d5-4d70-b070-e585579a863a',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('bcfbee025758497094ad6e7d30046315','ENQUEUED','run_job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798211910000,1798211910000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,101,NULL,NULL,NULL,NULL,'py_pickle',NULL,0,0,NULL,'null',NULL,NULL,0,'graphmill','8df4909d-642f-4c3b-b04c-321a0c651c54',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX ix_results_input_key ON results (input_key);
CREATE INDEX ix_artifacts_blob ON artifacts (blob);
CREATE INDEX ix_graphs_model ON graphs (model);
CREATE INDEX ix_graph_data_blob ON graph_data (blob);
CREATE INDEX ix_jobs_graph ON jobs (graph);
CREATE INDEX ix_jobs_input_key ON jobs (input_key);
CREATE INDEX ix_jobs_profile ON jobs (profile);
CREATE INDEX ix_jobs_project_seq ON jobs (project, seq);
CREATE INDEX ix_jobs_result ON jobs (result);
CREATE INDEX ix_jobs_samples ON jobs (samples);
CREATE INDEX ix_jobs_source ON jobs (source);
CREATE INDEX ix_jobs_status_project_seq ON jobs (status, project, seq);
CREATE INDEX ix_jobs_status_function ON jobs (status, function) WHERE function IS NOT NULL;
CREATE INDEX ix_job_labels_project_label_job ON job_labels (project, label, job);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('graphs',4);
INSERT INTO "sqlite_sequence" VALUES('jobs',5);
INSERT INTO "sqlite_sequence" VALUES('results',1);
COMMIT;
