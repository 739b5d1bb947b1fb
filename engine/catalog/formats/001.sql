-- What Freshet stores. Functions and views are replaced freely. These tables change only by a later file in this folder.

CREATE SCHEMA freshet;          -- what users call
CREATE SCHEMA freshet_internal; -- what their calls reach; every entry checks its caller
CREATE SCHEMA freshet_private;  -- what only the service role may name
CREATE SCHEMA "stream table";   -- a view of each query, named so that Postgres's errors name its table
GRANT USAGE ON SCHEMA freshet, freshet_internal, "stream table" TO PUBLIC;

CREATE TABLE freshet_private.installation (
    single      boolean PRIMARY KEY DEFAULT true CHECK (single),
    format      int NOT NULL,
    code_digest text NOT NULL
);
INSERT INTO freshet_private.installation (format, code_digest) VALUES (1, '');
-- It filters nothing. A restore creates policies after all tables and functions, so it shows that those are there.
CREATE POLICY whole ON freshet_private.installation USING (true);

CREATE TABLE freshet_private.leader (
    single  boolean PRIMARY KEY DEFAULT true CHECK (single),
    cluster text NOT NULL,
    term    bigint NOT NULL,
    token   text NOT NULL,
    subscriber_lag_limit bigint -- its --publication-lag-warn, in bytes
);
INSERT INTO freshet_private.leader (cluster, term, token) VALUES ('', 0, '');

-- The leader's last sign of life, in milliseconds since 1970.
CREATE UNLOGGED SEQUENCE freshet_private.heartbeat MINVALUE 0;

CREATE TABLE freshet_private.nodes (
    node_id      text PRIMARY KEY,
    address      text NOT NULL,
    leads        boolean NOT NULL,
    silent_since timestamptz
);

CREATE TABLE freshet_private.stream_tables (
    id                int PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    relation          regclass NOT NULL,
    known_as          name,           -- its name when it was last built
    query             regclass,       -- the view, which runs with its reader's rights
    definition        text NOT NULL,  -- as the user typed it
    settings          jsonb NOT NULL, -- in force at creation
    schedule          text NOT NULL DEFAULT '1s',
    refresh_mode      text NOT NULL DEFAULT 'auto',
    materialized_only boolean NOT NULL DEFAULT false,
    suspended         boolean NOT NULL DEFAULT false,
    start_offset      interval,       -- the age at which buckets freeze
    key_columns       smallint[],     -- its GROUP BY keys, if it has them all
    bucket_column     smallint,       -- the first of those that holds a time
    bucket_width      interval,

    -- A build is one compiled program with its state. Its number is part of its objects' names.
    build             int NOT NULL DEFAULT 0,
    fingerprint       text,           -- of the watched objects; NULL until the build exists
    watched_relations oid[],
    watched_columns   bigint[],       -- see column_key
    watched_functions oid[],
    watched_types     oid[],
    captured_tables   oid[],          -- those that the query names
    families          oid[],          -- those of them whose children are followed without a new build
    fenced            boolean NOT NULL DEFAULT false, -- some source is captured from WAL
    tracked           boolean NOT NULL DEFAULT false, -- the result changes only when a buffer or the time does
    clocked           boolean NOT NULL DEFAULT false, -- the query reads the time
    ranged            boolean NOT NULL DEFAULT false, -- a range of buckets can be recomputed by itself
    slicing           jsonb,          -- see delta.Slicing
    recompute_reason  text,
    plan              jsonb
);
CREATE INDEX ON freshet_private.stream_tables (relation);

-- Apart from stream_tables because every refresh writes it.
CREATE TABLE freshet_private.progress (
    id                 int PRIMARY KEY REFERENCES freshet_private.stream_tables ON DELETE CASCADE,
    frontier           pg_snapshot, -- stored rows equal the query at this snapshot; NULL if at none
    data_timestamp     timestamptz,
    consecutive_errors int NOT NULL DEFAULT 0,
    last_error         text,
    last_sqlstate      text,
    stateless          boolean NOT NULL DEFAULT false, -- the state tables lag behind the frontier
    lapsed             boolean NOT NULL DEFAULT false, -- the frontier was given up, until the next refresh is due
    frozen_before      timestamptz, -- stored rows of earlier buckets no longer follow the query
    streamed_rows      bigint,      -- streamed_rows() at the last refresh
    recompute_ms       float8,
    ms_per_change      float8 NOT NULL DEFAULT 0.001
) WITH (fillfactor = 30);

CREATE TABLE freshet_private.history (
    id            int NOT NULL,
    started_at    timestamptz NOT NULL,
    duration_ms   float8 NOT NULL,
    action        text NOT NULL,
    reason        text,
    rows_inserted bigint,
    rows_deleted  bigint,
    error         text,
    changes       bigint
);
CREATE INDEX ON freshet_private.history (id, started_at);
ALTER TABLE freshet_private.history REPLICA IDENTITY FULL;

-- One row for each table that a query names. Its changes, and those of its children, go into s<id>_buffer.
CREATE TABLE freshet_private.sources (
    id          int PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    relation    regclass NOT NULL UNIQUE,
    capture     text NOT NULL,
    columns     smallint[] NOT NULL DEFAULT '{}',
    seal        text,             -- capture_seal when capture was last known to be whole
    is_family   boolean NOT NULL, -- it has or expects children
    time_column smallint,         -- the time by which they divide its rows
    -- The children that the buffer accounts for. The roster is NULL while one is joining or leaving.
    roster      text,
    parents     oid[] NOT NULL DEFAULT '{}',
    children    oid[] NOT NULL DEFAULT '{}'
);

-- One row for each table that is captured for a source: the source itself, and each child that holds rows.
CREATE TABLE freshet_private.members (
    id                int PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    source            int NOT NULL REFERENCES freshet_private.sources ON DELETE CASCADE,
    relation          regclass NOT NULL,
    is_child          boolean NOT NULL,
    state             text NOT NULL,  -- joining, joined or leaving
    capture           text NOT NULL,
    settled           boolean NOT NULL, -- no transaction is open that began before its present columns were captured
    since             pg_lsn NOT NULL, -- earlier commits are none of its changes
    span              tstzrange,       -- of the time column, with both ends; plain times count as UTC
    seal              text,
    original_identity text,            -- the REPLICA IDENTITY clause to restore
    UNIQUE (relation, source)
);
CREATE INDEX ON freshet_private.members (source);

CREATE TABLE freshet_private.capture_choices (
    relation regclass PRIMARY KEY,
    mode     text NOT NULL
);

CREATE TABLE freshet_private.consumers (
    id     int REFERENCES freshet_private.stream_tables ON DELETE CASCADE,
    source int REFERENCES freshet_private.sources ON DELETE CASCADE,
    PRIMARY KEY (id, source)
);

-- Every transaction that committed before this position is in the buffers.
CREATE TABLE freshet_private.capture_position (
    single boolean PRIMARY KEY DEFAULT true CHECK (single),
    lsn    pg_lsn
) WITH (fillfactor = 10);
INSERT INTO freshet_private.capture_position DEFAULT VALUES;

-- The same fact for readers: a sequence ignores snapshots, and an unlogged one writes no WAL.
CREATE UNLOGGED SEQUENCE freshet_private.captured MINVALUE 0;

CREATE TABLE freshet_private.alerts (
    name      text PRIMARY KEY,
    id        int NOT NULL REFERENCES freshet_private.stream_tables ON DELETE CASCADE,
    condition text NOT NULL,
    channel   text NOT NULL
);
CREATE INDEX ON freshet_private.alerts (id);

-- A publication's comment holds the token, which unlike its OID survives a dump.
CREATE TABLE freshet_private.publications (
    id    int PRIMARY KEY REFERENCES freshet_private.stream_tables ON DELETE CASCADE,
    name  name NOT NULL,
    owner regrole NOT NULL,
    token text NOT NULL
);

CREATE TABLE freshet_private.pipelines (
    id             int PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name           text NOT NULL UNIQUE,
    kind           text NOT NULL,
    owner          regrole NOT NULL,
    command        text NOT NULL,
    settings       jsonb NOT NULL,
    schedule       text NOT NULL,
    source         regclass, -- the table whose writers are waited for
    sequence       regclass,
    time_interval  interval,
    min_delay      interval,
    start_time     timestamptz,
    batched        boolean,
    file_pattern   text,
    list_function  text,
    max_batch_size int,

    -- Everything up to reached has been handled. The range up to goal waits for the transactions in awaited.
    reached_value      bigint,
    reached_time       timestamptz,
    goal_value         bigint,
    goal_time          timestamptz,
    awaited            text[],
    last_run           timestamptz,
    consecutive_errors int NOT NULL DEFAULT 0,
    last_error         text,
    last_sqlstate      text
);

CREATE TABLE freshet_private.pipeline_files (
    id      int REFERENCES freshet_private.pipelines ON DELETE CASCADE,
    path    text COLLATE "C",
    handled boolean NOT NULL,
    PRIMARY KEY (id, path)
);
CREATE INDEX ON freshet_private.pipeline_files (id, path) WHERE NOT handled;
