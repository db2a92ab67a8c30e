//! `upkeep notifications`.

use upkeep_api::{Deliveries, Delivery, DeliveryQuery, DeliveryState};

use crate::{
    client::Client,
    output::{self, Format, local_time, note, or_dash, say, table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Send a test, and fail unless the receiver accepts it
    #[arg(long)]
    test: bool,
    /// How many of the latest to list [default: 20]
    #[arg(long, conflicts_with = "test", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { test, limit, format }: Args) -> anyhow::Result<()> {
    let client = Client::current()?;
    if test { send_test(&client, format).await } else { list(&client, limit, format).await }
}

async fn send_test(client: &Client, format: Format) -> anyhow::Result<()> {
    let delivery: Delivery = client.post("/notifications/test").send().await?;
    let is_delivered = delivery.state == DeliveryState::Delivered;
    if format.json {
        output::json(&delivery)?;
    } else if is_delivered {
        say("The receiver accepted the test.")?;
    }
    anyhow::ensure!(is_delivered, "the test was not delivered: {}", or_dash(delivery.last_error));
    Ok(())
}

async fn list(client: &Client, limit: Option<u32>, format: Format) -> anyhow::Result<()> {
    let all: Deliveries =
        client.get("/notifications").query(&DeliveryQuery { limit }).send().await?;
    if format.json {
        return output::json(&all);
    }
    if !all.deliveries.is_empty() {
        let header = ["TIME", "KIND", "ABOUT", "STATE", "ATTEMPTS", "NEXT ATTEMPT", "LAST ERROR"];
        table(header, all.deliveries.into_iter().map(row))?;
    } else if all.enabled {
        note("Nothing has been sent yet. `upkeep notifications --test` sends a test.");
    }
    if !all.enabled {
        note("Notifications are off. Give the controllers a webhook_url to turn them on.");
    }
    Ok(())
}

fn row(delivery: Delivery) -> [String; 7] {
    let Delivery { notification: it, state, attempts, next_attempt, last_error } = delivery;
    let summed_up = (it.count > 1).then(|| format!("{} more", it.count));
    [
        local_time(it.time).to_string(),
        it.kind.to_string(),
        or_dash(it.app.or(it.agent.map(|agent| agent.to_string())).or(summed_up)),
        state.to_string(),
        attempts.to_string(),
        or_dash(next_attempt.map(local_time)),
        or_dash(last_error),
    ]
}
