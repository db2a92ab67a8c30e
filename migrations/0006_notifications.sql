-- Controllers write these tables. None refers to `cluster` or `events`, so none takes their locks.

-- Whoever locks this row reads the next events, so each is judged once.
CREATE TABLE notifier (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- The last event that was judged. Null while notifications are off.
    last_event bigint,
    -- How many of each kind were sent and held back lately.
    bursts     jsonb   NOT NULL DEFAULT '{}'
);
INSERT INTO notifier DEFAULT VALUES;

-- Trouble that has been told of, and would be a repeat.
CREATE TABLE episodes (
    subject text   NOT NULL,
    topic   text   NOT NULL,
    -- Unix milliseconds, by this database's clock.
    ends_at bigint NOT NULL,
    PRIMARY KEY (subject, topic)
);
CREATE INDEX episodes_by_end ON episodes (ends_at);

-- The outbox, and the record of deliveries. Bounded: each write drops the oldest.
CREATE TABLE notifications (
    number     bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Text, so that every attempt sends the same bytes.
    body       text        NOT NULL,
    state      text        NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts   integer     NOT NULL DEFAULT 0,
    -- While an attempt is under way: when another controller may take it for lost.
    due_at     timestamptz NOT NULL DEFAULT now(),
    last_error text
);
CREATE INDEX notifications_pending ON notifications (due_at) WHERE state = 'pending';
