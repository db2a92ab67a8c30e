//! A fleet that exists only on the bus, for the scenarios in `bench/scale`.
//!
//! It takes an [`Order`] a line on standard input, answers each with a line of JSON, and ends with
//! its input. The agents' real core is not used, because a million of its instances would take
//! more of the machine than the daemons that are being measured.

mod agent;
mod door;
mod fleet;
mod ledger;
mod population;
mod wire;

use std::{
    num::NonZeroUsize,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use clap::Parser;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use upkeep_model::{AppId, ClusterId, Span, Time};

use crate::{fleet::Fleet, wire::Wire};

#[derive(Parser)]
#[command(about)]
pub struct Args {
    /// nats://USER:PASSWORD@HOST:PORT, of a user who may pose as an agent and hear the manager
    #[arg(long, env = "UPKEEP_NATS_URL", hide_env_values = true)]
    nats_url: url::Url,
    /// The id of the database that the apps are in
    #[arg(long)]
    cluster: ClusterId,
    /// A file with `ID VERSION REVISION INSTANCES` for each app that runs from the start
    #[arg(long)]
    apps: PathBuf,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    agents: u32,
    /// Deal the agents out over this many zones
    #[arg(long)]
    zones: Option<NonZeroUsize>,
    /// Speak as Cloud Foundry's DEAs, with none of our fields and no pulse
    #[arg(long)]
    baseline: bool,
    #[arg(long, default_value = "1s", value_parser = Span::period)]
    pulse: Span,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// Crash this many instances a second, each at an index that has not crashed before.
    Churn(f64),
    /// From now on these apps crash, and so does each replacement.
    Break(Vec<AppId>),
    /// This many agents give a last sign of life, and are never heard again.
    Silence(usize),
    /// Send nothing until the next order, so that others' counts can be compared with ours.
    Hold,
    /// Only asks for the counts, which answer every order but the next.
    Count,
    /// Hand over the times of the repairs so far, and forget them.
    Timings,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let agents = population::scatter(&args)?;
    let mut fleet = Fleet::new(&args, agents, door::serve().await?);
    let (mut wire, mut requests, mut commands) = Wire::connect(&args.nats_url).await?;
    let mut orders = orders();
    // The fleet's clock stands still during a hold, so that no burst follows one.
    let mut origin = Instant::now();
    let mut held_since: Option<Instant> = None;
    loop {
        let is_running = held_since.is_none();
        tokio::select! {
            // A request goes before the start that it leads to.
            biased;
            line = orders.recv() => {
                let Some(line) = line else { return Ok(()) };
                origin += held_since.take().map_or(Duration::ZERO, |since| since.elapsed());
                let order = serde_json::from_str(&line).with_context(|| format!("order {line:.80}"))?;
                match &order {
                    Order::Churn(rate) => fleet.churn(origin.elapsed(), *rate)?,
                    Order::Break(apps) => fleet.break_apps(origin.elapsed(), apps),
                    Order::Silence(agents) => fleet.silence(origin.elapsed(), *agents)?,
                    Order::Hold => held_since = Some(Instant::now()),
                    Order::Count | Order::Timings => {}
                }
                wire.send(&mut fleet.outbox).await?;
                println!("{}", match order {
                    Order::Timings => json!(std::mem::take(&mut fleet.ledger.timings)),
                    _ => json!({"bus": wire.counts(), "fleet": fleet.ledger.counts()}),
                });
            }
            () = sleep_until(origin + fleet.next_due()), if is_running => fleet.act(origin.elapsed()),
            Some(request) = requests.next(), if is_running => fleet.hear(origin.elapsed(), request),
            Some(command) = commands.next(), if is_running => fleet.hear(origin.elapsed(), command),
        }
        wire.send(&mut fleet.outbox).await?;
    }
}

fn orders() -> mpsc::UnboundedReceiver<String> {
    let (sender, lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    lines
}

fn wall_clock() -> Time {
    Time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}
