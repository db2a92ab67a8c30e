-- What `upkeep why` reads, however many other events there are.

-- It begins a restart: a crash, or a start in place of an instance that was lost.
ALTER TABLE events ADD is_failure boolean GENERATED ALWAYS AS (
    kind = 'crashed' OR kind = 'starting' AND detail #>> '{why,reason}' IN (
        'agent_lost', 'instance_silent', 'instance_gone', 'agent_shutdown', 'evacuation',
        'stopped_by_others', 'prod_mismatch')) STORED;
CREATE INDEX failures_by_app ON events (app_id, id) WHERE is_failure;
CREATE INDEX changes_by_app ON events (app_id, id) WHERE kind = 'changed';
CREATE INDEX events_by_index ON events (app_id, index, id) WHERE index IS NOT NULL;

-- The last lines of a few crashed instances of each app, masked. They outlive the agent's copy.
CREATE TABLE last_words (
    app_id   bigint      NOT NULL REFERENCES apps,
    index    integer     NOT NULL,
    instance text        NOT NULL,
    lines    text[]      NOT NULL,
    saved_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (app_id, index)
);
