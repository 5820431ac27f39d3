-- The search index is one FTS5 table, search_<part>, for each run of sequence numbers. They are made when
-- someone searches. `through` is the last message that a part has taken in.
CREATE TABLE search_parts (
    part    INTEGER PRIMARY KEY,
    through INTEGER NOT NULL
);
