//! From the event log: each end of an instance, and what followed until its index had recovered.

use upkeep_api::Restart;
use upkeep_model::{Event, Exit, Happening, Next, Span, StartReason, Time};

pub fn chains(events: &[Event]) -> Vec<Restart> {
    (0..events.len())
        .filter_map(|at| chain(&events[..at], &events[at], &events[at + 1..]))
        .collect()
}

fn chain(earlier: &[Event], end: &Event, later: &[Event]) -> Option<Restart> {
    let mut restart = opening(end)?;
    let is_its = |event: &&Event| event.instance.is_some() && event.instance == end.instance;
    let last_check = earlier.iter().rev().filter(is_its).find_map(|event| match &event.what {
        Happening::Checked { finding, .. } => Some(finding.to_string()),
        _ => None,
    });
    restart.check_output = restart.check_output.or(last_check);
    let began = earlier.iter().rfind(|it| it.index == end.index && it.agent.is_some());
    restart.agent = restart.agent.or(began.and_then(|event| event.agent.clone()));
    let sequel = later.iter().filter(|event| event.index == end.index);
    let mut has_started = false;
    for event in sequel.take_while(|event| opening(event).is_none()) {
        match event.what {
            Happening::Starting { ref why } if why.follows_a_change() && !has_started => break,
            Happening::Starting { .. } if !std::mem::replace(&mut has_started, true) => {
                restart.next_attempt = Some(event.at.timestamp());
            }
            Happening::Running { .. } | Happening::ReadyAgain => {
                restart.recovered = Some(event.at.timestamp());
                restart.recovered_on = event.agent.clone();
                break;
            }
            _ => {}
        }
    }
    Some(restart)
}

/// What one event says of a restart, if it begins one.
fn opening(event: &Event) -> Option<Restart> {
    let restart = |cause: String, rule: String, wait: Option<Span>| {
        Some(Restart {
            time: event.at.timestamp(),
            index: event.index?,
            instance: event.instance.clone(),
            agent: event.agent.clone(),
            cause,
            exit_status: None,
            check_output: None,
            rule,
            next_attempt: wait.map(|wait| event.at + wait).map(Time::timestamp),
            recovered: None,
            recovered_on: None,
        })
    };
    match &event.what {
        Happening::Crashed { exit, next, .. } => Some(Restart {
            exit_status: exit.status(),
            check_output: match exit.cause() {
                Exit::Unhealthy(finding) => Some(finding.to_string()),
                _ => None,
            },
            ..restart(exit.to_string(), next.to_string(), wait_after(*next))?
        }),
        Happening::Starting { why } if why.follows_a_loss() => {
            let rule = "not the app's fault, so it is replaced and no crash is counted";
            let agent =
                if let StartReason::AgentLost { agent, .. } = why { Some(agent) } else { None };
            Some(Restart {
                agent: agent.cloned(),
                ..restart(why.to_string(), rule.into(), Some(Span::ZERO))?
            })
        }
        _ => None,
    }
}

fn wait_after(next: Next) -> Option<Span> {
    match next {
        Next::Restart { after, .. }
        | Next::Move { after, .. }
        | Next::InPlace { after, .. }
        | Next::Replace { after } => Some(after),
        Next::RestartedByAgent { .. } => Some(Span::ZERO),
        Next::GiveUp { .. } | Next::Fail | Next::Paused { .. } | Next::Nothing => None,
    }
}

#[cfg(test)]
mod tests {
    use upkeep_model::Index;

    use super::*;

    #[test]
    fn a_later_release_that_runs_is_not_a_crashs_recovery() {
        let crashed = Happening::Crashed {
            version: "v-1".parse().unwrap(),
            exit: Exit::Code { code: 1 },
            next: Next::Restart { crashes: 3, after: Span::secs(1) },
        };
        for (why, is_recovered) in [
            (StartReason::Crashed { crashes: 3 }, true),
            (StartReason::NewRelease { release: 2 }, false),
        ] {
            let story = [
                crashed.clone(),
                Happening::Starting { why },
                Happening::Running { after: Span::ZERO },
            ];
            let events =
                story.map(|what| Event { index: Some(Index(0)), ..Event::new(Time(0), what) });
            assert_eq!(chains(&events)[0].recovered.is_some(), is_recovered);
        }
    }
}
