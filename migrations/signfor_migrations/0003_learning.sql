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
