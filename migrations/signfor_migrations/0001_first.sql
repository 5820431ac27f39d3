-- Times are milliseconds since the epoch. Absent values are '' or 0, which bind faster than NULL.

-- One row holds a message's state, its open window and its evidence, so they always commit together.
CREATE TABLE messages (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    created     INTEGER NOT NULL,
    sender      TEXT NOT NULL,
    recipient   TEXT NOT NULL,
    receiver    TEXT NOT NULL,
    route       TEXT NOT NULL,
    reply_to    TEXT NOT NULL,
    window      INTEGER NOT NULL,
    facts       INTEGER NOT NULL,
    stage       INTEGER NOT NULL,
    deadline    INTEGER NOT NULL,
    due         INTEGER NOT NULL,
    attention   TEXT NOT NULL,
    waiting_for TEXT NOT NULL,
    in_reply_to TEXT NOT NULL,
    thread      TEXT NOT NULL,
    options     TEXT NOT NULL,
    trail       TEXT NOT NULL
);

-- Each index holds only the rows that someone will look for, so settled history costs nothing.
-- Unacked mail is in `by_due` while its window is open, and only then in `unacked`.
CREATE INDEX unacked ON messages (seq, receiver) WHERE stage > 0 AND route = 'mailbox' AND due = 0;
CREATE INDEX unsettled ON messages (receiver, stage) WHERE stage > 0 AND route != 'mailbox';
CREATE INDEX by_due ON messages (due) WHERE due > 0;
CREATE INDEX by_thread ON messages (thread) WHERE thread != '';
CREATE INDEX pushed ON messages (receiver) WHERE route != 'mailbox';
CREATE INDEX audit_in_order ON messages (seq, attention, recipient, created, facts) WHERE attention != '';
CREATE INDEX audit_by_group ON messages (recipient, attention, seq, created, facts) WHERE attention != '';

-- Apart from the state, so that a change of state never rewrites a body.
CREATE TABLE bodies (
    seq  INTEGER PRIMARY KEY,
    body TEXT NOT NULL
);

-- The statuses of each set of facts in use, for filters and for people who query the file.
CREATE TABLE verdicts (
    facts            INTEGER PRIMARY KEY,
    transport_status TEXT NOT NULL,
    delivery_status  TEXT NOT NULL,
    effect_status    TEXT NOT NULL
);

CREATE TABLE audit_counts (
    recipient TEXT NOT NULL,
    attention TEXT NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (recipient, attention)
) WITHOUT ROWID;

-- `recipient` is a name, or the key of an agent, which may have several names.
CREATE TABLE last_verified (
    recipient  TEXT PRIMARY KEY,
    seq        INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    at         INTEGER NOT NULL
) WITHOUT ROWID;

-- One row a commit: `changes` is a JSON list of [seq, facts], and the last of them has the event id `id`.
CREATE TABLE events (
    id      INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL,
    changes TEXT NOT NULL
);

CREATE TABLE bindings (
    key     TEXT PRIMARY KEY,
    binding TEXT NOT NULL,
    used    INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX by_conversation ON bindings (json_extract(binding, '$.conversation'));

CREATE TABLE peers (
    name    TEXT PRIMARY KEY,
    key     TEXT NOT NULL,
    groups  TEXT NOT NULL
) WITHOUT ROWID;

-- An inbox lists in order, so one number says which mail a reader may have seen.
CREATE TABLE offered (
    receiver TEXT PRIMARY KEY,
    through  INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE broadcasts (
    id          TEXT PRIMARY KEY,
    created     INTEGER NOT NULL,
    message_ids TEXT NOT NULL,
    not_asked   TEXT NOT NULL,
    not_alive   INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE tokens (
    sha256  TEXT PRIMARY KEY,
    peer    TEXT NOT NULL,
    created INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE meta (
    key   TEXT PRIMARY KEY,
    value NOT NULL
) WITHOUT ROWID;

-- The search index is one FTS5 table, search_<part>, for each run of sequence numbers. They are made when
-- someone searches. `through` is the last message that a part has taken in.
CREATE TABLE search_parts (
    part    INTEGER PRIMARY KEY,
    through INTEGER NOT NULL
);

-- What someone said of a message afterwards. `ruling` is what counts of it: '' unless it is the operator's word.
CREATE TABLE outcomes (
    message INTEGER PRIMARY KEY,
    ruling  TEXT NOT NULL,
    outcome TEXT NOT NULL
);

-- A later message may get a deleted one's number, and must not inherit its outcome.
CREATE TRIGGER outcome_goes_with_message AFTER DELETE ON messages BEGIN
    DELETE FROM outcomes WHERE message = old.seq;
END;

-- Each rule's latest version. `cited` is a copy of its episodes, which outlives their messages.
CREATE TABLE rules (
    id    INTEGER PRIMARY KEY,
    name  TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    rule  TEXT NOT NULL,
    cited TEXT NOT NULL
);

CREATE INDEX approved_rules ON rules (id) WHERE state = 'approved';

CREATE TABLE rule_history (
    id      INTEGER PRIMARY KEY,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    action  TEXT NOT NULL,
    actor   TEXT NOT NULL,
    detail  TEXT NOT NULL
);

CREATE INDEX history_of_rule ON rule_history (name);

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
