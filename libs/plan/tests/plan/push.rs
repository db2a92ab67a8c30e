use std::cell::Cell;

use upkeep_api::{MAX_PLAN_ROWS, Turnover};
use upkeep_controller_core::edit::{self, Edit, Patch};
use upkeep_model::{AgentId, App};
use upkeep_scenario::{parsed, sample_app};

use crate::fleet::Fleet;

fn edited(fleet: &mut Fleet, settings: &str) -> App {
    let (mut app, patch) = (fleet.first_app().clone(), serde_json::from_str(settings).unwrap());
    edit::apply(Edit::Settings(patch), &mut app, &mut Patch::new(), &parsed("localhost")).unwrap();
    app
}

fn plan(mut fleet: Fleet, settings: &str) -> Turnover {
    let app = edited(&mut fleet, settings);
    upkeep_plan::push(fleet.0, vec![app], &|| false).remove(0)
}

fn lines(it: &Turnover) -> Vec<String> {
    let name = |agent: &Option<AgentId>| agent.as_ref().map_or("-".into(), AgentId::to_string);
    let steps = it.steps.iter().map(|it| {
        let canary = if it.canary { " canary" } else { "" };
        format!("{}: #{} {}>{}{canary}", it.batch, it.index, name(&it.from), name(&it.to))
    });
    let waits = it.waiting.iter().map(|it| format!("{} wait: {}", it.indices.len(), it.note));
    let promotion = it.promote_after.map(|batch| format!("promote after {batch}"));
    steps.chain(promotion).chain(waits).chain(it.failure.clone()).collect()
}

#[test]
fn each_kind_of_push_takes_its_own_steps() {
    const FULL: &str = "no room: less than 100M of memory free (2 agents)";
    let no_room = format!("1 wait: {FULL}");
    let reverts =
        format!("index 0 was not healthy within 5m10s: {FULL}; the app would go back to release 1");
    let by_one = r#""command": "new", "rollout": {"max_parallel": 1, "min_healthy": "5s""#;
    let cases: [(&str, u32, String, &[&str]); 9] = [
        ("no change", 300, "{}".into(), &[]),
        ("scaling up", 200, r#"{"instances": 5}"#.into(), &["1: #2 ->a1", "1: #3 ->a2", &no_room]),
        ("scaling down", 300, r#"{"instances": 1}"#.into(), &["1: #1 a2>-"]),
        ("all at once", 300, r#"{"command": "new"}"#.into(), &["1: #0 a1>a1", "1: #1 a2>a2"]),
        ("one by one", 300, format!("{{{by_one}}}}}"), &["1: #0 a1>a1", "2: #1 a2>a2"]),
        ("a surge needs spare room", 100, format!("{{{by_one}}}}}"), &[&no_room, &reverts]),
        (
            "stopping first needs none",
            100,
            format!(r#"{{{by_one}, "surge": false}}}}"#),
            &["1: #0 a1>a1", "2: #1 a2>a2"],
        ),
        (
            "a canary",
            300,
            format!(r#"{{{by_one}, "canaries": 1}}}}"#),
            &["1: #0 a1>a1 canary", "2: #1 a2>a2", "promote after 1"],
        ),
        (
            "a canary that promotes itself",
            300,
            format!(r#"{{{by_one}, "canaries": 1, "auto_promote": true}}}}"#),
            &["1: #0 a1>a1 canary", "2: #1 a2>a2"],
        ),
    ];
    for (name, megabytes, settings, want) in cases {
        let fleet = Fleet::of(2, megabytes).running("web", r#"{"memory": "100M"}"#, &[1, 2]);
        assert_eq!(lines(&plan(fleet, &settings)), want, "{name}");
    }
}

#[test]
fn a_later_app_finds_the_room_that_an_earlier_one_leaves() {
    let apps = ["one", "two"].map(|name| sample_app(name, r#"{"memory": "100M", "instances": 2}"#));
    let plans = upkeep_plan::push(Fleet::of(3, 100).0, apps.into(), &|| false);
    assert_eq!(lines(&plans[0]), ["1: #0 ->a1", "1: #1 ->a2"]);
    let no_room = "1 wait: no room: less than 100M of memory free (3 agents)";
    assert_eq!(lines(&plans[1]), ["1: #0 ->a3", no_room]);
}

#[test]
fn a_long_plan_counts_every_step_lists_the_first_and_spreads_evenly() {
    let fleet = Fleet::of(6, 100_000).running("web", "{}", &[1]).running("other", "{}", &[2; 500]);
    let turnover = plan(fleet, r#"{"instances": 1201}"#);
    assert_eq!((turnover.starts, turnover.steps.len()), (1200, MAX_PLAN_ROWS));
    let on_the_fullest = turnover.steps.iter().filter(|it| it.to == Some(parsed("a2")));
    assert_eq!(on_the_fullest.count(), MAX_PLAN_ROWS / 6);
}

#[test]
fn of_the_largest_app_what_fits_starts_and_the_rest_waits() {
    let turnover =
        plan(Fleet::of(3, 100_000).running("web", "{}", &[1]), r#"{"instances": 10000}"#);
    assert_eq!((turnover.starts, turnover.waiting[0].indices.len()), (2999, 7000));
    assert_eq!(turnover.waiting[0].note, "no room: no room for another instance (3 agents)");
}

#[test]
fn a_plan_that_runs_out_of_time_says_so() {
    let mut fleet = Fleet::of(2, 1000).running("web", "{}", &[1; 100]);
    let app = edited(&mut fleet, r#"{"command": "new", "rollout": {"max_parallel": 1}}"#);
    let looks = Cell::new(0);
    let is_late = || looks.replace(looks.get() + 1) > 150;
    let turnover = upkeep_plan::push(fleet.0, vec![app], &is_late).remove(0);
    assert!(turnover.is_cut_short && (1..100).contains(&turnover.replaces), "{turnover:?}");
}

#[test]
fn a_rollout_of_10000_instances_on_1000_agents() {
    let places = Vec::from_iter((0..10_000).map(|index| index % 1000 + 1));
    let fleet = Fleet::of(1000, 10_000).running("web", r#"{"memory": "100M"}"#, &places);
    let turnover = plan(fleet, r#"{"command": "new", "rollout": {"max_parallel": "25%"}}"#);
    assert_eq!((turnover.replaces, turnover.batches), (10_000, 4));
}
