//! Waits until an app is as it was asked to be, or says why it is not.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use indicatif::ProgressBar;
use upkeep_api::{App, AppDetail, Crash, EventQuery, LogQuery, Logs, Slot};
use upkeep_model::{
    AppState, Exit, InstanceId, Readiness, Release, SlotState, Span, Wait, count,
    rollout::{Setback, Stage},
    spec::AppName,
};

use crate::{
    client::{Client, is_passing},
    commands::releases::{awaits_promotion, describe_rollout},
    output::{note, say},
};

const SLOW_MILLIS: u64 = 3000;
/// Room, or the end of a back-off, may be a moment away. After this, it is for the user to act.
const STUCK_PATIENCE: Duration = Duration::from_secs(2);
/// Enough for a daemon's restart and a manager's takeover.
pub const OUTAGE_PATIENCE: Duration = Duration::from_secs(20);
const LOG_LINES: u32 = 15;

enum Progress {
    /// With how many of its indices have finished their work.
    Done(u32),
    AwaitsPromotion,
    Failed(anyhow::Error),
    /// Unless it changes within that time, this is the last word.
    Stuck(String, Duration),
}

/// `asked` is the app as the change left it, and `since` the last event before the change.
pub async fn until_settled(client: &Client, asked: &App, since: i64) -> anyhow::Result<()> {
    let (began, spinner) = (Instant::now(), ProgressBar::new_spinner());
    let (mut stuck, mut hinted, mut told) = (None, false, None);
    loop {
        let progress = match look(client, asked, since).await {
            Ok((detail, crashes)) => {
                let release = detail.spec.outline()?;
                let ready =
                    detail.slots.iter().filter(|slot| is_ready(slot, asked, &release)).count();
                spinner.set_message(format!("{ready} of {} ready", detail.slots.len()));
                if let Some(hint) = slowness(&detail, &release).filter(|_| !hinted) {
                    hinted = true;
                    spinner.suspend(|| note(hint));
                }
                let news =
                    describe_rollout(&detail).filter(|_| detail.app.version == asked.version);
                if let Some(news) = news.filter(|news| told.as_ref() != Some(news)) {
                    spinner.suspend(|| note(format_args!("Rollout of {news}")));
                    (told, stuck) = (Some(news), None);
                }
                match failed(client, asked, &detail, &crashes).await {
                    Some(error) => Progress::Failed(error),
                    None => progress(asked, &detail, &release),
                }
            }
            Err(error) if is_passing(&error) => {
                Progress::Stuck(format!("{error:#}"), OUTAGE_PATIENCE)
            }
            Err(error) => Progress::Failed(error),
        };
        let outcome = match progress {
            Progress::Done(succeeded) => Ok(succeeded),
            Progress::AwaitsPromotion => {
                spinner.finish_and_clear();
                return Ok(say(format_args!("The canaries of {} are healthy.", asked.name))?);
            }
            Progress::Failed(error) => Err(error),
            Progress::Stuck(why, patience) => {
                stuck.take_if(|&mut (other, _)| other != patience);
                let (_, stuck_at) = stuck.get_or_insert((patience, Instant::now()));
                if stuck_at.elapsed() < patience {
                    let pause = (began.elapsed() / 10)
                        .clamp(Duration::from_millis(10), Duration::from_millis(250));
                    tokio::time::sleep(pause).await;
                    continue;
                }
                Err(anyhow!("the change to {} is accepted, but it is not ready: {why}", asked.name))
            }
        };
        spinner.finish_and_clear();
        let succeeded = outcome?;
        let took = Span::millis(began.elapsed().as_millis() as u64).rough();
        return Ok(match asked.state {
            AppState::Started if succeeded > 0 && succeeded == asked.instances => {
                say(format_args!("{} has succeeded.", asked.name))
            }
            AppState::Started => say(format_args!(
                "{} is ready: {} in {took}.",
                asked.name,
                count(asked.instances, "instance")
            )),
            _ => say(format_args!("{} is stopped.", asked.name)),
        }?);
    }
}

async fn look(client: &Client, asked: &App, since: i64) -> anyhow::Result<(AppDetail, Vec<Crash>)> {
    let crashes = client.get(format_args!("/apps/{}/crashes", asked.name));
    let crashes =
        crashes.query(&EventQuery { after: Some(since), limit: Some(1000) }).send::<Vec<Crash>>();
    // In this order, so that a rollout is never seen to have failed without its crashes.
    let (detail, mut crashes) = (client.app(&asked.name).await?, crashes.await?);
    crashes.retain(|crash| Some(&crash.version) == asked.version.as_ref());
    Ok((detail, crashes))
}

fn is_ready(slot: &Slot, app: &App, release: &Release) -> bool {
    let settled = !release.must_settle() || slot.age_ms >= Some(Readiness::SETTLING.as_millis());
    slot.version == app.version
        && (slot.state == SlotState::Succeeded || slot.state == SlotState::Running && settled)
}

fn progress(asked: &App, detail: &AppDetail, release: &Release) -> Progress {
    let (now, slots) = (&detail.app, &detail.slots);
    if (&now.id, now.state, &now.version, now.instances)
        != (&asked.id, asked.state, &asked.version, asked.instances)
    {
        let release = now.release.filter(|_| now.version != asked.version);
        let news = release.map(|it| format!(", and it is now at release {it}")).unwrap_or_default();
        return Progress::Failed(anyhow!("someone else changed {} meanwhile{news}", now.name));
    }
    if now.running.is_none() {
        return Progress::Stuck("no health manager answers".into(), OUTAGE_PATIENCE);
    }
    if awaits_promotion(detail) {
        return Progress::AwaitsPromotion;
    }
    let wanted = if now.state == AppState::Started { now.instances } else { 0 };
    let surplus_is_gone = detail.extras.iter().all(|extra| extra.index.0 < wanted);
    if slots.len() == wanted as usize
        && slots.iter().all(|slot| is_ready(slot, now, release))
        && surplus_is_gone
        && (now.rollout.is_none() || wanted == 0)
    {
        return Progress::Done(
            slots.iter().filter(|slot| slot.state == SlotState::Succeeded).count() as u32,
        );
    }
    let room_is_coming = detail.extras.iter().any(|extra| extra.state == SlotState::Stopping);
    let (timeout, pace) = (detail.spec.ready_timeout(), detail.spec.pace());
    let is_rolling = is_rolling(now);
    let needs_a_person = |slot: &&Slot| match slot.wait {
        Some(Wait::Room(_)) => !room_is_coming,
        Some(
            Wait::Unstaged
            | Wait::Failed
            | Wait::Paused
            | Wait::Unconfirmed { .. }
            | Wait::AgentAway { .. },
        ) => true,
        // The manager will end a rollout that cannot go on, and the old release is not the user's change.
        _ if is_rolling => false,
        Some(Wait::GaveUp { .. } | Wait::BackOff { .. }) => true,
        // Nothing kills an instance for being unready, so its time is ours to keep.
        None => {
            slot.state != SlotState::Running
                && slot.concern.is_some()
                && slot.age_ms >= Some(timeout.as_millis())
        }
        _ => false,
    };
    let describe = |slot: &Slot| {
        format!("index {}: {}", slot.index, slot.note.clone().unwrap_or(slot.state.to_string()))
    };
    if let Some(slot) = slots.iter().find(needs_a_person) {
        let lacks_room = is_rolling && pace.surge && matches!(slot.wait, Some(Wait::Room(_)));
        let hint = lacks_room.then(|| format!(
            "\nThe previous release still serves, and the rollout waits up to {} for room. With `rollout: {{surge: false}}` it needs none to spare.", pace.healthy_deadline));
        return Progress::Stuck(describe(slot) + &hint.unwrap_or_default(), STUCK_PATIENCE);
    }
    let pending = slots.iter().find(|slot| !is_ready(slot, now, release)).or(detail.extras.first());
    let deadline = if is_rolling {
        pace.progress_deadline.unwrap_or_default().max(pace.healthy_deadline)
    } else {
        timeout
    };
    let stop = release.request_grace + release.main().stop_grace;
    let longest = Duration::from(deadline + stop) + 3 * OUTAGE_PATIENCE;
    Progress::Stuck(pending.map_or("the manager has not seen the change".into(), describe), longest)
}

/// What a slow start is waiting for.
fn slowness(detail: &AppDetail, release: &Release) -> Option<String> {
    let is_slow = |slot: &&Slot| {
        slot.state == SlotState::Starting && slot.pid.is_some() && slot.age_ms >= Some(SLOW_MILLIS)
    };
    let slot = detail.slots.iter().find(is_slow)?;
    if slot.concern.is_some() || release.main().readiness == Readiness::Started {
        return Some(format!("Index {} is not ready yet: {}", slot.index, slot.concern.as_ref()?));
    }
    let rollout_limit = is_rolling(&detail.app).then(|| detail.spec.pace().healthy_deadline);
    Some(format!(
        "Index {} is alive but not listening on $PORT ({}) yet; it has {} to do so.\n{NO_ROUTE_HINT}",
        slot.index,
        slot.port?,
        rollout_limit.into_iter().fold(detail.spec.ready_timeout(), Span::min),
    ))
}

const NO_ROUTE_HINT: &str = "If the app serves no traffic, push it with --no-route.";

fn is_rolling(app: &App) -> bool {
    app.rollout.as_ref().is_some_and(|rollout| rollout.from.is_some())
}

/// The manager judges a rollout. A first start goes on for ever, so giving up on it is ours to do.
async fn failed(
    client: &Client,
    asked: &App,
    detail: &AppDetail,
    crashes: &[Crash],
) -> Option<anyhow::Error> {
    let (name, now) = (&asked.name, &detail.app);
    if !is_rolling(asked) {
        return Some(explain(client, detail, failure(detail, crashes)?).await);
    }
    let is_halted = now.rollout.as_ref().is_some_and(|rollout| rollout.stage == Stage::Halted);
    if now.version == asked.version && !is_halted {
        return None;
    }
    let releases = client.releases(name).await.ok()?;
    let release = releases.into_iter().find(|it| Some(it.number) == asked.release)?;
    let mut story =
        vec![format!("release {} of {name} failed: {}", release.number, release.setback?)];
    let at_fault = crashes.last().map(|it| &it.instance);
    let unready = detail
        .slots
        .iter()
        .chain(&detail.extras)
        .find(|it| it.version == asked.version && it.state != SlotState::Running);
    if let Some(instance) = at_fault.or(unready.map(|it| &it.instance)) {
        story.extend(last_words(client, name, instance.clone()).await);
    }
    if crashes.last().is_some_and(|crash| matches!(crash.exit, Exit::NeverReady { .. })) {
        story.push(NO_ROUTE_HINT.into());
    }
    story.push(match is_halted {
        true => "The rollout is halted, and the previous release is still serving.".into(),
        false => format!("Reverted to release {}, with its settings.", now.release?),
    });
    Some(anyhow!(story.join("\n")))
}

async fn last_words(client: &Client, name: &AppName, instance: Option<InstanceId>) -> Vec<String> {
    let query = LogQuery { instance, tail: Some(LOG_LINES), ..LogQuery::default() };
    match client.post(format_args!("/apps/{name}/logs")).json(&query).send::<Logs>().await {
        Ok(logs) if logs.lines.is_empty() => vec!["It printed nothing.".into()],
        Ok(logs) => {
            let lines = logs.lines.iter().map(|line| format!("  {}", line.text));
            ["Its last lines:".into()].into_iter().chain(lines).collect()
        }
        Err(error) => vec![format!("Its logs cannot be read: {error:#}")],
    }
}

/// The crash that shows the release to have failed.
fn failure<'a>(detail: &AppDetail, crashes: &'a [Crash]) -> Option<&'a Crash> {
    crashes.iter().rev().find(|crash| {
        let slot = crash.index.and_then(|index| detail.slots.get(index.0 as usize));
        let is_waited_out = |slot: &Slot| match slot.state {
            SlotState::Failed => true,
            SlotState::Flapping => slot.crashes < Setback::CRASHES_THAT_FAIL,
            // A long pause before a restart in place is no better than one before a replacement.
            SlotState::Restarting => slot.age_ms >= Some(SLOW_MILLIS) && slot.pid.is_none(),
            _ => false,
        };
        matches!(crash.exit.cause(), Exit::NeverReady { .. })
            || slot.is_some_and(is_waited_out)
            || crashes.iter().filter(|other| other.index == crash.index).count()
                >= Setback::CRASHES_THAT_FAIL as usize
    })
}

async fn explain(client: &Client, detail: &AppDetail, crash: &Crash) -> anyhow::Error {
    let name = &detail.app.name;
    let index = crash.index.unwrap_or_default();
    let has_failed =
        detail.slots.get(index.0 as usize).is_some_and(|slot| slot.state == SlotState::Failed);
    let how = if has_failed { "failed" } else { "did not start" };
    let mut story = vec![format!("{name} {how}: index {index}: {}", crash.exit)];
    story.extend(last_words(client, name, crash.instance.clone()).await);
    if matches!(crash.exit, Exit::NeverReady { .. }) {
        story.push(NO_ROUTE_HINT.into());
    }
    if detail.extras.iter().any(|extra| extra.state == SlotState::Running) {
        story.push("The previous release is still serving.".into());
    }
    story.push(format!("Next: {}. See `upkeep events {name}`.", crash.next));
    anyhow!(story.join("\n"))
}
