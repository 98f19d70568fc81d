BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('2c62ac63-7e6f-4368-961f-a1a3172e1314','1',1798283618000,1798283618000,'graphmill');
CREATE TABLE artifacts (
	result INTEGER NOT NULL, 
	name TEXT NOT NULL, 
	blob TEXT NOT NULL, 
	CONSTRAINT pk_artifacts PRIMARY KEY (result, name), 
	CONSTRAINT fk_artifacts_blob FOREIGN KEY(blob) REFERENCES blobs (digest), 
	CONSTRAINT fk_artifacts_result FOREIGN KEY(result) REFERENCES results (seq) ON DELETE CASCADE
);
INSERT INTO "artifacts" VALUES(1,'model.onnx','e78f23817b5479cf26f4a484dd9af014df2df400b151f9d7b6fa36a871fb5ca9');
INSERT INTO "artifacts" VALUES(1,'ort_streams.json','949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471');
INSERT INTO "artifacts" VALUES(1,'partitioned.onnx','e0239deb5d3a2cead1725e73bfdde25979b4922dd047b966d36039e7345bd8b5');
INSERT INTO "artifacts" VALUES(1,'parts/000.onnx','4e767edc21c8bc9bbbf7fdf965380a3a996e25de71f8ea360911522f5605399e');
INSERT INTO "artifacts" VALUES(1,'parts/001.onnx','7f0ba3eaeb928e5902cdcd80317f57dc7be7e6f3df19e73dce06f0c5132f1031');
INSERT INTO "artifacts" VALUES(1,'trace.json','45885654b05eab32fe90c4ef006804020cfe579cb49db779afe544dcfffc62e9');
INSERT INTO "artifacts" VALUES(1,'report.json','b4189c0d395ec4dbf31a9ee624eb21138c14b6830ddef0371df88770c051c3cb');
INSERT INTO "artifacts" VALUES(2,'output','0cc29be9dddcb122c36dc89981167d4c7c24b0e530d00f9a3d06d068ebd8f65e');
CREATE TABLE blobs (
	digest TEXT NOT NULL, 
	bytes BIGINT NOT NULL, 
	used_at DOUBLE NOT NULL, alias TEXT, damaged BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_blobs PRIMARY KEY (digest)
);
INSERT INTO "blobs" VALUES('9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',23,1.79828362736100554465e+09,NULL,0);
INSERT INTO "blobs" VALUES('b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26',186,1.79828362604501986506e+09,NULL,0);
INSERT INTO "blobs" VALUES('e00e5eb9444182f352323374ef4e08ebcb784725fdd4fd612d7730540b3e0c8c',4,1.79828362604501986506e+09,NULL,0);
INSERT INTO "blobs" VALUES('45885654b05eab32fe90c4ef006804020cfe579cb49db779afe544dcfffc62e9',599,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('4e767edc21c8bc9bbbf7fdf965380a3a996e25de71f8ea360911522f5605399e',98,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('7f0ba3eaeb928e5902cdcd80317f57dc7be7e6f3df19e73dce06f0c5132f1031',84,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('949c5135a85351d784e1ae873bf77798e8b852e3df9c67760de8ecdeea1eb471',89,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('b4189c0d395ec4dbf31a9ee624eb21138c14b6830ddef0371df88770c051c3cb',4798,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('e0239deb5d3a2cead1725e73bfdde25979b4922dd047b966d36039e7345bd8b5',339,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('e78f23817b5479cf26f4a484dd9af014df2df400b151f9d7b6fa36a871fb5ca9',116,1.7982836271159858704e+09,NULL,0);
INSERT INTO "blobs" VALUES('e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',0,1.79828362741998720166e+09,NULL,0);
INSERT INTO "blobs" VALUES('0cc29be9dddcb122c36dc89981167d4c7c24b0e530d00f9a3d06d068ebd8f65e',833,1.79828362780799579619e+09,NULL,0);
INSERT INTO "blobs" VALUES('ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8',145,1.79828362794000053406e+09,NULL,0);
INSERT INTO "blobs" VALUES('241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8',145,1.79828362799001026158e+09,NULL,0);
INSERT INTO "blobs" VALUES('340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b',145,1.79828362859998488422e+09,'340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b-1424d917952a47369f1bc4075a8badd7',0);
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
INSERT INTO "clusters" VALUES(1,0,'npu','{"id": 0, "kind": "npu", "nodes": [], "inputs": ["x"], "outputs": ["a"], "file": "parts/000.onnx", "call": "part_000", "stream_label": null, "weight_bytes": 4, "compute_us": null, "transfer_us": null, "measured_us": null, "forced_by_cap": null}');
INSERT INTO "clusters" VALUES(1,1,'cpu','{"id": 1, "kind": "cpu", "nodes": [], "inputs": ["a"], "outputs": ["y"], "file": "parts/001.onnx", "call": "part_001", "stream_label": null, "weight_bytes": 0, "compute_us": null, "transfer_us": null, "measured_us": null, "forced_by_cap": null}');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE discarded_objects (
	name TEXT NOT NULL, 
	deleted_at DOUBLE, 
	CONSTRAINT pk_discarded_objects PRIMARY KEY (name)
);
INSERT INTO "discarded_objects" VALUES('340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b',1.79828362852398443219e+09);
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
INSERT INTO "graphs" VALUES(1,'vision','b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26-1a0f3ee7ae3a31cf77934738a06666566b33e41493a7bd53c78366306cb39829','tiny.onnx','b99541a1cb97ebb40981f45b838be877cad79a9331292934634c919a4309ec26',190,1.79828362610098409658e+09,1.79828362610098409658e+09);
INSERT INTO "graphs" VALUES(2,'vision','e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855','tiny.onnx','e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855',0,1.79828362744300079348e+09,1.79828362744300079348e+09);
INSERT INTO "graphs" VALUES(3,'vision','ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8','tiny.onnx','ace7d7d7fbe0f01e5d16b4e6f1551af326181f3e4dfd87dc617bf08157121af8',145,1.79828362795500755312e+09,1.79828362795500755312e+09);
INSERT INTO "graphs" VALUES(4,'vision','241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8','tiny.onnx','241a8de24c98cc10959ac4bfbbaa09a630c40c3d70c63cd860ac240f3ab380b8',145,1.79828362799801683429e+09,1.79828362799801683429e+09);
INSERT INTO "graphs" VALUES(5,'vision','340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b','tiny.onnx','340a67fd9c433d87ef9d35d88063ed7663235ae80e391b1a53bff8976af87b9b',145,1.79828362861499190328e+09,1.79828362861499190328e+09);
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
	finished_at DOUBLE, workflow TEXT, postponed_until DOUBLE, stalled_s DOUBLE DEFAULT '0' NOT NULL, lineage_key TEXT, 
	CONSTRAINT fk_jobs_graph FOREIGN KEY(graph) REFERENCES graphs (seq), 
	CONSTRAINT fk_jobs_profile FOREIGN KEY(profile) REFERENCES blobs (digest), 
	CONSTRAINT fk_jobs_result FOREIGN KEY(result) REFERENCES results (seq), 
	CONSTRAINT fk_jobs_samples FOREIGN KEY(samples) REFERENCES blobs (digest), 
	CONSTRAINT fk_jobs_source FOREIGN KEY(source) REFERENCES results (seq) ON DELETE CASCADE, 
	CONSTRAINT uq_jobs_id UNIQUE (id), 
	CONSTRAINT uq_jobs_idempotency_key_project UNIQUE (idempotency_key, project)
);
INSERT INTO "jobs" VALUES(1,'50ac69f815124110a89fc70ced83b70c','vision','tiny.onnx',1,'9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',NULL,'{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}',NULL,NULL,'596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050',NULL,'["a"]',0,NULL,NULL,1,'succeeded',NULL,'d19cd32cc91149be910b301dab3e6ab6',1,0,1,NULL,NULL,1.79828362611100220683e+09,1.79828362634198069577e+09,1.79828362723201799397e+09,'1798283626111664142-50ac69f815124110a89fc70ced83b70c',NULL,0.0,'470d4dacd69a9f70ac44bb33afb5eb39694dc53eb35c3fb01ff90ebd95c47482');
INSERT INTO "jobs" VALUES(2,'c6c52ae1d4dc4b27b8758a6c3ead3adf','vision','tiny.onnx',1,'9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',NULL,'{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}',NULL,NULL,'596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050',NULL,'["\u00e9"]',0,NULL,NULL,1,'succeeded',NULL,NULL,0,1,1,NULL,NULL,1.79828362737601256371e+09,NULL,1.79828362737601256371e+09,NULL,NULL,0.0,'470d4dacd69a9f70ac44bb33afb5eb39694dc53eb35c3fb01ff90ebd95c47482');
INSERT INTO "jobs" VALUES(3,'03813408f888447b8dd539a62ab3c750','vision','tiny.onnx',2,NULL,NULL,'{}',NULL,NULL,'8f21f48e863f4880b2119134e6c0991ad530648614f4e4767465107f2db74d70',NULL,'[]',0,NULL,NULL,1,'failed',NULL,'d19cd32cc91149be910b301dab3e6ab6',1,0,NULL,'invalid_graph','the model file is empty',1.79828362744300079348e+09,1.79828362755601549151e+09,1.79828362758699512478e+09,'1798283627443792759-03813408f888447b8dd539a62ab3c750',NULL,0.0,'3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO "jobs" VALUES(4,'970d3598d56947f89ff39da6ce14112f','vision','index',1,NULL,NULL,'{"format": null}','index',1,'062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0','062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0','[]',0,NULL,NULL,1,'succeeded',NULL,'d19cd32cc91149be910b301dab3e6ab6',1,0,2,NULL,NULL,1.79828362766798448561e+09,1.79828362773899579052e+09,1.79828362782501435281e+09,'1798283627668469708-970d3598d56947f89ff39da6ce14112f',NULL,0.0,NULL);
INSERT INTO "jobs" VALUES(5,'127040ec109e4e13ab271906b59cd38e','vision','tiny.onnx',3,NULL,NULL,'{}',NULL,NULL,'e0dec2b6cf3e6d985e657fb9cea62194b142146a6f58600511f7ef26b7590e8d',NULL,'[]',5,NULL,NULL,1,'queued',NULL,NULL,0,0,NULL,NULL,NULL,1.79828362795500755312e+09,NULL,NULL,'1798283627955743163-127040ec109e4e13ab271906b59cd38e',NULL,0.0,'3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO "jobs" VALUES(6,'024bd9ae08d04aa4ac6bb60c58f9a385','vision','tiny.onnx',4,NULL,NULL,'{}',NULL,NULL,'a79f6cf3f8fa122961d1254db34b2920edc67d3a400e8d345c8483f2d1c63a0b',NULL,'[]',0,NULL,NULL,1,'cancelled',NULL,NULL,0,0,NULL,NULL,NULL,1.79828362799801683429e+09,NULL,1.79828362802799034117e+09,'1798283627998718047-024bd9ae08d04aa4ac6bb60c58f9a385',NULL,0.0,'3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
INSERT INTO "jobs" VALUES(7,'ee6cf23191804b7ba9a3fa7c45329de2','vision','tiny.onnx',1,'9a3f7dba7b365c2edc6c7dfb15312aca4d283e681157218cfe4d2ed7a2a5f236',NULL,'{"dims": {"n": 2}, "target": "onnxruntime", "compress": {"goal": "size"}, "partition": {"engines": [{"name": "npu", "ops": ["Add"]}, {"name": "cpu"}]}, "streams": {}, "memory": {}}',NULL,NULL,'596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050','build-7','[]',0,NULL,NULL,1,'succeeded',NULL,NULL,0,1,1,NULL,NULL,1.79828362804899215699e+09,NULL,1.79828362804899215699e+09,NULL,NULL,0.0,'d735ce9aba60fa2d0594b73b21b2ec86a3c3f6be6a376c335ec4f320daf6a892');
INSERT INTO "jobs" VALUES(8,'8f26a4531a3c47c5a564698b369c5eb2','vision','tiny.onnx',5,NULL,NULL,'{}',NULL,NULL,'58f6b389368bba189d6c83c6fadc4e2040e6c3d2a1e8e71613ceb9be0420f8f4',NULL,'[]',0,NULL,NULL,1,'queued','waiting for storage','worker',0,0,NULL,NULL,NULL,1.79828362861499190328e+09,1.79828362865401792528e+09,NULL,'1798283628673563141-8f26a4531a3c47c5a564698b369c5eb2',1.79828362968801498417e+09,1.0,'3cb60251dfa42550402054ea3cfe346559a1d0855006033ab6790cf6dba7f5fb');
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
, warnings BIGINT, reusable BOOLEAN DEFAULT 1 NOT NULL);
INSERT INTO "results" VALUES(1,'vision','596cc66308890cabec8d892e346af0b873ed4b4ddffca25d9dfe6a49ecee9050','0.1.0+267e692ce48bfc88','["model.onnx", "ort_streams.json", "partitioned.onnx", "parts/000.onnx", "parts/001.onnx", "trace.json", "report.json"]','passed',3,2,2,1);
INSERT INTO "results" VALUES(2,'vision','062e03e16f89934a6fab674714262056f72a0f56831356d33e97a6c7c5e1fbf0','0.1.0+267e692ce48bfc88','["output"]',NULL,NULL,NULL,0,1);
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
INSERT INTO "stream_assignments" VALUES(1,1,'relu',1,'{"node": "relu", "stream": 1, "position": 0, "start_us": 6.0, "end_us": 9.000128, "graph": ""}');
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
INSERT INTO "tokens" VALUES('e28fb28cbcc0','12e71364117a0c47cb14f4e03f3e3b93ea9eaaef0bc368e513b8bf75870520cd','vision','',1,1.79828361125101447107e+09,NULL);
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
INSERT INTO "workflow_input" VALUES('1798283627955743163-127040ec109e4e13ab271906b59cd38e','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCAxMjcwNDBlYzEwOWU0ZTEzYWIyNzE5MDZiNTljZDM4ZZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798283627000);
INSERT INTO "workflow_input" VALUES('1798283627998718047-024bd9ae08d04aa4ac6bb60c58f9a385','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCAwMjRiZDlhZTA4ZDA0YWE0YWM2YmI2MGM1OGY5YTM4NZSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798283628000);
INSERT INTO "workflow_input" VALUES('1798283628615607707-8f26a4531a3c47c5a564698b369c5eb2','gASVQwAAAAAAAAB9lCiMBGFyZ3OUjCA4ZjI2YTQ1MzFhM2M0N2M1YTU2NDY5OGIzNjljNWViMpSMBGpvYnOUhpSMBmt3YXJnc5R9lHUu',1798283628000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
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
INSERT INTO "workflow_status" VALUES('1798283627955743163-127040ec109e4e13ab271906b59cd38e','ENQUEUED','run_job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798283627000,1798283627000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,96,'vision',NULL,NULL,NULL,'py_pickle',NULL,0,0,NULL,'null',NULL,NULL,0,'graphmill','e316e541-c1b1-49ab-bd0b-852ecc390d71',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('1798283627998718047-024bd9ae08d04aa4ac6bb60c58f9a385','ENQUEUED','run_job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798283628000,1798283628000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,101,'vision',NULL,NULL,NULL,'py_pickle',NULL,0,0,NULL,'null',NULL,NULL,0,'graphmill','f5ef6104-67b0-42c8-a18f-5d80a889c2ee',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('1798283628615607707-8f26a4531a3c47c5a564698b369c5eb2','ENQUEUED','run_job',NULL,NULL,NULL,NULL,NULL,NULL,NULL,1798283628000,1798283628000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,101,'vision',NULL,NULL,NULL,'py_pickle',NULL,0,0,NULL,'null',NULL,NULL,0,'graphmill','97a0b830-e19d-478c-a3cc-3e2bf046cb3a',NULL,NULL,NULL,NULL,NULL);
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
CREATE INDEX ix_jobs_status_postponed_until ON jobs (status, postponed_until) WHERE postponed_until IS NOT NULL;
CREATE INDEX ix_jobs_project_started_at ON jobs (project, started_at) WHERE function IS NULL;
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
INSERT INTO "sqlite_sequence" VALUES('graphs',5);
INSERT INTO "sqlite_sequence" VALUES('jobs',8);
INSERT INTO "sqlite_sequence" VALUES('results',2);
COMMIT;
