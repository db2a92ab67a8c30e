//! While its host shuts down: is there any other agent that could take over?
//!
//! Every agent gets a question, and answers it. So one is asked only after a period in which no
//! offer was overheard, which is rare in a fleet so large that asking would load the bus.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::{sync::mpsc::UnboundedSender, time::timeout};
use upkeep_agent_core::Input;
use upkeep_daemon::Bus;
use upkeep_model::Needs;
use upkeep_protocol::{Discover, Hello, Limits, Message, subject};

const PERIOD: Duration = Duration::from_secs(1);

/// Looks for the least room that there is, as the awaited replacements have taken theirs already.
pub async fn listen(bus: Bus, inputs: UnboundedSender<Input>) {
    let anyone =
        Discover { droplet: None, runtime_info: None, limits: Limits::default(), prod: true };
    let (needs, question) = (anyone.needs(), Message::Discover(anyone));
    let (mut ticks, mut must_ask) = (tokio::time::interval(PERIOD), false);
    let tell = || _ = inputs.send(Input::PeerHeard);
    loop {
        ticks.tick().await;
        let asking = async {
            if must_ask && bus.request::<Hello>(&question, PERIOD).await.is_ok() {
                tell();
            }
        };
        let overhearing = async {
            timeout(PERIOD, overhear_offer(&bus, &needs)).await.ok().flatten().map(|()| tell())
        };
        must_ask = tokio::join!(asking, overhearing).1.is_none();
    }
}

/// Unsubscribes at the first that fits.
async fn overhear_offer(bus: &Bus, needs: &Needs) -> Option<()> {
    let mut offers = bus.subscribe(subject::ADVERTISE).await.ok()?;
    loop {
        if let Some(Message::Advertise(offer)) = bus.decode(&offers.next().await?)
            && offer.room_for(needs).is_ok()
        {
            return Some(());
        }
    }
}
