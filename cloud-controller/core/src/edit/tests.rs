use serde_json::json;
use upkeep_model::{Package, PinnedImage};

use super::*;

struct Edited(App, Patch);

fn patch(value: Value) -> Patch {
    value.as_object().unwrap().clone()
}

fn push(content: &str, manifest: Value) -> Edit {
    let package = Package {
        sha256: content.repeat(64).parse().unwrap(),
        sha1: content.repeat(40).parse().unwrap(),
    };
    Edit::Stage {
        payload: package.into(),
        changes: Changes { manifest: Some(patch(manifest)), settings: Patch::new() },
        start: true,
    }
}

impl Edited {
    fn new() -> Edited {
        let app =
            App::new("1".parse().unwrap(), "web".parse().unwrap(), "operator", Default::default());
        Edited(app, Patch::new())
    }

    fn apply(&mut self, edit: Edit) -> String {
        let applied = apply(edit, &mut self.0, &mut self.1, &"localhost".parse().unwrap());
        applied.map_or_else(|invalid| invalid.to_string(), |done| done.unwrap_or("nothing".into()))
    }
}

#[test]
fn only_a_change_to_the_processes_cuts_a_release() {
    let mut app = Edited::new();
    for (edit, want) in [
        (push("a", json!({})), "command: nothing says how to run the app"),
        (push("a", json!({"command": "x"})), "pushed as release 1"),
        (push("a", json!({"command": "x", "instances": 2})), "pushed"),
        (push("b", json!({"command": "x"})), "pushed as release 2"),
        (Edit::Settings(patch(json!({"instances": 5}))), "scaled to 5 instances"),
        (Edit::Settings(patch(json!({"instances": 5}))), "nothing"),
        (Edit::Settings(patch(json!({"routes": ["a.test"]}))), "routes changed"),
        (Edit::Settings(patch(json!({"env": {"A": "b"}}))), "env changed as release 3"),
        (Edit::Settings(patch(json!({"name": "other"}))), "name: an app cannot be renamed"),
        (Edit::Settings(patch(json!({"restart": {"delay": 1}}))), "restart.delay: \"1\" is not"),
        (Edit::Start, "nothing"),
        (Edit::Stop, "stopped"),
        (Edit::Restart, "restarted as release 4"),
    ] {
        let done = app.apply(edit);
        assert!(
            done == want || want.contains(':') && done.starts_with(want),
            "{done} is not {want}"
        );
    }
}

#[test]
fn a_push_unsets_what_left_the_file_and_keeps_what_was_set_apart_from_it() {
    let mut app = Edited::new();
    app.apply(push("a", json!({"command": "x", "memory": "1G", "env": {"OLD": "1", "KEPT": "1"}})));
    app.apply(Edit::Settings(patch(json!({"instances": 5, "env": {"APART": "1"}}))));
    app.apply(push("a", json!({"command": "x", "env": {"KEPT": "2"}})));
    let want = json!({"command": "x", "instances": 5, "env": {"APART": "1", "KEPT": "2"}});
    assert_eq!(serde_json::to_value(&app.0.spec).unwrap(), want);
    app.apply(push("a", json!({"command": "x"})));
    assert_eq!(serde_json::to_value(&app.0.spec.env).unwrap(), json!({"APART": "1"}));
}

#[test]
fn a_check_may_change_its_kind_and_leave_the_file() {
    let mut app = Edited::new();
    for liveness in
        [json!({"http": "/", "period": "1s"}), json!({"exec": "y"}), json!([{"exec": "z"}])]
    {
        app.apply(push(
            "a",
            json!({"command": "x", "liveness": liveness, "sidecars": {"a": {"command": "y"}}}),
        ));
        assert_eq!(json!(app.0.spec.liveness), liveness);
    }
    app.apply(push("a", json!({"command": "x", "readiness": {"tcp": true}})));
    assert_eq!(app.apply(push("a", json!({"command": "x"}))), "pushed as release 5");
    assert_eq!(json!(app.0.spec), json!({"command": "x"}));
}

#[test]
fn asking_for_what_a_restored_database_has_confirms_it() {
    let mut app = Edited::new();
    app.apply(push("a", json!({"command": "x", "instances": 2})));
    app.0.lost_revision.0 = 1;
    assert_eq!(app.apply(Edit::Start), AFFIRMED);
    assert_eq!(app.apply(Edit::Settings(patch(json!({"instances": 2})))), AFFIRMED);
    assert_eq!(app.apply(Edit::Resume), "nothing");
}

#[test]
fn what_a_revert_keeps_of_a_failed_file_goes_when_it_leaves_the_file() {
    let mut app = Edited::new();
    app.apply(push("a", json!({"command": "x"})));
    app.0.rollout = None;
    let ((number, release), spec) = (app.0.release.clone().unwrap(), app.0.spec.clone());
    let first = Earlier { number, release, spec, manifest: app.1.clone(), proven: true };
    app.apply(push("b", json!({"command": "y", "instances": 2, "routes": ["b.test"]})));
    assert_eq!(app.apply(Edit::Rollback(Box::new(first))), "rolled back to release 1");
    assert_eq!(json!(app.0.spec), json!({"command": "x", "instances": 2, "routes": ["b.test"]}));
    assert_eq!(app.apply(push("c", json!({"command": "z"}))), "pushed as release 3");
    assert_eq!(json!(app.0.spec), json!({"command": "z"}));
}

#[test]
fn a_release_has_one_to_go_back_to_if_the_app_runs_or_sleeps_and_not_if_it_is_stopped() {
    for (edit, from) in [(Edit::Retry, Some(1)), (Edit::Sleep, Some(1)), (Edit::Stop, None)] {
        let mut app = Edited::new();
        app.apply(push("a", json!({"command": "x", "idle_after": "1m"})));
        app.0.rollout = None;
        app.apply(edit);
        app.apply(Edit::Settings(patch(json!({"env": {"A": "b"}}))));
        assert_eq!(app.0.outgoing().map(|(number, _)| *number), from);
    }
}

#[test]
fn a_pace_that_cannot_work_is_refused() {
    for (rollout, field) in [
        (json!({"canaries": 1, "surge": false}), "rollout.canaries: "),
        (json!({"auto_promote": true}), "rollout.auto_promote: "),
        (json!({"min_healthy": "1m", "healthy_deadline": "1m"}), "rollout.min_healthy: "),
        (json!({"progress_deadline": "1m"}), "rollout.progress_deadline: "),
        (json!({"max_parallel": 0}), "rollout.max_parallel: "),
    ] {
        let refusal = Edited::new().apply(push("a", json!({"command": "x", "rollout": rollout})));
        assert!(refusal.starts_with(field), "{refusal}");
    }
}

#[test]
fn work_that_finishes_runs_again_when_it_is_started_again() {
    let mut app = Edited::new();
    app.apply(push("a", json!({"command": "x", "restart": {"when": "never"}})));
    app.apply(Edit::Stop);
    assert_eq!(app.apply(Edit::Start), "started as release 2");
}

#[test]
fn secrets_roll_the_app_and_outlast_pushes_and_rollbacks() {
    let id = |digit: &str| Some(digit.repeat(64).parse::<SecretsId>().unwrap());
    let set = |digit| Edit::Secrets { id: id(digit), done: "set".into(), rolls: true };
    let in_force = |app: &Edited| app.0.release.as_ref().unwrap().1.secrets.clone();
    let earlier = |app: &Edited| {
        let ((number, release), spec) = (app.0.release.clone().unwrap(), app.0.spec.clone());
        Box::new(Earlier { number, release, spec, manifest: app.1.clone(), proven: true })
    };
    let mut app = Edited::new();
    assert_eq!(app.apply(set("1")), "set");
    app.apply(push("a", json!({"command": "x"})));
    let first = earlier(&app);
    app.apply(push("b", json!({"command": "x"})));
    assert_eq!(in_force(&app), id("1"));
    assert_eq!(app.apply(set("2")), "set as release 3");
    app.0.rollout = None;
    assert_eq!(app.apply(Edit::Rollback(first)), "rolled back to release 1 as release 4");
    assert_eq!(in_force(&app), id("2"));

    // A value that breaks the app is reverted, and stays away until it is asked for again.
    app.0.rollout = None;
    let working = earlier(&app);
    app.apply(set("3"));
    app.apply(Edit::Rollback(working));
    assert_eq!(app.apply(Edit::Settings(patch(json!({"instances": 2})))), "scaled to 2 instances");
    assert_eq!((in_force(&app), app.0.secrets.clone()), (id("2"), id("3")));
    assert_eq!(app.apply(push("a", json!({"command": "x"}))), "pushed as release 6");
    assert_eq!(in_force(&app), id("3"));
}

#[test]
fn an_image_is_a_new_release_only_when_its_pin_moves() {
    let push = |digit: &str| {
        let pin = format!("web@sha256:{}", digit.repeat(64)).parse().unwrap();
        let payload = Payload::Images(vec![PinnedImage { reference: "web".parse().unwrap(), pin }]);
        let changes = Changes { manifest: None, settings: patch(json!({"image": "web"})) };
        Edit::Stage { payload, changes, start: true }
    };
    let mut app = Edited::new();
    assert_eq!(app.apply(push("1")), "pushed as release 1");
    assert_eq!(app.apply(push("1")), "pushed");
    assert_eq!(app.apply(push("2")), "pushed as release 2");
    assert_eq!(app.0.version().unwrap().as_str(), "2".repeat(40) + "-2");
    let refusal = app.apply(Edit::Settings(patch(json!({"image": "other"}))));
    assert!(refusal.starts_with("image: another image takes a push"), "{refusal}");
}

#[test]
fn a_build_ties_a_release_to_the_version_of_its_runtime() {
    let mut app = Edited::new();
    let Edit::Stage { payload: Payload::Package { package, .. }, changes, start } =
        push("a", json!({"command": "x", "runtime": "python3"}))
    else {
        unreachable!()
    };
    let payload = Payload::Package { package, built_for: "python3.11".parse().ok() };
    app.apply(Edit::Stage { payload, changes, start });
    for (said, needed) in [(json!("gpu"), "gpu"), (json!(null), "python3.11")] {
        app.apply(Edit::Settings(patch(json!({"runtime": said}))));
        assert_eq!(app.0.desired().needs.runtime.unwrap().as_str(), needed);
    }
}
