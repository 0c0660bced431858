-- One row: the server whose store this is. A transaction that must run alone updates it first.
CREATE TABLE server (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    identity TEXT NOT NULL
);

-- Which process is doing a task for a case. One that dies stops renewing, and another takes over.
CREATE TABLE leases (
    case_id TEXT NOT NULL,
    task TEXT NOT NULL,
    holder TEXT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (case_id, task)
);
