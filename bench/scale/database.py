"""Apps and history, written straight into Postgres. Through the API they would take hours."""

import subprocess

# Copies of one real app, each with a package of its own, so that they share no more than real
# apps would.
CLONE_APPS = """
WITH template AS (
    SELECT owner_id, apps.spec, revision, definition
    FROM apps JOIN releases ON (app_id, number) = (id, release)
    WHERE name = :'template'
), clones AS (
    INSERT INTO apps (name, owner_id, state, spec, release, revision)
    SELECT :'prefix' || '-' || n, owner_id, 'STARTED',
           spec || jsonb_build_object('instances', :instances), 1, revision
    FROM template, generate_series(1, :apps) AS n
    RETURNING id, revision, left(encode(sha256(id::text::bytea), 'hex'), 40) AS sha1
), their_releases AS (
    INSERT INTO releases (app_id, number, proven, definition)
    SELECT id, 1, true,
           jsonb_set(definition, '{processes,0,source,package,sha1}', to_jsonb(sha1))
    FROM template, clones
)
SELECT id, sha1 || '-1', revision, :instances FROM clones;
ANALYZE apps, releases;
"""

# Up to 3 routes, 40 variables and 9 releases that were called off, by a hash of the app's name.
ASSORT_APPS = """
CREATE TEMPORARY TABLE traits AS
SELECT id, abs(hashtext(name) % 10) AS called_off,
       ARRAY(SELECT name || '.' || md5(name || n) || '.example.org' || repeat('/api', n - 1)
             FROM generate_series(1, 1 + abs(hashtext(name) % 3)) AS n) AS routes,
       (SELECT jsonb_object_agg('SETTING_' || n, md5(name || n))
        FROM generate_series(0, abs(hashtext(name) % 40)) AS n) AS env
FROM apps WHERE name <> 'template';
UPDATE apps SET routes = traits.routes, mapped = traits.routes, highest_release = 1 + called_off,
                spec = spec || jsonb_build_object('env', env)
FROM traits WHERE traits.id = apps.id;
UPDATE releases SET definition = jsonb_set(definition, '{processes,0,env}', env)
FROM traits WHERE id = app_id;
INSERT INTO releases (app_id, number, definition)
SELECT app_id, 1 + n, definition
FROM releases JOIN traits ON id = app_id, generate_series(1, called_off) AS n;
VACUUM ANALYZE;
"""

RESERVE_EVENTS = "DELETE FROM events; UPDATE cluster SET last_event = :events"

# A month of copies of the events that this cluster has really recorded, in their order and so in
# their mix. They go in runs of ten: every fifth to the noisy app, and the rest round all apps.
BACKFILL_EVENTS = """
WITH samples AS MATERIALIZED (
    SELECT row_number() OVER (ORDER BY id) - 1 AS position, * FROM events
    WHERE kind NOT IN ('agent_joined', 'elected')
), clones AS MATERIALIZED (
    SELECT row_number() OVER (ORDER BY md5(name)) - 1 AS position, id::text, name,
           to_jsonb((definition #>> '{processes,0,source,package,sha1}') || '-1') AS version
    FROM apps JOIN releases ON (app_id, number) = (id, release)
    WHERE (apps.spec ->> 'instances')::integer > 0
), plan AS (
    SELECT n, n % (SELECT count(*) FROM samples) AS sample,
           CASE WHEN n / 10 % 5 = 0 THEN (SELECT position FROM clones WHERE name = :'noisy')
                ELSE (n / 10 - n / 50) % (SELECT count(*) FROM clones) END AS clone
    FROM generate_series(1, :events) AS n
)
INSERT INTO events (id, at, app_id, index, instance, agent, kind, message, detail)
SELECT n, now() - interval '10 minutes' - interval '30 days' * (1 - n::float / :events),
       CASE WHEN app_id IS NOT NULL THEN clones.id END, index % 4, md5(instance || n / 10),
       agent, kind, message, jsonb_set(detail, '{version}', version, false)
FROM plan JOIN samples ON samples.position = sample JOIN clones ON clones.position = clone
ORDER BY n;
VACUUM ANALYZE events;
CHECKPOINT;
"""


class Database:
    def __init__(self, url: str) -> None:
        self._url = url

    def clone(self, template: str, prefix: str, apps: int, instances: int) -> list[str]:
        """Adds `prefix-1` and so on, and gives their lines for the generator."""
        sizes = {"apps": apps, "instances": instances}
        return self._run(CLONE_APPS, template=template, prefix=prefix, **sizes)

    def assort_apps(self) -> None:
        self._run(ASSORT_APPS)

    def reserve_events(self, events: int) -> None:
        """Leaves that many ids free before all later events."""
        self._run(RESERVE_EVENTS, events=events)

    def backfill_events(self, events: int, noisy: str) -> None:
        self._run(BACKFILL_EVENTS, events=events, noisy=noisy)

    def count_events(self) -> int:
        return int(*self._run("SELECT count(*) FROM events"))

    def cluster_id(self) -> str:
        return self._run("SELECT id FROM cluster")[0]

    def app_ids(self, prefix: str) -> list[str]:
        return self._run("SELECT id FROM apps WHERE name LIKE :'prefix' || '-%'", prefix=prefix)

    def _run(self, script: str, **variables: object) -> list[str]:
        psql = ["psql", "-XqAt", "-F", " ", "--set=ON_ERROR_STOP=1", self._url]
        psql += [f"--set={name}={value}" for name, value in variables.items()]
        return subprocess.check_output(psql, input=script, text=True).splitlines()
