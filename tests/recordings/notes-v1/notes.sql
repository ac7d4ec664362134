BEGIN TRANSACTION;
CREATE TABLE notes (key TEXT PRIMARY KEY, record TEXT NOT NULL);
INSERT INTO "notes" VALUES('20270103-144713-b050587b','{"text":"first try","written_at":1798987700.5,"run":"20270103-144713-b050587b","place":"","job":null}');
INSERT INTO "notes" VALUES('483be59a511aac52a38dc9b80e8e23cd 3 1798900744','{"text":"from sbatch","written_at":0,"run":null,"place":"483be59a511aac52a38dc9b80e8e23cd","job":{"cluster":"alpha","id":"3","name":"wrap","state":"FAILED","submit":1798900744}}');
COMMIT;
PRAGMA user_version = 1;
