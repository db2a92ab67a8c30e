//! Which agents are suspected. The explanations of apps are tested on real clusters.

use upkeep_controller_core::why::Fleet;
use upkeep_model::Failures;
use upkeep_model::Time;

#[test]
fn failures_are_held_against_an_agent_only_if_they_are_confined_to_it() {
    let cases: [(&str, &[_], &[&str]); 6] = [
        ("one index is no pattern", &[("a", "x", false, 1)], &[]),
        (
            "two apps",
            &[("a", "x", false, 1), ("b", "x", false, 1)],
            &["2 instances of 2 apps failed on x"],
        ),
        ("two indices of one app", &[("a", "x", false, 2)], &["2 instances of 1 app failed on x"]),
        (
            "an app that fails everywhere",
            &[("a", "x", false, 5), ("a", "y", false, 1), ("b", "x", false, 1)],
            &[],
        ),
        (
            "a loss clears nobody else, and the larger group comes first",
            &[("a", "x", false, 2), ("a", "y", true, 3)],
            &["3 instances of 1 app went when y was lost", "2 instances of 1 app failed on x"],
        ),
        ("nothing", &[], &[]),
    ];
    for (name, failures, expected) in cases {
        let failures = failures.iter().map(|&(app, agent, with_agent, indices)| Failures {
            app: app.into(),
            agent: agent.parse().unwrap(),
            with_agent,
            indices,
            points_at_agent: false,
        });
        let suspects = suspects(&Vec::from_iter(failures));
        assert_eq!(suspects.len(), expected.len(), "{name}: {suspects:?}");
        for (suspect, start) in suspects.iter().zip(expected) {
            assert!(suspect.what.starts_with(start), "{name}: {suspect:?}");
        }
    }
}

#[test]
fn a_drain_is_advised_only_if_two_apps_point_at_the_agent() {
    for (pointing, is_advised) in [([true, false], false), ([true, true], true)] {
        let failures =
            ["a", "b"].into_iter().zip(pointing).map(|(app, points_at_agent)| Failures {
                app: app.into(),
                agent: "x".parse().unwrap(),
                with_agent: false,
                indices: 1,
                points_at_agent,
            });
        let suspect = suspects(&Vec::from_iter(failures)).remove(0);
        assert_eq!(!suspect.advice.is_empty(), is_advised, "{suspect:?}");
        assert_eq!(suspect.what.contains("may be chance"), !is_advised, "{suspect:?}");
    }
}

fn suspects(failures: &[Failures]) -> Vec<upkeep_api::Suspect> {
    let (apps, unlisted) = Default::default();
    Fleet { now: Time(0), standing: None, apps, unlisted, failures, lost: &[], offers: &[] }
        .explain()
        .suspects
}
