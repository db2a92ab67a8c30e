//! The order and pace of starts, and the wait for room.

use upkeep_protocol::ExitReason::DeaEvacuation;
use upkeep_scenario::scenarios;

use crate::world::World;

/// One start a second, after a burst of three.
pub fn slow_queue() -> World {
    World::running_with("{}", |config| (config.start_rate, config.start_burst) = (1, 3))
}

scenarios! {
    given slow_queue();

    a_burst_goes_at_once_and_the_rest_at_the_rate {
        push("api", 5) => ["start api/0-2: new_release(1)"];
        placed_on("old");
        show_census() => ["2 running", "5 missing", "2 queued"];
        wait("3s") => ["+1s start api/3: new_release(1)", "+2s start api/4: new_release(1)"];
    }
    evacuations_go_first_and_then_apps_with_nothing_running {
        push("burst", 3) => ..;
        placed_on("old");
        scale("web", 3);
        push("api", 1);
        exits("w1", DeaEvacuation);
        wait("3s") => [
            "+1s start web/1: evacuation, avoid a2",
            "+2s start api/0: new_release(1)",
            "+3s start web/2: scaled_up",
        ];
    }
    equal_apps_take_turns_in_order_of_arrival {
        push("zoo", 5) => ["start zoo/0-2: new_release(1)"];
        placed_on("old");
        push("api", 1);
        wait("3s") => [
            "+1s start zoo/3: new_release(1)",
            "+2s start api/0: new_release(1)",
            "+3s start zoo/4: new_release(1)",
        ];
    }
    a_queued_start_is_dropped_if_it_is_no_longer_needed {
        push("api", 6) => ..;
        placed_on("old");
        starts("a1", "api/3:x");
        scale("api", 5);
        wait("3s") => ["+1s start api/4: new_release(1)"];
    }
    a_queued_start_goes_out_for_the_release_of_that_moment {
        push("burst", 3) => ..;
        placed_on("old");
        push("api", 1);
        release("api");
        wait("3s") => ["+1s start api/0: new_release(2)"];
    }
    stops_are_not_queued {
        push("api", 9) => ..;
        stop("web") => ["stop w0 on a1: app_stopped", "stop w1 on a2: app_stopped"];
    }
}

scenarios! {
    given World::running();

    by_default_a_full_agents_worth_goes_at_once_and_the_rest_in_batches {
        push("api", 1032) => ["start api/0-1023: new_release(1)"];
        wait("100ms") => [
            "+25ms start api/1024-1028: new_release(1)",
            "+50ms start api/1029-1031: new_release(1)",
        ];
    }
    a_long_wait_for_room_is_told_once_and_spends_nobodys_burst {
        push("big", 3000) => ["start big/0-1023: new_release(1)"];
        no_room() => ["big waiting(indices=3000 why=room([]))"];
        push("api", 1000) => ["start api/0-999: new_release(1)"];
        wait("1s");
    }
    no_room_is_a_visible_wait_that_ends_when_room_appears {
        push_with("big", 1, r#"{"memory": "1G"}"#) => ..;
        no_room() => ["big waiting(indices=1 why=room([]))"];
        show("big") => ["0 DOWN room([])"];
        wait("10s");
        advertise(1023);
        advertise(1024) => ["start big/0: again"];
    }
    a_little_room_wakes_only_what_fits {
        push_with("big", 5, r#"{"memory": "1G"}"#) => ..;
        no_room() => ..;
        push_with("huge", 1, r#"{"memory": "1G"}"#) => ..;
        no_room() => ..;
        advertise(2500) => ["start big/0,1: again"];
    }
    room_without_the_runtime_wakes_nothing {
        push_with("api", 1, r#"{"runtime": "ruby"}"#) => ..;
        no_room() => ..;
        advertise(4096);
    }
    room_that_appeared_while_the_answer_was_on_its_way_is_not_missed {
        push("api", 1) => ..;
        advertise(4096);
        no_room() => ["api waiting(indices=1 why=room([]))", "start api/0: again"];
        no_room();
    }
    no_room_is_tried_again_now_and_then_and_told_once {
        push("api", 1) => ..;
        no_room() => ..;
        wait("30s") => ["+30s start api/0: again"];
        no_room();
    }
    a_retry_ends_the_wait_for_room {
        push("api", 1) => ..;
        no_room() => ..;
        retry("api") => ["start api/0: retried"];
    }
    a_release_that_needs_less_ends_the_wait_for_room {
        push_with("big", 1, r#"{"memory": "1G"}"#) => ..;
        no_room() => ..;
        set("big", r#"{"memory": "64M"}"#);
        release("big") => ["start big/0: new_release(2)"];
    }
    the_answer_to_an_earlier_attempt_is_ignored {
        push("api", 1) => ..;
        wait("3s") => ..;
        no_room_for_the_start_before();
        show("api") => ["0 DOWN controller"];
    }
}

#[test]
fn with_no_rate_limit_the_controllers_set_the_pace() {
    let mut world = World::running_with("{}", |it| (it.start_rate, it.start_burst) = (9999, 9999));
    world.push("first", 2049);
    world.push("second", 2048);
    world.push("third", 1);
    let halves = ["start first/0-2047: new_release(1)", "start second/0-2047: new_release(1)"];
    assert_eq!(world.transcript(), halves);
    world.placed_on("old");
    assert_eq!(world.transcript(), ["start third/0: new_release(1)"]);
}
