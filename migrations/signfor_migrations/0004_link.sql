-- The other hosts that were ever heard from. Mail for one of them waits while it is away.
CREATE TABLE link_hosts (
    name TEXT PRIMARY KEY
) WITHOUT ROWID;

-- What another host has yet to confirm, in order. A row commits together with the change that calls for it.
CREATE TABLE link_outbox (
    n          INTEGER PRIMARY KEY,
    host       TEXT NOT NULL,
    task       TEXT NOT NULL,
    message_id TEXT NOT NULL
);

CREATE INDEX outbox_by_host ON link_outbox (host);
