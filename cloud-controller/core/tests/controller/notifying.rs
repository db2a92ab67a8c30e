//! What is worth a notification, and what is a repeat.

use upkeep_api::Notification;
use upkeep_controller_core::notifying::{self, EVENT_KINDS, Memory, Policy};
use upkeep_model::{
    Event, Exit, Happening, Hold, Index, Next, Span, Time,
    rollout::{Setback, SetbackKind},
};

const SECOND: Span = Span::secs(1);
const FLAP: Next = Next::Restart { crashes: 3, after: SECOND };

/// Events, each with the second at which it is read.
type Script = Vec<(i64, Event)>;

fn about(app: &str, what: Happening) -> Event {
    Event { app: app.parse().ok(), ..Event::new(Time(0), what) }
}

fn crash_of(app: &str, release: u32, index: u32, exit: Exit, next: Next) -> Event {
    let version = format!("hash-{release}").parse().unwrap();
    let event = about(app, Happening::Crashed { version, exit, next });
    Event { index: Some(Index(index)), agent: "a1".parse().ok(), ..event }
}

fn crash(next: Next) -> Event {
    crash_of("web", 1, 0, Exit::Code { code: 1 }, next)
}

fn flap(app: &str, release: u32, index: u32) -> Event {
    crash_of(app, release, index, Exit::Code { code: 1 }, FLAP)
}

fn changed(app: &str, change: &str) -> Event {
    about(app, Happening::Changed { by: "operator".into(), change: change.into() })
}

fn rollout_failed(release: u32, back_to: Option<u32>) -> Event {
    let why = Setback { index: Index(2), kind: SetbackKind::Crashed { times: 3 }, detail: None };
    about("web", Happening::RolloutFailed { release, why, back_to })
}

fn of_agent(agent: &str, what: Happening) -> Event {
    Event { agent: agent.parse().ok(), ..Event::new(Time(0), what) }
}

fn lost(agent: &str) -> Event {
    of_agent(agent, Happening::AgentLost { silent: Span::secs(5), instances: 2 })
}

fn joined(agent: &str) -> Event {
    of_agent(agent, Happening::AgentJoined)
}

fn silence() -> Event {
    Event::new(Time(0), Happening::MassSilence { silent: 2, roster: 3, wait: Span::secs(60) })
}

fn held(app: &str, why: Hold) -> Event {
    about(app, Happening::Held { why })
}

/// Reads once a second, as a controller does, and only the kinds that it would.
fn play(script: &Script) -> Vec<(i64, Notification)> {
    let (mut memory, mut sent) = (Memory::default(), Vec::new());
    let (mut rest, end) = (&script[..], script.last().unwrap().0 + 200);
    for second in 0..end {
        let due = rest.split_off(..rest.partition_point(|(at, _)| *at <= second)).unwrap();
        let read = due.iter().map(|(_, event)| event).filter(|it| EVENT_KINDS.contains(&it.kind()));
        let named = read.map(|it| (it.clone(), it.app.as_ref().map(|app| app.to_string())));
        let policy = Policy { quiet: Span::secs(600) };
        let judged = memory.judge(policy, Time(second * 1000), &Vec::from_iter(named));
        sent.extend(judged.into_iter().map(|it| (second, it)));
    }
    sent
}

fn outline(script: &Script) -> Vec<String> {
    let line = |(second, it): (i64, Notification)| {
        let agent = it.agent.map(|agent| agent.to_string());
        format!("{second} {} {}", it.kind, it.app.or(agent).unwrap_or(format!("x{}", it.count)))
    };
    play(script).into_iter().map(line).collect()
}

fn text_of(event: Event) -> Option<String> {
    play(&vec![(0, event)]).pop().map(|(_, it)| it.text)
}

#[test]
fn trouble_is_told_in_a_sentence_with_the_next_command() {
    let flapping = "App `web` is flapping, with crash 3 at index 0: `exited with status 1`. Run `upkeep why web`";
    for (event, want) in [
        (crash(FLAP), flapping),
        (crash(Next::Move { crashes: 3, after: SECOND }), flapping),
        (crash(Next::InPlace { failures: 3, after: SECOND }), flapping),
        (
            crash(Next::GiveUp { crashes: 4 }),
            "App `web` was given up after crash 4 at index 0: `exited with status 1`. Run `upkeep why web`",
        ),
        (
            crash(Next::Fail),
            "App `web` has failed at index 0: `exited with status 1`. Run `upkeep why web`",
        ),
        (
            rollout_failed(3, Some(2)),
            "App `web` went back to release 2, as release 3 failed: `index 2 crashed 3 times`. Run `upkeep why web`",
        ),
        (
            rollout_failed(3, None),
            "App `web` has its rollout halted, as release 3 failed: `index 2 crashed 3 times`. Run `upkeep why web`",
        ),
        (lost("a1"), "Agent `a1` was lost with 2 instances, silent for 5s. Run `upkeep why`"),
        (
            silence(),
            "The silence brake is on: 2 of 3 agents are silent; waiting 1m to replace them. Run `upkeep status`",
        ),
        (
            held("web", Hold::OtherCluster),
            "The database brake is on: agents belong to another cluster's database, and are left alone. Run `upkeep status`",
        ),
        (
            held("web", Hold::NewerThanDatabase),
            "The database brake is on: apps are newer than the database, and are left alone. Run `upkeep status`",
        ),
    ] {
        assert_eq!(text_of(event).as_deref(), Some(want));
    }
}

#[test]
fn what_heals_by_itself_or_is_only_observed_needs_nobody() {
    let observed = |event: Event| {
        let what = Happening::Would { what: Box::new(event.what.clone()) };
        Event { what, ..event }
    };
    for event in [
        crash(Next::Restart { crashes: 2, after: Span::ZERO }),
        crash(Next::Move { crashes: 1, after: Span::ZERO }),
        crash(Next::InPlace { failures: 2, after: Span::secs(15) }),
        crash(Next::InPlace { failures: 9, after: Span::ZERO }),
        crash(Next::Replace { after: SECOND }),
        crash(Next::Paused { crashes: 3 }),
        crash(Next::Nothing),
        held("web", Hold::ReplacementNotReady),
        of_agent("a1", Happening::AgentLeft),
        observed(lost("a1")),
        observed(silence()),
        observed(held("web", Hold::OtherCluster)),
    ] {
        let (policy, events) = (Policy { quiet: SECOND }, [(event, Some("web".into()))]);
        assert_eq!(Memory::default().judge(policy, Time(0), &events), [], "{events:?}");
    }
}

#[test]
fn an_episode_is_told_of_once() {
    let web = || flap("web", 1, 0);
    let slow = || crash(Next::Restart { crashes: 9, after: Span::secs(3600) });
    let gave_up = || crash(Next::GiveUp { crashes: 4 });
    let cases: Vec<(&str, Script, Vec<&str>)> = vec![
        (
            "a hundred indices that flap for an hour",
            (0..6000).map(|n| (n / 100 * 60, flap("web", 1, n as u32 % 100))).collect(),
            vec!["0 flapping web"],
        ),
        (
            "it ends ten minutes after the last attempt",
            vec![(0, web()), (600, web()), (1201, web())],
            vec!["0 flapping web", "1201 flapping web"],
        ),
        (
            "a long back-off is no recovery, nor is another index's short one",
            vec![(0, slow()), (1, flap("web", 1, 1)), (3601, slow())],
            vec!["0 flapping web"],
        ),
        (
            "each app and release has its own",
            vec![(0, web()), (1, flap("api", 1, 0)), (2, flap("web", 2, 0)), (3, web())],
            vec!["0 flapping web", "1 flapping api", "2 flapping web"],
        ),
        (
            "giving up is news after flapping",
            vec![(0, web()), (5, gave_up()), (6, gave_up())],
            vec!["0 flapping web", "5 gave_up web"],
        ),
        (
            "a retry ends it, even within one reading",
            vec![(0, gave_up()), (0, changed("web", "crash history cleared")), (0, gave_up())],
            vec!["0 gave_up web", "0 gave_up web"],
        ),
        (
            "scaling, a new release and another app's retry do not",
            vec![
                (0, web()),
                (1, changed("web", "scaled to 2 instances")),
                (1, changed("web", "pushed as release 2")),
                (1, changed("api", "crash history cleared")),
                (2, web()),
            ],
            vec!["0 flapping web"],
        ),
        (
            "each failed release is news",
            vec![(0, rollout_failed(2, Some(1))), (9, rollout_failed(3, Some(1)))],
            vec!["0 rollout_reverted web", "9 rollout_reverted web"],
        ),
        (
            "a failed rollout speaks for its own release's flapping",
            vec![
                (0, flap("web", 2, 0)),
                (0, rollout_failed(2, None)),
                (5, flap("web", 2, 0)),
                (6, web()),
            ],
            vec!["0 rollout_halted web", "6 flapping web"],
        ),
        (
            "an agent behind a poor link",
            (0..100).flat_map(|n| [(n * 30, lost("a1")), (n * 30 + 5, joined("a1"))]).collect(),
            vec!["0 agent_lost a1"],
        ),
        (
            "an agent that was back for a minute",
            vec![(0, lost("a1")), (5, joined("a1")), (65, lost("a1"))],
            vec!["0 agent_lost a1", "65 agent_lost a1"],
        ),
        (
            "a new leader finds the same silence",
            vec![(0, silence()), (20, silence()), (700, silence())],
            vec!["0 silence_brake x1", "700 silence_brake x1"],
        ),
        (
            "the database brake is one for each cause, whatever it holds",
            vec![
                (0, held("web", Hold::OtherCluster)),
                (0, held("api", Hold::OtherCluster)),
                (1, changed("web", "started")),
                (5, held("", Hold::OtherCluster)),
                (9, held("web", Hold::NewerThanDatabase)),
            ],
            vec!["0 database_brake x1", "9 database_brake x1"],
        ),
    ];
    for (name, script, want) in cases {
        assert_eq!(outline(&script), want, "{name}");
    }
}

#[test]
fn a_flood_is_summed_up_and_hides_no_other_kind() {
    let agents = |per_second: i64| (0..1000).map(move |n| (n / per_second, lost(&format!("a{n}"))));
    let cases: [(&str, Script, &[&str]); 4] = [
        ("all at once", agents(1000).collect(), &["60 agent_lost x995"]),
        ("at a brake's pace", agents(10).collect(), &["60 agent_lost x595", "120 agent_lost x400"]),
        (
            "another kind meanwhile",
            agents(1000).chain([(1, flap("web", 1, 0))]).collect(),
            &["1 flapping web", "60 agent_lost x995"],
        ),
        (
            "one more after a calm window",
            agents(1000).chain([(120, lost("late"))]).collect(),
            &["60 agent_lost x995", "120 agent_lost late"],
        ),
    ];
    for (name, script, rest) in cases {
        let first = (0..5).map(|n| format!("0 agent_lost a{n}"));
        let want = Vec::from_iter(first.chain(rest.iter().map(|&it| it.into())));
        assert_eq!(outline(&script), want, "{name}");
    }
    let summary = play(&agents(1000).collect()).pop().unwrap().1.text;
    assert!(summary.starts_with("995 more notifications of the kind `agent_lost`, for `a5`, `a6`"));
    assert!(summary.ends_with("`a14` and 985 others. Run `upkeep why`"), "{summary}");
}

#[test]
fn what_an_app_or_an_agent_wrote_stays_text() {
    let long = "é".repeat(5_000_000);
    for (written, shown) in [
        ("<!channel> <@U1> @here &lt;", "‹!channel› ‹＠U1› ＠here ＆lt;"),
        ("` *bold* \\", "' *bold* '"),
        ("[pay](https://example.com)", "[pay](https:∕∕example.com)"),
        ("a\n\n# b\u{1b}[2J\u{202e}c\u{2028}d", "a  # b [2J c d"),
        (&long, &format!("{}…", &long[..600])),
    ] {
        let exit = Exit::NotExecuted { error: written.into() };
        let want = format!("App `web` has failed at index 0: `{shown}`. Run `upkeep why web`");
        assert_eq!(text_of(crash_of("web", 1, 0, exit, Next::Fail)), Some(want));
    }
    assert!(text_of(lost("`@all")).unwrap().starts_with("Agent `'＠all` was lost"));
    assert!(notifying::test(Time(0), "ann@example.com").text.contains("`ann＠example.com`"));
}

#[test]
fn retries_slow_down_and_end() {
    let waits = Vec::from_iter((1..).map_while(notifying::retry_after));
    assert_eq!(waits[..4], [1, 2, 4, 8].map(Span::secs));
    assert_eq!((waits.len(), waits[28]), (29, Span::secs(600)));
    assert_eq!(waits.into_iter().fold(Span::ZERO, |sum, it| sum + it).to_string(), "3h27m3s");
}
