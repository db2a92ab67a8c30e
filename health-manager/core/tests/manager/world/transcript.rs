//! The manager's actions as short lines. A request and the events that explain it make one line.

use upkeep_manager_core::Action;
use upkeep_model::{Event, Happening, Index, Next, Span, Time, rollout::Conclusion};
use upkeep_protocol::{Message, Op, Request, ToAgent};
use upkeep_scenario::brief;

pub struct Transcript {
    began: Time,
    lines: Vec<String>,
    /// Reasons, by the slot or instance whose request has yet to follow.
    reasons: Vec<(String, String)>,
    last_verdict: Option<Next>,
}

impl Transcript {
    pub fn new(now: Time) -> Transcript {
        Transcript { began: now, lines: Vec::new(), reasons: Vec::new(), last_verdict: None }
    }

    pub fn take(&mut self, now: Time) -> Vec<String> {
        assert_eq!(self.reasons, [], "an event announced a request that was not sent");
        (self.began, self.last_verdict) = (now, None);
        std::mem::take(&mut self.lines)
    }

    pub fn note(&mut self, now: Time, line: String) {
        self.lines.push(match now.since(self.began) {
            Span::ZERO => line,
            later => format!("+{later} {line}"),
        });
    }

    pub fn describe(&mut self, now: Time, action: &Action) {
        let line = match action {
            Action::Record(event) => self.event(event),
            Action::Publish(Message::Request(_, request))
            | Action::PublishOnceStored(Message::Request(_, request)) => {
                Some(self.request(request))
            }
            Action::Publish(Message::ToAgent(id, ToAgent::Sync)) => Some(format!("pull {id}")),
            Action::Publish(Message::ToAgent(id, ToAgent::Verdict(verdict)))
            | Action::PublishOnceStored(Message::ToAgent(id, ToAgent::Verdict(verdict))) => {
                if self.last_verdict.take() == Some(verdict.next) {
                    return self.lines.last_mut().unwrap().push_str(&format!(", told {id}"));
                }
                Some(format!("tell {id} of {}: {}", verdict.instance, brief(&verdict.next)))
            }
            Action::Publish(Message::ToAgent(_, ToAgent::Permit(it))) => Some(format!(
                "{} {}",
                if it.hold_for.is_some() { "hold" } else { "permit" },
                it.instance
            )),
            Action::Publish(Message::ToAgent(id, ToAgent::Forgive(_))) => {
                Some(format!("forgive on {id}"))
            }
            Action::PublishOnceStored(Message::ToAgent(id, ToAgent::Noted(it))) => {
                Some(format!("noted {id} {}", it.seq))
            }
            Action::PublishOnceStored(Message::ToAgent(_, ToAgent::Clear(it))) => {
                Some(format!("clear {}", it.instance))
            }
            Action::Publish(Message::ToAgent(id, ToAgent::Enlist(_))) => {
                Some(format!("enlist {id}"))
            }
            Action::Outrank(epoch) => Some(format!("outrank {}", epoch.0)),
            Action::Reject(it) if it.malformed => Some(format!("malformed {}", it.subject)),
            Action::Reject(it) => Some(format!("ignored {}: {}", it.subject, it.cause)),
            _ => None,
        };
        if let Some(line) = line {
            self.note(now, line);
        }
    }

    fn event(&mut self, event: &Event) -> Option<String> {
        let about = match (&event.instance, &event.app, event.index, &event.agent) {
            (Some(instance), ..) => instance.to_string(),
            (_, Some(app), Some(index), _) => format!("{app}/{index}"),
            (_, Some(app), ..) => app.to_string(),
            (.., Some(agent)) => agent.to_string(),
            _ => return Some(brief(&event.what)),
        };
        match &event.what {
            Happening::Starting { why } => self.reasons.push((about, brief(why))),
            Happening::Stopping { why } => self.reasons.push((about, brief(why))),
            Happening::Crashed { next, .. } => {
                self.last_verdict = Some(*next);
                return Some(format!("{about} crashed: {}", brief(next)));
            }
            Happening::Finished { .. } => {
                self.last_verdict = Some(Next::Nothing);
                return Some(format!("{about} finished"));
            }
            other => return Some(format!("{about} {}", brief(other))),
        }
        None
    }

    fn request(&mut self, request: &Request) -> String {
        let (app, mandate) = (&request.droplet, request.upkeep.as_ref().unwrap());
        if let Some(conclusion) = &mandate.conclusion {
            return match conclusion {
                Conclusion::Proven => format!("conclude {app}: proven"),
                Conclusion::Failed(setback) => format!("conclude {app}: {setback}"),
            };
        }
        if request.op == Op::Spindown {
            return format!("spin down {app}");
        }
        if request.op == Op::Stop {
            let ids: Vec<_> = request.instances.iter().map(ToString::to_string).collect();
            let on = mandate.agent.as_ref().map(|id| format!(" on {id}")).unwrap_or_default();
            return format!("stop {}{on}: {}", ids.join(","), self.reasons_for(&ids));
        }
        let slots: Vec<_> = request.indices.iter().map(|index| format!("{app}/{index}")).collect();
        let start = format!("start {app}/{}: {}", list(&request.indices), self.reasons_for(&slots));
        let wishes = [
            mandate.agent.as_ref().map(|id| format!(", prefer {id}")),
            (!mandate.avoid.is_empty())
                .then(|| format!(", avoid {}", brief(&mandate.avoid).trim_matches(['[', ']']))),
            request.flapping.then(|| ", flapping".into()),
        ];
        [start].into_iter().chain(wishes.into_iter().flatten()).collect()
    }

    /// Asking again is not news, so it comes with no event.
    fn reasons_for(&mut self, subjects: &[String]) -> String {
        let told = self.reasons.extract_if(.., |(about, _)| subjects.contains(about));
        let mut reasons: Vec<_> = told.map(|(_, why)| why).collect();
        reasons.dedup();
        if reasons.is_empty() { "again".into() } else { reasons.join(" and ") }
    }
}

fn list(indices: &[Index]) -> String {
    match indices {
        [first, _, .., last] if indices.iter().map(|i| i.0).eq(first.0..=last.0) => {
            format!("{first}-{last}")
        }
        _ => indices.iter().map(Index::to_string).collect::<Vec<_>>().join(","),
    }
}
