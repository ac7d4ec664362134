BEGIN TRANSACTION;
CREATE TABLE arrays (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (cluster, id)
);
INSERT INTO "arrays" VALUES(1,'1','{"cluster":"alpha","id":"1_[0-1]","name":"lr","state":"PENDING","native_state":"PENDING","user":"me","partition":"batch","node_count":1,"cpus":1,"memory":524288000,"submit":1798901445,"elapsed":0,"cpu_time":0,"time_limit":172800,"workdir":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573","raw_id":"1","tag":"20270102-145044-c5aa4573-0000","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out"}');
INSERT INTO "arrays" VALUES(1,'3','{"cluster":"alpha","id":"3_1","name":"lr","state":"COMPLETED","native_state":"COMPLETED","user":"me","partition":"batch","node_list":"alpha-1","node_count":1,"cpus":1,"memory":524288000,"submit":1798901451,"start":1798901451,"end":1798901451,"elapsed":0,"cpu_time":0,"time_limit":172800,"exit_code":0,"workdir":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573","stdout":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-3_1.out","stderr":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-3_1.out","raw_id":"3","tag":"20270102-145051-a7de64c6-0000","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out","parameters":[["lr","0.2"]]}');
INSERT INTO "arrays" VALUES(1,'4','{"cluster":"alpha","id":"4_[0-4]","name":"later","state":"PENDING","native_state":"PENDING","user":"me","reason":"BeginTime","note":"waiting for its begin time","partition":"batch","node_count":1,"cpus":1,"memory":524288000,"submit":1798901452,"elapsed":0,"cpu_time":0,"time_limit":172800,"workdir":"/home/me","raw_id":"4","tag":"","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out"}');
CREATE TABLE clusters (
    number INTEGER PRIMARY KEY, identity TEXT NOT NULL UNIQUE, polled_at REAL, coverage TEXT,
    clock_ahead REAL NOT NULL DEFAULT 0
);
INSERT INTO "clusters" VALUES(1,'483be59a511aac52a38dc9b80e8e23cd',1.79890145470857691764e+09,'{"spans":[[1798296654.5108383,1798901154.5108402]],"doubt_from":0,"doubt_ends":0}',0.0);
CREATE TABLE jobs (
    cluster INTEGER NOT NULL, family TEXT NOT NULL, id TEXT NOT NULL,
    ended_at INTEGER NOT NULL, seen_at REAL NOT NULL, record TEXT NOT NULL
);
INSERT INTO "jobs" VALUES(1,'1','1_0',1798901447,1.79890144980539727214e+09,'{"cluster":"alpha","id":"1_0","name":"lr","state":"COMPLETED","native_state":"COMPLETED","user":"me","partition":"batch","node_list":"alpha-1","node_count":1,"cpus":1,"memory":524288000,"submit":1798901445,"start":1798901447,"end":1798901447,"elapsed":0,"cpu_time":0,"time_limit":172800,"exit_code":0,"workdir":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573","stdout":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-1_0.out","stderr":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-1_0.out","raw_id":"2","tag":"20270102-145044-c5aa4573-0000","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out","parameters":[["lr","0.1"]]}');
INSERT INTO "jobs" VALUES(1,'1','1_1',1798901447,1.79890144980539727214e+09,'{"cluster":"alpha","id":"1_1","name":"lr","state":"FAILED","native_state":"FAILED","user":"me","partition":"batch","node_list":"alpha-1","node_count":1,"cpus":1,"memory":524288000,"submit":1798901445,"start":1798901447,"end":1798901447,"elapsed":0,"cpu_time":0,"time_limit":172800,"exit_code":1,"workdir":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573","stdout":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-1_1.out","stderr":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-1_1.out","raw_id":"1","tag":"20270102-145044-c5aa4573-0000","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out","parameters":[["lr","0.2"]]}');
INSERT INTO "jobs" VALUES(1,'3','3_1',1798901451,1.79890145176900959015e+09,'{"cluster":"alpha","id":"3_1","name":"lr","state":"COMPLETED","native_state":"COMPLETED","user":"me","partition":"batch","node_list":"alpha-1","node_count":1,"cpus":1,"memory":524288000,"submit":1798901451,"start":1798901451,"end":1798901451,"elapsed":0,"cpu_time":0,"time_limit":172800,"exit_code":0,"workdir":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573","stdout":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-3_1.out","stderr":"/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573/slurm-3_1.out","raw_id":"3","tag":"20270102-145051-a7de64c6-0000","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out","parameters":[["lr","0.2"]]}');
INSERT INTO "jobs" VALUES(1,'4','4_[0-1,4]',4611686018427387904,1.79890145470857691764e+09,'{"cluster":"alpha","id":"4_[0-1,4]","name":"later","state":"PENDING","native_state":"PENDING","user":"me","reason":"BeginTime","note":"waiting for its begin time","partition":"batch","node_count":1,"cpus":1,"memory":524288000,"submit":1798901452,"elapsed":0,"cpu_time":0,"time_limit":172800,"workdir":"/home/me","raw_id":"4","tag":"","restarts":0,"stdout_pattern":"slurm-%A_%a.out","stderr_pattern":"slurm-%A_%a.out"}');
CREATE TABLE notice_marks (
    cluster TEXT NOT NULL, name TEXT NOT NULL, value REAL NOT NULL, PRIMARY KEY (cluster, name)
);
CREATE TABLE notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT NOT NULL, key TEXT, only_for TEXT,
    event TEXT NOT NULL, time REAL NOT NULL, record TEXT NOT NULL, UNIQUE (cluster, key)
);
CREATE TABLE picked_logs (
    cluster INTEGER NOT NULL, id TEXT NOT NULL, submit INTEGER NOT NULL, is_stderr INTEGER NOT NULL,
    path BLOB NOT NULL, PRIMARY KEY (cluster, id, submit, is_stderr)
);
CREATE INDEX jobs_by_id ON jobs (cluster, id);
CREATE INDEX jobs_by_end ON jobs (cluster, ended_at);
CREATE INDEX jobs_by_family ON jobs (cluster, family) WHERE family != id;
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 2;
