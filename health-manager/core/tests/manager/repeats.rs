//! Which complete lists are read. A port that changes unreported shows whether one was.

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use serde_json::json;
use upkeep_protocol::ExitReason::{Crashed, DeaEvacuation, Stopped};

use crate::world::World;

#[test]
fn a_list_is_passed_over_only_if_it_can_hold_no_news() {
    type Step = fn(&mut World);
    let cases: [(&str, Step, bool); 7] = [
        ("nothing has happened", |_| {}, false),
        ("a reported start", |it| it.runs("a1", "api/1:y"), false),
        ("one has vanished", |it| it.vanishes("x"), true),
        ("one is starting", |it| it.starts("a1", "api/1:y"), true),
        (
            "a report was lost",
            |it| {
                it.lose_next_message();
                it.reports("x", json!({"pid": 7}));
            },
            true,
        ),
        (
            "a concern has ended unreported",
            |it| {
                it.reports("x", json!({"condition": {"concern": "slow"}}));
                it.drifts("x", json!({"condition": null}));
            },
            true,
        ),
        (
            "a verdict has not arrived",
            |it| {
                it.crashes("x");
                it.forget_verdicts();
            },
            true,
        ),
    ];
    for (name, step, is_read) in cases {
        let mut world = World::running();
        world.push("api", 2);
        world.runs("a1", "api/0:x");
        step(&mut world);
        world.drifts("w0", json!({"port": 99}));
        world.heartbeat("a1");
        assert_eq!(world.port_of("web") == Some(99), is_read, "{name}");
    }
}

/// Trailing spaces make a heartbeat unlike any before it, so the second manager reads them all.
#[test]
fn passing_over_a_repeat_of_a_baseline_heartbeat_changes_nothing() {
    const INSTANCES: [&str; 6] = ["api/0:a", "api/1:b", "api/1:c", "api/2:d", "web/0:e", "7/0:f"];
    const LISTS: [&[usize]; 6] = [&[0, 1], &[0, 1], &[0], &[2], &[1, 3], &[4, 5]];
    for seed in 0..200 {
        let [passing, reading] = [0, 1].map(|spaces_per_step| {
            let (mut world, mut rng) = (World::running(), Xoshiro256PlusPlus::seed_from_u64(seed));
            world.push("api", 2);
            for step in 0..40 {
                // Most histories keep to a few lists, so that they do repeat.
                let any = rng.random_range(..=(seed as usize % LISTS.len()));
                match rng.random_range(0..12) {
                    0..6 => {
                        let entries =
                            LISTS[any].iter().map(|&n| world.entry(INSTANCES[n], "RUNNING"));
                        let list = json!({"dea": "old", "droplets": Vec::from_iter(entries)});
                        let padding = " ".repeat(step * spaces_per_step);
                        world.raw("dea.heartbeat", &format!("{list}{padding}"));
                    }
                    6 => {
                        let reason = [Crashed, Stopped, DeaEvacuation][rng.random_range(..3usize)];
                        world.baseline_exit(INSTANCES[any], reason);
                    }
                    7 => world.scale("api", rng.random_range(1..4)),
                    _ => world.wait(["1s", "9s", "21s"][rng.random_range(..3usize)]),
                }
                world.show("api");
            }
            world.transcript()
        });
        assert_eq!(passing, reading, "seed {seed}");
    }
}
