-- For each time that steps were stored: "how many there then were:when", and a comma.
ALTER TABLE cases ADD COLUMN times TEXT NOT NULL DEFAULT '';
