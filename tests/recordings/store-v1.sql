BEGIN TRANSACTION;
CREATE TABLE arrays (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (cluster, id)
);
INSERT INTO "arrays" VALUES(1,'42','{"cluster":"alpha","id":"42_1","name":"sweep","state":"RUNNING","submit":1749999900,"start":1749999950,"elapsed":50,"stdout_pattern":"%A_%a.log"}');
CREATE TABLE clusters (
    number INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE, polled_at REAL, coverage TEXT
);
INSERT INTO "clusters" VALUES(1,'3d583e53a0ca390b65b02097963d2a32',1750000010.0,'{"spans":[[1749913600,1749999700]],"doubt_from":0,"doubt_ends":0}');
CREATE TABLE jobs (
    cluster INTEGER NOT NULL, family TEXT NOT NULL, id TEXT NOT NULL,
    ended_at INTEGER NOT NULL, seen_at REAL NOT NULL, record TEXT NOT NULL
);
INSERT INTO "jobs" VALUES(1,'41','41',1749999800,1750000000.0,'{"cluster": "alpha", "id": "41", "name": "caf\udce9 \u00e9", "state": "FAILED", "native_state": "FAILED", "user": "ada", "reason": "NonZeroExitCode", "note": "it failed", "partition": "gpu", "node_list": "gpu-[1-2]", "node_count": 2, "cpus": 8, "gpus": 4, "submit": 1749999100, "start": 1749999200, "end": 1749999800, "elapsed": 600, "cpu_time": 4800, "time_limit": 3600, "exit_code": 3, "signal": 9, "consumed_energy": 5000, "workdir": "/scratch/vit", "stdout": "/scratch/vit/41.out", "stderr": "/scratch/vit/41.err", "raw_id": "41", "held": true, "stdout_pattern": "%j.out", "stderr_pattern": "%j.err", "first_submit": 1749999000}');
INSERT INTO "jobs" VALUES(1,'42','42_1',4611686018427387904,1750000000.0,'{"cluster":"alpha","id":"42_1","name":"sweep","state":"RUNNING","submit":1749999900,"start":1749999950,"elapsed":50,"stdout_pattern":"%A_%a.log"}');
CREATE TABLE picked_logs (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, submit INTEGER NOT NULL, is_stderr INTEGER NOT NULL,
    path BLOB NOT NULL, PRIMARY KEY (cluster, id, submit, is_stderr)
);
INSERT INTO "picked_logs" VALUES(1,'41',1749999000,0,X'2F636166E92E6C6F67');
CREATE TABLE runs (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, submission TEXT NOT NULL,
    PRIMARY KEY (cluster, id)
);
INSERT INTO "runs" VALUES(1,'42','{"job_id": "42", "submitted_at": 1749999900, "workdir": "/scratch/vit", "sweep": {"parameters": {"lr": ["1e-3", "1e-4"]}, "drawn_together": [], "max_running": 1}, "share": {"first": 0, "count": 2, "max_running": 1}, "results": {"pull": ["{out}"], "destination": "/home/me/dl/alpha-42", "out_stem": "out/sweep-"}}','{"script": "IyEvYmluL3NoCg==", "file_name": "sweep.sh", "workdir": "/scratch/vit", "path": null, "native_options": ["--time=5"], "arguments": ["a b"], "after_success": [], "after_end": [], "tag": "t"}');
CREATE TABLE notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT NOT NULL, key TEXT, only_for TEXT,
    event TEXT NOT NULL, time REAL NOT NULL, record TEXT NOT NULL, UNIQUE (cluster, key)
);
CREATE TABLE notice_marks (
    cluster TEXT NOT NULL, name TEXT NOT NULL, value REAL NOT NULL, PRIMARY KEY (cluster, name)
);
INSERT INTO "notices" VALUES(1,'3d583e53a0ca390b65b02097963d2a32','41 1749999100 end',NULL,'fail',1750000000.0,'{"event": "fail", "title": "caf\udce9 (alpha:41) failed", "text": "it failed", "time": 1750000000.0, "job": {"id": "41"}, "tasks": null, "late": false}');
INSERT INTO "notice_marks" VALUES('3d583e53a0ca390b65b02097963d2a32','since',1749990000.0);
INSERT INTO "notice_marks" VALUES('3d583e53a0ca390b65b02097963d2a32','taken by webhook',1.0);
CREATE INDEX jobs_by_id ON jobs (cluster, id);
CREATE INDEX jobs_by_end ON jobs (cluster, ended_at);
CREATE INDEX jobs_by_family ON jobs (cluster, family) WHERE family != id;
COMMIT;
PRAGMA user_version = 1;
