BEGIN TRANSACTION;
CREATE TABLE arrays (
    place TEXT NOT NULL, job_id TEXT NOT NULL, submit INTEGER NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (place, job_id, submit)
);
INSERT INTO "arrays" VALUES('483be59a511aac52a38dc9b80e8e23cd','4',1798901452,'{"job_id": "4", "submit": 1798901452, "tag": "", "tasks": "0-1,4", "is_final": false, "cancelled": "2-3", "cancelled_at": 1798901453}');
CREATE TABLE parts (
    number INTEGER PRIMARY KEY, tag TEXT NOT NULL UNIQUE, run TEXT NOT NULL, job_id TEXT NOT NULL,
    due TEXT, unplaced TEXT, record TEXT NOT NULL
);
INSERT INTO "parts" VALUES(1,'20270102-145044-c5aa4573-0000','20270102-145044-c5aa4573','1',NULL,NULL,'{"tag": "20270102-145044-c5aa4573-0000", "run": "20270102-145044-c5aa4573", "submit": "20270102-145044-c5aa4573", "repeats_all": "", "cluster": "alpha", "identity": "483be59a511aac52a38dc9b80e8e23cd", "place": "483be59a511aac52a38dc9b80e8e23cd", "workdir": "/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573", "array": "0-1", "share": {"first": 0, "count": 2, "max_running": null, "first_index": 0, "counted_from": 0}, "sent": "accepted", "sent_between": [1798901445, 1798901446], "job_id": "1", "download_dir": "/home/me/laptop/downloads", "destination": "/home/me/laptop/downloads/alpha-1", "pull": "done", "cleaned_up": false}');
INSERT INTO "parts" VALUES(2,'20270102-145051-a7de64c6-0000','20270102-145044-c5aa4573','3','pull',NULL,'{"tag": "20270102-145051-a7de64c6-0000", "run": "20270102-145044-c5aa4573", "submit": "20270102-145051-a7de64c6", "repeats_all": "", "cluster": "alpha", "identity": "483be59a511aac52a38dc9b80e8e23cd", "place": "483be59a511aac52a38dc9b80e8e23cd", "workdir": "/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573", "array": "1", "share": {"first": 0, "count": 2, "max_running": null, "first_index": 0, "counted_from": 0}, "sent": "accepted", "sent_between": [1798901451, 1798901452], "job_id": "3", "download_dir": "/home/me/laptop/downloads", "destination": "/home/me/laptop/downloads/alpha-1", "pull": "owed", "cleaned_up": false}');
CREATE TABLE runs (tag TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "runs" VALUES('20270102-145044-c5aa4573','{"tag": "20270102-145044-c5aa4573", "name": "lr", "created_at": 1798901445, "sweep": {"parameters": {"lr": ["0.1", "0.2"]}, "drawn_together": [], "max_running": null}, "results": {"pull": ["{out}"], "out_stem": "out/lr-", "clean_up": true}, "code_copy": "/tmp/slurmtui-code-20270102-145044-c5aa4573"}');
CREATE TABLE submissions (tag TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "submissions" VALUES('20270102-145044-c5aa4573-0000','{"script": "IyEvdXNyL2Jpbi9lbnYgYmFzaAojU0JBVENIIC0tam9iLW5hbWU9bHIKI1NCQVRDSCAtLWFycmF5PTAtMQoKdGFzaz0kU0xVUk1fQVJSQVlfVEFTS19JRApzd2VlcD0oMC4xIDAuMikKc3dlZXBfbHI9JHtzd2VlcFt0YXNrIC8gMSAlIDJdfQpzd2VlcF9vdXQ9IiRQV0Qvb3V0L2xyLSRTTFVSTV9BUlJBWV9KT0JfSUQvJHRhc2siCm1rZGlyIC1wICIkc3dlZXBfb3V0IiB8fCBleGl0CnNoIHRyYWluLnNoICIke3N3ZWVwX2xyfSIgIiR7c3dlZXBfb3V0fSIK", "file_name": "lr.sh", "workdir": "/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573", "path": null, "native_options": [], "arguments": [], "after_success": [], "after_end": [], "tag": "20270102-145044-c5aa4573-0000", "is_rerun": false}');
INSERT INTO "submissions" VALUES('20270102-145051-a7de64c6-0000','{"script": "IyEvdXNyL2Jpbi9lbnYgYmFzaAojU0JBVENIIC0tam9iLW5hbWU9bHIKI1NCQVRDSCAtLWFycmF5PTAtMQoKdGFzaz0kU0xVUk1fQVJSQVlfVEFTS19JRApzd2VlcD0oMC4xIDAuMikKc3dlZXBfbHI9JHtzd2VlcFt0YXNrIC8gMSAlIDJdfQpzd2VlcF9vdXQ9IiRQV0Qvb3V0L2xyLSRTTFVSTV9BUlJBWV9KT0JfSUQvJHRhc2siCm1rZGlyIC1wICIkc3dlZXBfb3V0IiB8fCBleGl0CnNoIHRyYWluLnNoICIke3N3ZWVwX2xyfSIgIiR7c3dlZXBfb3V0fSIK", "file_name": "lr.sh", "workdir": "/home/me/slurmtui-runs/lr-alpha-20270102-145044-c5aa4573", "path": null, "native_options": ["--array=1"], "arguments": [], "after_success": [], "after_end": [], "tag": "20270102-145051-a7de64c6-0000", "is_rerun": false}');
CREATE TABLE uploads (run TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "uploads" VALUES('20270102-145044-c5aa4573','{"job.toml": [132, 1798901444.6801248, "02d4c10f211910e9ed1f371bf86f2aafbaf7d4db089076083abfe00ba5a184a5"], "train.sh": [82, 1798901444.6801002, "065c4a3bbb90a02cf3f68681f934009694f56b188deb4ec5432ff4571085ce31"]}');
CREATE INDEX parts_by_run ON parts (run);
CREATE INDEX parts_by_job ON parts (job_id);
CREATE INDEX parts_due ON parts (due) WHERE due IS NOT NULL;
CREATE INDEX parts_unplaced ON parts (unplaced) WHERE unplaced IS NOT NULL;
COMMIT;
PRAGMA user_version = 1;
