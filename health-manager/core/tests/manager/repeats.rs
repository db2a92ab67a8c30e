//! Which complete lists are read. A port that changes unreported shows whether one was.

use serde_json::json;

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
