//! The choice of agent, and what follows its answer.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;
use upkeep_model::{Epoch, Refusal};
use upkeep_scenario::{parsed, scenarios};

use crate::world::World;

scenarios! {
    given World::new();

    starts_that_one_agent_refuses_are_spread_over_the_others {
        ours("a1", 4096);
        ours("a2", 4096);
        ours("a3", 4096);
        start(&[0, 1, 2, 3, 4, 5, 6, 7]) => ..;
        refuses("a1", Refusal::Unreachable) => ["ask a3 web/0"];
        refuses("a1", Refusal::Unreachable) => ["ask a2 web/3"];
        refuses("a1", Refusal::Unreachable) => ["ask a3 web/6"];
    }
    with_no_agent_there_is_no_room {
        start(&[0, 1]) => ["try1 [0 1] no room []"];
        start_with(json!({"upkeep": null}))
            => ["START for app web: no room: no agent is advertising"];
    }
    no_room_counts_the_agents_that_each_cause_rules_out {
        ours("a1", 255);
        ours("a2", 0);
        ours_with("a3", 4096, json!({"prod": true}));
        ours_with("a4", 4096, json!({"upkeep": {"instances": 100}}));
        ours_with("a5", 4096, json!({"upkeep": {"leaving": true}}));
        start(&[0]) => ["try1 [0] no room [[memory(256M) 2] [prod_only 1] [full 1] [leaving 1]]"];
    }
    only_an_agent_with_the_runtime_is_chosen {
        release(r#"{"runtime": "ruby"}"#);
        ours("a1", 4096);
        start(&[0]) => ["try1 [0] no room [[runtime(ruby) 1]]"];
        ours_with("a2", 256, json!({"runtimes": ["node", "ruby"]}));
        start(&[0]) => ["ask a2 web/0"];
    }
    a_prod_app_may_use_both_kinds_of_agent {
        release(r#"{"prod": true}"#);
        ours_with("a1", 4096, json!({"prod": true}));
        ours("a2", 4096);
        start(&[0, 1]) => ["ask a1 web/0", "ask a2 web/1"];
    }
    an_app_is_spread_over_agents_whatever_their_size {
        ours("a1", 1024);
        ours("a2", 4096);
        start(&[0, 1, 2, 3]) => ["ask a2 web/0", "ask a1 web/1", "ask a2 web/2", "ask a1 web/3"];
    }
    the_spread_counts_what_already_runs {
        ours("a1", 4096);
        ours_with("a2", 1024, json!({"upkeep": {"instances": 50}}));
        start_with(json!({"indices": [2, 3, 4], "upkeep": {"spread": {"a1": 2}}}))
            => ["ask a2 web/2", "ask a2 web/3", "ask a1 web/4"];
    }
    zones_are_balanced_before_agents {
        ours_with("a1", 4096, json!({"upkeep": {"zone": "east"}}));
        ours_with("a2", 4096, json!({"upkeep": {"zone": "east"}}));
        ours_with("a3", 4096, json!({"upkeep": {"zone": "west"}}));
        start(&[0, 1, 2, 3]) => ["ask a1 web/0", "ask a3 web/1", "ask a2 web/2", "ask a3 web/3"];
    }
    a_replacement_is_offered_to_its_agent_first_even_if_that_looks_full {
        ours("a1", 0);
        ours("a2", 4096);
        start_with(json!({"indices": [0], "upkeep": {"agent": "a1", "spread": {"a1": 5}}}))
            => ["ask a1 web/0"];
        refuses("a1", Refusal::Full) => ["ask a2 web/0"];
    }
    an_avoided_agent_is_still_better_than_none {
        ours("a1", 4096);
        ours("a2", 256);
        start_with(json!({"indices": [0, 1], "upkeep": {"avoid": ["a1"]}}))
            => ["ask a2 web/0", "ask a1 web/1"];
    }
    an_index_that_has_failed_on_two_agents_tries_a_third_and_then_the_one_it_failed_on_first {
        ours("a1", 4096);
        ours("a2", 4096);
        ours("a3", 4096);
        start_with(json!({"indices": [0], "upkeep": {"avoid": ["a2", "a1"]}})) => ["ask a3 web/0"];
        refuses("a3", Refusal::Full) => ["ask a2 web/0"];
    }
    our_agents_come_before_baseline_deas_which_are_not_waited_for {
        baseline("old", 4096);
        ours("a1", 256);
        start_with(json!({"indices": [0, 1], "upkeep": {"agent": "old"}}))
            => ["ask a1 web/0", "tell old web/1", "try1 [1] on old"];
        accepts("a1") => ["try1 [0] on a1"];
    }
    what_was_just_placed_is_deducted {
        ours("a1", 600);
        start(&[0, 1, 2, 3])
            => ["ask a1 web/0", "ask a1 web/1", "try1 [2 3] no room [[memory(256M) 1]]"];
    }
    an_app_with_no_memory_limit_still_takes_a_place {
        release(r#"{"memory": null}"#);
        ours_with("a1", 10, json!({"upkeep": {"max_instances": 1}}));
        start(&[0, 1]) => ["ask a1 web/0", "try1 [1] no room [[full 1]]"];
    }
    an_advertisement_that_crosses_a_start_does_not_undo_its_deduction {
        ours("a1", 600);
        start(&[0]) => ..;
        ours("a1", 600);
        show_offers() => ["a1 344M"];
        accepts("a1") => ..;
        ours("a1", 600);
        show_offers() => ["a1 600M"];
    }
    a_refusal_moves_to_the_next_agent_at_once {
        ours("a1", 4096);
        ours("a2", 1024);
        start(&[0]) => ["ask a1 web/0"];
        refuses("a1", Refusal::Full) => ["ask a2 web/0"];
        refuses("a2", Refusal::StillStopping) => ["try1 [0] no room [[full 1] [still_stopping 1]]"];
    }
    an_agent_that_does_not_answer_is_left_out_until_it_advertises_again {
        ours("a1", 4096);
        ours("a2", 1024);
        start(&[0]) => ..;
        refuses("a1", Refusal::Unreachable) => ["ask a2 web/0"];
        start(&[1]) => ["ask a2 web/1"];
        ours("a1", 4096);
        start(&[2]) => ["ask a1 web/2"];
    }
    a_deposed_leaders_start_is_not_offered_around {
        ours("a1", 4096);
        ours("a2", 1024);
        start(&[0]) => ..;
        refuses("a1", Refusal::OldLeader) => ["START for app web: a1 follows a newer manager"];
    }
    a_second_request_for_a_slot_in_flight_goes_to_no_second_agent {
        ours("a1", 4096);
        ours("a2", 4096);
        start(&[0]) => ["ask a1 web/0"];
        start(&[0]);
        refuses("a1", Refusal::Unreachable) => ["ask a2 web/0"];
        accepts("a2") => ["try2 [0] on a2"];
    }
    a_restart_that_overtakes_the_answer_to_the_first_start_is_not_lost {
        ours("a1", 256);
        ours("a2", 256);
        start(&[0]) => ["ask a1 web/0"];
        start_with(json!({"upkeep": {"agent": "a1"}}));
        accepts("a1") => ["ask a1 web/0"];
        accepts("a1") => ["try2 [0] on a1"];
    }
    a_repeat_of_the_same_attempt_is_asked_once {
        ours("a1", 4096);
        start(&[0]) => ..;
        start_with(json!({"upkeep": {"attempt": "try1"}}));
        accepts("a1") => ["try1 [0] on a1"];
    }
    an_advertisement_lasts_ten_seconds_or_as_long_as_it_says_up_to_a_day {
        baseline("usual", 1);
        baseline_with("slow", 1, json!({"lifetime": 600}));
        baseline_with("ever", 1, json!({"lifetime": 1e300}));
        baseline_with("never", 1, json!({"lifetime": -1}));
        wait("9999ms");
        show_offers() => ["ever 1M", "slow 1M", "usual 1M"];
        wait("1ms");
        show_offers() => ["ever 1M", "slow 1M"];
        wait("590s");
        show_offers() => ["ever 1M"];
        wait("24h");
        start(&[0]) => ["try1 [0] no room []"];
    }
    only_our_agents_build {
        baseline("old", 4096);
        show_builder() => ["[]"];
        ours("a1", 1);
        show_builder() => ["a1"];
    }
}

#[test]
fn a_new_leader_that_repeats_a_start_in_flight_is_not_fenced_by_the_old_epoch() {
    let mut world = World::with_an_agent();
    world.start(&[0]);
    world.start_with(json!({"upkeep": {"epoch": 2}}));
    world.refuses("a1", Refusal::OldLeader);
    let order = world.starts.pop().unwrap().upkeep.unwrap();
    assert_eq!((order.epoch, order.attempt), (Some(Epoch(2)), Some(parsed("try2"))));
}

#[test]
fn one_request_for_many_places_them_as_a_request_for_each_would() {
    for seed in 0..200 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (mut together, mut apart, mut spread) = (World::new(), World::new(), BTreeMap::new());
        for agent in (0..6).map(|n| format!("a{n}")) {
            let (megabytes, zone) =
                (512 * rng.random_range(1..4), rng.random_range(0..3).to_string());
            let changes = json!({"upkeep": {"zone": zone, "instances": rng.random_range(0..3)}});
            for world in [&mut together, &mut apart] {
                world.ours_with(&agent, megabytes, changes.clone());
            }
            spread.insert(agent, rng.random_range(0..2));
        }
        let avoid = [format!("a{}", rng.random_range(0..9))];
        let indices = Vec::from_iter(0..8);
        together
            .start_with(json!({"indices": indices, "upkeep": {"spread": spread, "avoid": avoid}}));
        let mut lines = Vec::new();
        for index in indices {
            apart.start_with(
                json!({"indices": [index], "upkeep": {"spread": spread, "avoid": avoid}}),
            );
            let [line] = &apart.transcript()[..] else { panic!("one agent is asked") };
            *spread.get_mut(line.split(' ').nth(1).unwrap()).unwrap() += 1;
            lines.push(line.clone());
        }
        assert_eq!(together.transcript(), lines, "seed {seed}");
    }
}
