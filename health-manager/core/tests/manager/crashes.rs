//! Counting crashes, backing off, giving up and forgiving.

use std::collections::BTreeSet;

use upkeep_model::{Span, Wait};
use upkeep_protocol::ExitReason::DeaEvacuation;
use upkeep_scenario::{parsed, scenarios};

use crate::world::World;

scenarios! {
    given World::running();

    the_third_crash_waits_and_each_later_one_twice_as_long {
        crashes("w0") => ..;
        starts_and_crashes("web/0:c2") => [
            "c2 crashed: restart(after=0s crashes=2), told a1",
            "start web/0: crashed(2), prefer a1",
        ];
        starts_and_crashes("web/0:c3") => ["c3 crashed: restart(after=1s crashes=3), told a1"];
        wait("1s") => ["+1s start web/0: crashed(3), prefer a1, flapping"];
        starts_and_crashes("web/0:c4") => ["c4 crashed: restart(after=2s crashes=4), told a1"];
        wait("2s") => ["+2s start web/0: crashed(4), prefer a1, flapping"];
        starts_and_crashes("web/0:c5") => ["c5 crashed: restart(after=4s crashes=5), told a1"];
        wait("1s");
        show("web") => ["0 FLAPPING back_off(crashes=5 remaining=3s)", "1 RUNNING w1"];
        show_stored() => ["web/0 crashed 5x, waits 3s"];
    }
    a_crash_seen_only_in_a_heartbeat_counts_once {
        lose_next_message();
        crashes("w0");
        heartbeat("a1") => [
            "w0 crashed: restart(after=0s crashes=1), told a1",
            "start web/0: crashed(1), prefer a1",
        ];
        forget_verdicts();
        heartbeat("a1");
        show_stored() => ["web/0 crashed 1x"];
    }
    a_crash_whose_exit_comes_after_the_heartbeat_counts_once {
        overtaken(|world| world.crashes("w0"), |world| world.heartbeat("a1")) => ..;
        show_stored() => ["web/0 crashed 1x"];
    }
    a_new_leader_knows_a_counted_crash_by_the_stored_history {
        lose_next_message();
        crashes("w0");
        heartbeat("a1") => ..;
        forget_verdicts();
        new_leader() => ["pull a1", "pull a2", "elected(2)", "tell a1 of w0: restart(after=0s crashes=1)"];
        wait("5s") => ["+5s start web/0: missing"];
        show_stored() => ["web/0 crashed 1x"];
    }
    a_new_leader_knows_a_forgiven_crash_by_the_agents_word {
        crashes("w0") => ..;
        retry("web");
        new_leader() => ["pull a1", "pull a2", "elected(2)"];
        show_stored();
    }
    a_crash_that_no_leader_saw_is_counted_by_the_next_at_once {
        lose_next_message();
        crashes("w0");
        new_leader() => [
            "pull a1", "pull a2", "elected(2)",
            "w0 crashed: restart(after=0s crashes=1), told a1",
            "start web/0: crashed(1), prefer a1",
        ];
    }
    crashes_are_forgotten_after_ten_quiet_minutes {
        crashes("w0") => ..;
        runs("a1", "web/0:x") => ..;
        wait("10m");
        show_stored() => ["web/0 crashed 1x"];
        wait("1s");
        show_stored();
        crashes("x") => [
            "x crashed: restart(after=0s crashes=1), told a1", "start web/0: crashed(1), prefer a1",
        ];
    }
    a_fault_of_the_platform_is_not_counted_and_moves_the_instance {
        platform_fails("w0")
            => ["w0 crashed: replace(0s), told a1", "start web/0: platform_fault, avoid a1"];
        show_stored();
    }
    repeated_faults_of_the_platform_pause_until_an_instance_is_ready {
        platform_fails("w0") => ..;
        starts("a2", "web/0:x");
        platform_fails("x") => ["x crashed: replace(500ms), told a2"];
        show("web") => ["0 DOWN platform_retry(500ms)", "1 RUNNING w1"];
        wait("500ms") => ["+500ms start web/0: platform_fault, avoid a2"];
        starts("a1", "web/0:y");
        platform_fails("y") => ["y crashed: replace(1s), told a1"];
        runs("a2", "web/0:z") => ..;
        platform_fails("z")
            => ["z crashed: replace(0s), told a2", "start web/0: platform_fault, avoid a2"];
    }
}

pub const BACKING_OFF: &str = r#"{"restart": {"immediate": 0, "delay": "1m", "max_delay": "90s",
    "attempts": 2, "noise": "0%"}}"#;

/// `w0` has just crashed, and waits a minute. A third crash would be its last.
pub fn backing_off() -> World {
    let mut world = World::running_with(BACKING_OFF, |_| {});
    world.crashes("w0");
    assert_eq!(world.transcript(), ["w0 crashed: restart(after=1m crashes=1), told a1"]);
    world
}

pub fn given_up() -> World {
    let mut world = backing_off();
    world.starts_and_crashes("web/0:c2");
    world.starts_and_crashes("web/0:c3");
    world.transcript();
    world
}

scenarios! {
    given backing_off();

    the_delay_stops_at_its_cap_and_the_restarts_at_their_limit {
        wait("1m") => ["+1m start web/0: crashed(1), prefer a1, flapping"];
        starts_and_crashes("web/0:c2") => ["c2 crashed: restart(after=1m30s crashes=2), told a1"];
        wait("90s") => ["+1m30s start web/0: crashed(2), prefer a1, flapping"];
        starts_and_crashes("web/0:c3") => ["c3 crashed: give_up(3), told a1"];
        show("web") => ["0 FLAPPING gave_up(3)", "1 RUNNING w1"];
    }
    each_index_has_its_own_count {
        crashes("w1") => ["w1 crashed: restart(after=1m crashes=1), told a2"];
    }
    a_retry_starts_a_waiting_index_and_leaves_the_healthy_one {
        retry("web") => ["start web/0: retried"];
        show_stored();
        starts_and_crashes("web/0:x") => ["x crashed: restart(after=1m crashes=1), told a1"];
    }
    a_new_release_clears_the_history {
        release("web") => ["start web/0,1: new_release(2)"];
        show_stored();
    }
    an_unrelated_edit_does_not_end_the_wait {
        scale("web", 3) => ["start web/2: scaled_up"];
        show_stored() => ["web/0 crashed 1x, waits 1m"];
    }
    an_index_that_is_scaled_away_takes_its_wait_with_it {
        scale("web", 0) => ["stop w1 on a2: index_too_high(0)"];
        show_stored();
        scale("web", 1) => ["stop w1 on a2: again", "start web/0: scaled_up"];
    }
    an_instance_at_the_index_cancels_the_delayed_restart {
        runs("a2", "web/0:x") => ["x running(0s)"];
        show_stored() => ["web/0 crashed 1x"];
        wait("5m");
    }
    earlier_crashes_do_not_delay_an_evacuation {
        runs("a2", "web/0:x") => ..;
        exits("x", DeaEvacuation) => ["start web/0: evacuation, avoid a2"];
    }
}

scenarios! {
    given given_up();

    giving_up_outlasts_the_memory_of_crashes {
        wait("30m");
        show_stored() => ["web/0 crashed 3x, gave up"];
    }
    a_retry_starts_an_index_that_was_given_up {
        retry("web") => ["start web/0: retried"];
        show_stored();
    }
}

#[test]
fn noise_spreads_the_restarts_of_indices_that_crashed_together() {
    let mut world = World::running();
    world.push_with("api", 40, r#"{"restart": {"immediate": 0, "delay": "10s"}}"#);
    for index in 0..40 {
        world.starts_and_crashes(&format!("api/{index}:c{index}"));
    }
    let delays = world.view(&parsed("api")).0.into_iter().map(|slot| match slot.wait {
        Some(Wait::BackOff { remaining, .. }) => remaining,
        other => panic!("{other:?}"),
    });
    let delays: BTreeSet<Span> = delays.collect();
    assert!(delays.len() > 30, "{delays:?}");
    assert!((Span::secs(9)..Span::secs(10)).contains(delays.first().unwrap()), "{delays:?}");
    assert!((Span::secs(10)..=Span::secs(11)).contains(delays.last().unwrap()), "{delays:?}");
}
