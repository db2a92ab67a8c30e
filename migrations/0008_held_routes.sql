-- First, as it takes the strongest lock: taken later, that could deadlock with an edit.
DROP INDEX apps_routes;

-- `apps.routes` a row at a time, so that a page of routes or a host is found without reading every app.
CREATE TABLE held_routes (
    route  text   COLLATE "C",
    app_id bigint REFERENCES apps,
    PRIMARY KEY (route, app_id)
);
CREATE INDEX held_routes_by_host ON held_routes (split_part(route, '/', 1));
INSERT INTO held_routes SELECT DISTINCT unnest(routes), id FROM apps WHERE state <> 'DELETED';

CREATE FUNCTION follow_routes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM held_routes WHERE route = ANY(OLD.routes) AND app_id = OLD.id;
    INSERT INTO held_routes SELECT DISTINCT unnest(NEW.routes), NEW.id WHERE NEW.state <> 'DELETED';
    RETURN NULL;
END $$;
CREATE TRIGGER new_app_has_routes AFTER INSERT ON apps
    FOR EACH ROW WHEN (NEW.routes <> '{}') EXECUTE FUNCTION follow_routes();
CREATE TRIGGER routes_change AFTER UPDATE ON apps
    FOR EACH ROW WHEN (NEW.routes <> OLD.routes OR (NEW.state = 'DELETED') <> (OLD.state = 'DELETED'))
    EXECUTE FUNCTION follow_routes();
