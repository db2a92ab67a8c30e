//! What an index has been doing, told by its events and drawn as one lane.

use std::collections::BTreeSet;

use maud::{Markup, html};
use serde::Deserialize;
use upkeep_api::{Event, Slot};
use upkeep_model::{Effect, Happening, InstanceId, Next, SlotState, Span, Time, count};

use super::parts::{Text, age};

pub const WINDOWS: [(Span, &str); 5] = [
    (Span::secs(60), "1m"),
    (RECENT, "5m"),
    (Span::secs(3600), "1h"),
    (Span::secs(24 * 3600), "24h"),
    (Span::secs(7 * 24 * 3600), "7d"),
];
const RECENT: Span = Span::secs(300);

#[derive(Clone, Copy)]
pub struct Window {
    now: Time,
    pub span: Span,
}

impl Window {
    /// Unless one is `chosen`, the shortest that shows all recent events, or else the latest.
    pub fn new(now: Time, chosen: Option<Span>, events: &[Event]) -> Window {
        let ages = || events.iter().map(|event| now.since(time_of(event)));
        let needed = ages().filter(|&age| age <= RECENT).max().or(ages().min()).unwrap_or(RECENT);
        let [shortest, .., longest] = WINDOWS.map(|(span, _)| span);
        let fitting = WINDOWS.into_iter().map(|(span, _)| span).find(|&span| span >= needed);
        Window { now, span: chosen.or(fitting).unwrap_or(longest).max(shortest) }
    }

    fn percent(self, at: Time) -> f64 {
        100.0 * (1.0 - self.now.since(at).as_secs_f64() / self.span.as_secs_f64()).max(0.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Running,
    Starting,
    Unready,
    BackOff,
    Down,
    /// Nothing is wanted.
    Rest,
}

impl Phase {
    fn word(self) -> &'static str {
        match self {
            Phase::Running => "running",
            Phase::Starting => "starting",
            Phase::Unready => "unready",
            Phase::BackOff => "back-off",
            Phase::Down => "down",
            Phase::Rest => "stopped",
        }
    }

    /// What an index is after this, unless another instance serves there.
    fn after(what: &Happening) -> Option<Phase> {
        Some(match what {
            Happening::Running { .. } | Happening::ReadyAgain => Phase::Running,
            Happening::Starting { .. } => Phase::Starting,
            Happening::Checked { effect: Effect::Unrouted | Effect::Killed, .. } => Phase::Unready,
            Happening::Crashed { next, .. } => match *next {
                Next::Restart { after, .. }
                | Next::Move { after, .. }
                | Next::InPlace { after, .. }
                | Next::Replace { after }
                    if after > Span::ZERO =>
                {
                    Phase::BackOff
                }
                Next::InPlace { .. } | Next::RestartedByAgent { .. } => Phase::Starting,
                Next::Nothing => Phase::Rest,
                _ => Phase::Down,
            },
            Happening::Stopping { .. } | Happening::Stopped { .. } | Happening::Finished { .. } => {
                Phase::Rest
            }
            _ => return None,
        })
    }
}

fn time_of(event: &Event) -> Time {
    Time(event.time.as_millisecond())
}

/// When each phase began. In a rollout or a move an index has two instances, and runs if either does.
fn phases<'a>(
    events: impl Iterator<Item = (Time, Option<&'a InstanceId>, Happening)>,
) -> Vec<(Time, Phase)> {
    let (mut serving, mut phases) = (BTreeSet::new(), Vec::new());
    for (at, instance, what) in events {
        let Some(phase) = Phase::after(&what) else { continue };
        match what {
            // An instance that is lost with its agent has no event of its own.
            Happening::Starting { why } if why.is_healing() => serving.clear(),
            Happening::Starting { .. } => {}
            _ if phase == Phase::Running => drop(serving.insert(instance)),
            _ => drop(serving.remove(&instance)),
        }
        phases.push((at, if serving.is_empty() { phase } else { Phase::Running }));
    }
    phases.dedup_by_key(|(_, phase)| *phase);
    phases
}

/// Events may have been dropped, and some waits have none, so the manager's view has the last word.
fn catch_up(phases: &mut Vec<(Time, Phase)>, present: &Slot, now: Time) {
    let phase = match present.state {
        SlotState::Running => Phase::Running,
        SlotState::Starting => Phase::Starting,
        SlotState::Down => Phase::Down,
        _ => return,
    };
    let since = present.age_ms.map(|millis| now - Span::millis(millis));
    let since = match phases.last() {
        Some(&(_, last)) if last == phase || last == Phase::Running && since.is_none() => None,
        last => since.max(last.map(|(at, _)| *at)),
    };
    phases.extend(since.map(|since| (since, phase)));
}

/// `present` is what serves at the index now, or else its slot.
pub fn lane<'a>(
    window: Window,
    events: impl Iterator<Item = &'a Event> + Clone,
    present: Option<&Slot>,
) -> Markup {
    let mut phases = phases(events.clone().filter_map(|event| {
        Some((time_of(event), event.instance.as_ref(), Happening::deserialize(&event.detail).ok()?))
    }));
    present.into_iter().for_each(|slot| catch_up(&mut phases, slot, window.now));
    let ends = phases.iter().skip(1).map(|(at, _)| *at).chain([window.now]);
    let is_shown = |at: Time| window.now.since(at) < window.span;
    let of_kind = |kind: &'static str| {
        events.clone().filter(move |event| event.kind == kind && is_shown(time_of(event)))
    };
    let x = |at: Time| format!("{:.2}%", window.percent(at));
    let title = |event: &Event| {
        html! { title { (age(window.now.since(time_of(event)))) " ago: " (Text(&event.message)) } }
    };
    let (starts, crashes) = (of_kind("starting").count(), of_kind("crashed").count());
    html! {
        svg.lane role="img" aria-label={ (count(starts, "start")) ", " (crashes) " crashed" } {
            line.axis x1="0" x2="100%" y1="17" y2="17" {}
            @for (&(start, phase), end) in phases.iter().zip(ends) {
                @if phase != Phase::Rest && is_shown(end) {
                    line class=(phase.word()) x1=(x(start)) x2=(x(end)) y1="17" y2="17" {
                        title { (phase.word()) " for " (end.since(start).rough()) }
                    }
                }
            }
            @for event in of_kind("starting") {
                line.start x1=(x(time_of(event))) x2=(x(time_of(event))) y1="10" y2="24" { (title(event)) }
            }
            @for event in of_kind("crashed") {
                svg.crash x=(x(time_of(event))) { path d="M-3 1l6 6m0-6l-6 6" { (title(event)) } }
            }
        }
    }
}

pub fn legend() -> Markup {
    let key = |shape: Markup, word: &str| html! { span { svg.lane viewBox="0 0 16 14" { (shape) } (word) } };
    html! {
        span.legend aria-hidden="true" {
            (key(html! { line.start x1="12" x2="12" y1="0" y2="14" {} }, "start asked for"))
            (key(html! { g.crash { path d="M8 4l6 6m0-6l-6 6" {} } }, "crash"))
            @for phase in [Phase::Starting, Phase::Running, Phase::Unready, Phase::BackOff, Phase::Down] {
                (key(html! { line class=(phase.word()) x1="0" x2="16" y1="7" y2="7" {} }, phase.word()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use upkeep_model::{Exit, StartReason};

    use super::{Phase::*, *};

    #[test]
    fn an_index_is_in_the_phase_that_its_events_leave_it_in() {
        let start = |why| (None, Happening::Starting { why });
        let runs = |id| (Some(id), Happening::Running { after: Span::ZERO });
        let stops = |id| (Some(id), Happening::Stopped { exit: Exit::Code { code: 0 } });
        let crash = |id, next| {
            let (version, exit) = ("v-1".parse().unwrap(), Exit::Code { code: 1 });
            (Some(id), Happening::Crashed { version, exit, next })
        };
        let wait = Next::Restart { crashes: 3, after: Span::secs(1) };
        let again = StartReason::Crashed { crashes: 3 };
        let release = || start(StartReason::NewRelease { release: 2 });
        let lost = StartReason::AgentLost { agent: "a1".parse().unwrap(), silent: Span::secs(5) };
        let cases = [
            (
                "a crash loop",
                vec![crash("a", wait), start(again)],
                vec![Running, BackOff, Starting],
            ),
            ("giving up", vec![crash("a", Next::GiveUp { crashes: 3 })], vec![Running, Down]),
            ("a rollout", vec![release(), runs("b"), stops("a")], vec![Running]),
            ("a bad release", vec![release(), crash("b", wait)], vec![Running]),
            (
                "a lost agent",
                vec![start(lost), runs("b"), stops("b")],
                vec![Running, Starting, Running, Rest],
            ),
        ];
        for (name, story, expected) in cases {
            let story = [runs("a")].into_iter().chain(story);
            let story =
                Vec::from_iter(story.map(|(id, what)| (id.map(|id| id.parse().unwrap()), what)));
            let found = phases(story.iter().map(|(id, what)| (Time(0), id.as_ref(), what.clone())));
            assert_eq!(
                Vec::from_iter(found.into_iter().map(|(_, phase)| phase)),
                expected,
                "{name}"
            );
        }
    }
}
