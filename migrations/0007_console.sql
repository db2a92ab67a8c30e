-- A browser's login. It opens the console only, and only while the token or login behind it holds.
CREATE TABLE console_sessions (
    sha256     bytea       PRIMARY KEY,
    -- The SHA-256 of that token. No reference, because the operator's own is in no table.
    credential bytea       NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE INDEX events_by_agent ON events (agent, id) WHERE agent IS NOT NULL;
