//! Questions to the manager, and its figures.

use upkeep_manager_core::{Action, Config, Input, Manager};
use upkeep_model::Time;
use upkeep_protocol::{Answer, ExitReason::Stopped, Query};
use upkeep_scenario::{parsed, scenarios};

use crate::{crashes::backing_off, world::World};

scenarios! {
    given backing_off();

    status_lists_the_flapping_indices_of_the_version_asked_for {
        ask_status("web", 1, "FLAPPING") => ["answer ([(index=0 since=1060)])"];
        ask_status("web", 2, "FLAPPING") => ["answer ([])"];
    }
    status_lists_the_crashes_of_any_version_until_they_are_reaped {
        ask_status("web", 2, "CRASHED") => ["answer ([(instance=w0 since=1060)])"];
        vanishes("w0");
        heartbeat("a1");
        ask_status("web", 1, "CRASHED") => ["answer ([])"];
    }
    status_has_no_answer_for_an_unknown_app_or_state {
        ask_status("api", 1, "CRASHED")
            => ["ignored healthmanager.status: this manager knows no app api"];
        ask_status("web", 1, "RUNNING") => ["malformed healthmanager.status"];
    }
}

scenarios! {
    given World::running();

    health_counts_running_indices_of_each_version_once {
        runs("a2", "web/0:twin") => ..;
        release("web") => ..;
        starts("a1", "web/0:x");
        ask_health(&[("web", 1), ("api", 1), ("web", 2)]) => [
            "web@1: 2", "web@2: 0", "ignored healthmanager.health: this manager knows no app api",
        ];
        leaves("w1", Stopped);
        ask_health(&[("web", 1)]) => ["web@1: 1"];
    }
    only_the_leader_answers_at_once {
        observe(Input::Deposed);
        ask_health(&[("web", 1)]);
        ask_status("web", 1, "CRASHED");
    }
    a_controller_can_ask_what_runs_and_where {
        raw("healthmanager.query.default", r#"{"running": ["api", "web"]}"#) => ["answer [(failed=0 running=0 succeeded=0) (failed=0 running=2 succeeded=0)]"];
        raw("healthmanager.query.default", r#"{"agents": "web"}"#) => ["answer [a1 a2]"];
    }
    the_figures_follow_every_change_and_return_to_nothing {
        push_with("api", 3, r#"{"memory": "64M", "runtime": "ruby"}"#) => ..;
        starts("a1", "api/0:x");
        runs("a1", "7/0:stray") => ..;
        crashes("w0") => ..;
        show_census() => ["1 running", "1 starting", "3 missing", "1 extra", "1 crashed"];
        set("api", r#"{"runtime": "node"}"#);
        stop("api") => ..;
        delete("web") => ..;
        show_census() => ["3 extra", "1 crashed"];
        goodbye("a1") => ..;
        goodbye("a2") => ..;
        show_census();
    }
}

#[test]
fn a_large_app_is_viewed_page_by_page() {
    let mut world = World::running();
    world.scale("web", 1200);
    world.baseline("web/90000:far", "RUNNING");
    let (slots, extras) = world.view(&parsed("web"));
    assert!(slots.iter().map(|slot| slot.index.0).eq(0..1200));
    assert!(extras.iter().map(|slot| slot.index.0).eq([90_000]));
}

#[test]
fn a_manager_announces_itself_on_each_connection_even_as_a_standby() {
    let mut manager = Manager::new(Config::new(parsed("ours")), 0, Time(0));
    for now in [Time(0), Time(1)] {
        manager.observe(now, Input::Connected);
        let subjects = manager.decide(now).into_iter().map(|action| match action {
            Action::Publish(message) => message.subject(),
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(subjects), ["healthmanager.start", "healthmanager.echo"]);
    }
}

#[test]
fn one_answer_has_the_views_of_as_many_apps_as_fit() {
    let mut world = World::running();
    world.push("api", 498);
    world.push("large", 1200);
    let mut sizes = |apps: &[&str]| {
        let question = Query::Views(apps.iter().copied().map(parsed).collect());
        let Some(Answer::Views(views)) = world.ask(question) else { panic!("no answer") };
        Vec::from_iter(views.iter().map(|view| (view.slots.len(), view.more.is_some())))
    };
    assert_eq!(sizes(&["web", "api", "web"]), [(2, false), (498, false)]);
    assert_eq!(sizes(&["unknown", "web", "large"]), [(0, false), (2, false)]);
    assert_eq!(sizes(&["large", "web"]), [(500, true)]);
}
