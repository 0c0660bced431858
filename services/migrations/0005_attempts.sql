-- On S2: one line of JSON with its output shares for each finished attempt. Cleared when the case ends.
ALTER TABLE cases ADD COLUMN attempt_outputs TEXT NOT NULL DEFAULT '';
-- JSON: the only attempt whose outputs this server may open. Written once, and cleared when the case ends.
ALTER TABLE cases ADD COLUMN selected_attempt TEXT;
-- On S2: the earliest time of the next attempt.
ALTER TABLE cases ADD COLUMN next_attempt_time BIGINT NOT NULL DEFAULT 0;

-- One row: the `uploads` setting that all replicas of S1 must have. Backups omit it.
CREATE TABLE upload_location (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    url TEXT NOT NULL
);
