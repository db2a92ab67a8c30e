//! From one release to the next. `N14` and `N15` are Nomad's worked examples, with their timings,
//! but starting before stopping.

use serde_json::json;
use upkeep_manager_core::Input;
use upkeep_model::{Exit, Span, rollout::Stage};
use upkeep_protocol::ExitReason::{Crashed, DeaEvacuation, Stopped};
use upkeep_scenario::scenarios;

use crate::world::World;

const ONE_BY_ONE: &str = r#"{"rollout": {"min_healthy": "2s", "healthy_deadline": "1m"}}"#;
const IN_PAIRS: &str = r#"{"preset": "nomad", "rollout": {"max_parallel": 2}}"#;

pub fn running(instances: u32, settings: &str) -> World {
    let mut world = World::running_with(settings, |_| {});
    world.scale("web", instances);
    (2..instances).for_each(|n| world.runs("a1", &format!("web/{n}:w{n}")));
    world.wait("1m");
    world.transcript();
    world
}

/// The first pair of four is starting.
fn n14() -> World {
    let mut world = running(4, IN_PAIRS);
    world.roll_out("web", "{}");
    assert_eq!(world.transcript(), ["start web/0,1: new_release(2)"]);
    world.starts("a1", "web/0:x0");
    world.starts("a2", "web/1:x1");
    world
}

scenarios! {
    given n14();

    n14_pairs_start_at_0_and_15_and_it_is_done_at_30 {
        wait("5s");
        runs("a1", "web/0:x0") => ["x0 running(5s)"];
        runs("a2", "web/1:x1") => ["x1 running(5s)"];
        wait("10s") => [
            "+10s stop w0 on a1: old_version",
            "+10s stop w1 on a2: old_version",
            "+10s start web/2,3: new_release(2)",
        ];
        exits("w0", Stopped) => ..;
        exits("w1", Stopped) => ..;
        starts("a1", "web/2:x2");
        starts("a1", "web/3:x3");
        wait("5s");
        runs("a1", "web/2:x2") => ..;
        runs("a1", "web/3:x3") => ..;
        wait("10s") => ["+10s stop w2,w3 on a1: old_version"];
        exits("w2", Stopped) => ..;
        leaves("w3", Stopped) => ["conclude web: proven"];
        wait("1s") => ["+1s conclude web: proven"];
    }
    n14_passing_at_5_failing_at_12_and_passing_from_20_is_healthy_at_30 {
        wait("5s");
        runs("a1", "web/0:x0") => ..;
        wait("7s");
        starts("a1", "web/0:x0");
        wait("8s");
        runs("a1", "web/0:x0");
        wait("10s") => ["+10s stop w0 on a1: old_version", "+10s start web/2: new_release(2)"];
    }
    n14_never_passing_fails_at_600_and_leaves_all_four {
        wait("599s");
        wait("1s") => ["+1s conclude web: index 0 was not healthy within 10m"];
        set_stage("web", Stage::Halted);
        wait("1h");
        show("web") => [
            "0 STARTING x0", "1 STARTING x1", "2 RUNNING w2 awaits_turn", "3 RUNNING w3 awaits_turn",
            "0 RUNNING w0", "1 RUNNING w1",
        ];
    }
    n14_the_verdict_at_300_is_given_once_and_blocks_the_rest {
        wait("300s");
        runs("a1", "web/0:x0") => ..;
        runs("a2", "web/1:x1") => ..;
        wait("299s");
        wait("1s") => ["+1s conclude web: index 0 was not healthy within 10m"];
    }
    a_retry_gives_the_turns_their_time_again {
        wait("300s");
        runs("a1", "web/0:x0") => ..;
        wait("10s");
        retry("web") => ["stop w0 on a1: old_version", "start web/2: new_release(2)"];
    }
}

/// The canary of three is healthy.
fn n15(rollout: &str) -> World {
    let mut world = running(3, &format!(r#"{{"preset": "nomad", "rollout": {rollout}}}"#));
    world.roll_out("web", "{}");
    assert_eq!(world.transcript(), ["start web/0: new_release(2)"]);
    world.runs("a2", "web/0:x0");
    world.wait("9s");
    world.transcript();
    world
}

scenarios! {
    given n15(r#"{"canaries": 1}"#);

    n15_four_run_until_the_promotion_and_two_more_are_replaced_after_it {
        wait("1h");
        show_census() => ["3 running", "1 extra"];
        set_stage("web", Stage::Rolling) => ["stop w0 on a1: old_version", "start web/1: new_release(2)"];
        exits("w0", Stopped) => ..;
        runs("a1", "web/1:x1") => ..;
        wait("10s") => ["+10s stop w1 on a2: old_version", "+10s start web/2: new_release(2)"];
        exits("w1", Stopped) => ..;
        runs("a2", "web/2:x2") => ..;
        wait("10s") => ["+10s stop w2 on a1: old_version"];
        exits("w2", Stopped) => ["w2 stopped(code(0))", "conclude web: proven"];
        show_census() => ["3 running"];
    }
    going_back_stops_the_canary_and_nothing_else {
        revert("web") => ["stop x0 on a2: old_version"];
    }
    a_new_manager_still_waits_for_the_promotion {
        new_leader() => ..;
        wait("1h");
    }
    new_indices_begin_with_the_outgoing_release {
        scale("web", 4) => ["start web/3: scaled_up"];
        show_last_start() => ["release 1"];
    }
}

scenarios! {
    given n15(r#"{"canaries": 1, "auto_promote": true}"#);

    healthy_canaries_may_promote_themselves {
        wait("1s") => ["+1s stop w0 on a1: old_version", "+1s start web/1: new_release(2)"];
    }
}

/// Index 0 of two has its turn.
fn begun() -> World {
    let mut world = running(2, ONE_BY_ONE);
    world.roll_out("web", "{}");
    assert_eq!(world.transcript(), ["start web/0: new_release(2)"]);
    world.starts("a2", "web/0:x");
    world
}

scenarios! {
    given begun();

    the_third_crash_fails_it {
        crashes("x") => ..;
        starts_and_crashes("web/0:y") => ..;
        starts_and_crashes("web/0:z") => [
            "z crashed: restart(after=1s crashes=3), told a1",
            "conclude web: index 0 crashed 3 times: exited with status 0",
        ];
        revert("web");
        wait("1h");
        show("web") => ["0 RUNNING w0", "1 RUNNING w1"];
    }
    so_does_the_third_restart_in_place {
        reports("x", json!({"condition": {"restarts": 3, "concern": "exited with status 2"}}))
            => ["conclude web: index 0 crashed 3 times: exited with status 2"];
    }
    so_does_a_port_that_never_opens {
        exits_with("x", Crashed, Exit::NeverReady { port: 80, after: Span::secs(9), elsewhere: vec![] }) => ..;
        show_conclusions() => ["1"];
    }
    so_does_a_missed_deadline {
        reports("x", json!({"condition": {"concern": "503"}}));
        wait("1m") => ["+1m conclude web: index 0 was not healthy within 1m: 503"];
    }
    time_without_the_bus_is_not_the_releases_fault {
        deafen();
        wait("10m");
        hear_again();
        wait("59s");
    }
    a_liveness_check_has_to_have_passed {
        reports("x", json!({"state": "RUNNING", "condition": {"unproven": true}})) => ..;
        wait("9s");
        reports("x", json!({"condition": null})) => ["stop w0 on a1: old_version", "start web/1: new_release(2)"];
    }
    a_replacement_whose_agent_has_fallen_silent_is_not_healthy {
        runs("a2", "web/0:x") => ..;
        silence(&["a2"]);
        wait("4s");
    }
    an_old_instance_that_crashes_before_its_turn_is_healed {
        crashes("w1") => ["w1 crashed: restart(after=0s crashes=1), told a2", "start web/1: crashed(1), prefer a2"];
        show_last_start() => ["release 1"];
        starts("a2", "web/1:v@1");
        runs("a2", "web/1:v@1") => ["v running(0s)"];
    }
    so_is_one_that_crashes_during_its_turn {
        crashes("w0") => ["w0 crashed: restart(after=0s crashes=1), told a1", "start web/0: crashed(1), prefer a1"];
        show_last_start() => ["release 1"];
        starts("a1", "web/0:v@1");
        runs("a2", "web/0:x") => ..;
        wait("2s") => ["+2s stop v on a1: old_version", "+2s start web/1: new_release(2)"];
    }
    and_one_whose_agent_is_lost {
        silence(&["a1"]);
        wait("5s") => ["+5s a1 agent_lost(instances=1 silent=5s)", "+5s start web/0: agent_lost(agent=a1 silent=5s), avoid a1"];
        show_last_start() => ["release 1"];
    }
    and_one_whose_agent_drains {
        exits("w1", DeaEvacuation) => ["start web/1: evacuation, avoid a2"];
        show_last_start() => ["release 1"];
    }
    going_back_does_not_count_on_an_instance_whose_stop_may_still_arrive {
        runs("a2", "web/0:x") => ..;
        wait("2s") => ..;
        revert("web");
        wait("4s") => ["+4s stop x on a2: old_version"];
    }
    an_index_that_relapses_gets_the_old_release_back_and_fails_at_its_deadline {
        runs("a2", "web/0:x") => ..;
        wait("2s") => ..;
        exits("w0", Stopped) => ..;
        runs("a1", "web/1:y") => ..;
        starts("a2", "web/0:x") => ["start web/0: missing"];
        show_last_start() => ["release 1"];
        runs("a1", "web/0:v@1") => ..;
        wait("2s") => ["+2s stop w1 on a2: old_version"];
        exits("w1", Stopped) => ["w1 stopped(code(0))"];
        wait("58s") => ["+58s conclude web: index 0 was not healthy within 1m"];
    }
    after_a_crash_it_has_to_last_three_times_as_long {
        crashes("x") => ..;
        runs("a2", "web/0:y") => ..;
        wait("6s") => ["+6s stop w0 on a1: old_version", "+6s start web/1: new_release(2)"];
    }
    a_standby_goes_on_where_the_leader_was {
        observe(Input::Deposed);
        runs("a2", "web/0:x");
        wait("2s");
        exits("w0", Stopped);
        elect() => ["elected(2)", "start web/1: new_release(2)"];
    }
    so_does_a_manager_that_has_just_started {
        runs("a2", "web/0:x") => ..;
        wait("2s") => ..;
        exits("w0", Stopped) => ..;
        new_leader() => ..;
        wait("5s") => ["+5s start web/1: new_release(2)"];
    }
    a_second_push_replaces_both_earlier_releases_and_can_go_back_to_the_first {
        runs("a2", "web/0:x") => ..;
        wait("2s") => ..;
        exits("w0", Stopped) => ..;
        starts("a1", "web/1:y");
        roll_out("web", "{}") => ["stop y on a1: old_version", "start web/0: new_release(3)"];
        exits("y", Stopped) => ..;
        revert("web") => ["start web/0: reverted(1)"];
        runs("a1", "web/0:v") => ..;
        wait("2s") => ["+2s stop x on a2: old_version"];
    }
}

impl World {
    /// Leaves `x` of release 2 serving at index 0, and release 3 rolling out.
    fn supersedes_a_release_that_stopped_first(&mut self) {
        self.roll_out("web", "{}");
        self.exits("w0", Stopped);
        self.runs("a1", "web/0:x");
        self.wait("2s");
        self.exits("w1", Stopped);
        self.roll_out("web", "{}");
    }
}

scenarios! {
    given running(2, r#"{"rollout": {"min_healthy": "2s", "surge": false}}"#);

    a_revert_stops_nothing_first_for_a_start_that_was_out_of_turn {
        supersedes_a_release_that_stopped_first() => ..;
        leaves("x", DeaEvacuation) => ["start web/0: missing"];
        revert("web") => ["start web/1: reverted(1)"];
        runs("a2", "web/0:v") => ..;
        wait("2s") => ["+2s stop x on a1: old_version"];
    }
}

scenarios! {
    given running(2, r#"{"at_most_one": true, "rollout": {"min_healthy": "2s"}}"#);

    work_that_must_not_run_twice_is_replaced_one_index_at_a_time {
        roll_out("web", "{}") => ["start web/0: new_release(2)", "stop w0 on a1: old_version"];
        exits("w0", Stopped) => ..;
        awaits_clearance("a1", "web/0:x") => ["clear x"];
        runs("a1", "web/0:x") => ..;
        wait("2s") => ["+2s start web/1: new_release(2)", "+2s stop w1 on a2: old_version"];
    }
    no_copy_of_it_is_kept_waiting_behind_a_superseded_release_that_serves {
        supersedes_a_release_that_stopped_first() => ..;
        awaits_clearance("a2", "web/0:v@1") => ["stop v on a2: old_version"];
    }
    its_outgoing_release_is_cleared_too {
        roll_out("web", "{}") => ..;
        crashes("w1") => ..;
        awaits_clearance("a2", "web/1:v@1") => ["clear v"];
    }
}

scenarios! {
    given World::running();

    a_first_release_is_proven_by_its_first_ready_instance {
        stop("web") => ..;
        exits("w0", Stopped) => ..;
        exits("w1", Stopped) => ..;
        roll_out("web", "{}");
        start("web") => ["start web/0,1: app_started"];
        runs("a1", "web/0:x") => ["x running(0s)", "conclude web: proven"];
    }
}
