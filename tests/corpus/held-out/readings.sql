-- Loads readings and indexes them.
PRAGMA temp_store = MEMORY;
CREATE TABLE readings AS SELECT value, printf('%0120d', value * 7) AS note FROM generate_series(1, 900000);
CREATE INDEX by_note ON readings (note);
SELECT count(*) FROM readings;
