//! While its host shuts down: is there any other agent that could take over?
//!
//! Every agent gets a question, and answers it. So one is asked only after a period in which no
//! offer was overheard, which is rare in a fleet so large that asking would load the bus.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{Instant, interval_at, sleep_until},
};
use upkeep_agent_core::Input;
use upkeep_daemon::Bus;
use upkeep_protocol::{Discover, Hello, Limits, Message, subject};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn listen(bus: Bus, inputs: UnboundedSender<Input>) {
    loop {
        let rested = Instant::now() + PERIOD;
        tokio::select! {
            Some(()) = overhear_offer(&bus) => {}
            () = ask_until_answered(&bus, rested) => {}
        }
        let _ = inputs.send(Input::PeerHeard);
        sleep_until(rested).await;
    }
}

/// A full agent counts: it may be the awaited replacements that have filled it.
async fn overhear_offer(bus: &Bus) -> Option<()> {
    let mut offers = bus.subscribe(subject::ADVERTISE).await.ok()?;
    loop {
        if let Some(Message::Advertise(offer)) = bus.decode(&offers.next().await?)
            && !offer.is_leaving()
        {
            return Some(());
        }
    }
}

/// Only an agent with room answers, so it asks for the least that there is.
async fn ask_until_answered(bus: &Bus, first: Instant) {
    let anyone =
        Discover { droplet: None, runtime_info: None, limits: Limits::default(), prod: true };
    let (question, mut ticks) = (Message::Discover(anyone), interval_at(first, PERIOD));
    loop {
        ticks.tick().await;
        if bus.request::<Hello>(&question, PERIOD).await.is_ok() {
            return;
        }
    }
}
