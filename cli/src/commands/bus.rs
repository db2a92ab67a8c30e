//! `upkeep bus`: ready-made commands for the NATS CLI. They are plain baseline messages, so upkeep
//! treats their sender as a DEA that is not one of its own.

use anyhow::{Context, bail};
use upkeep_model::{AgentId, Index, InstanceId, Partition, shell_word, spec::AppName};
use upkeep_protocol::{
    Advertisement, Entry, ExitReason, Exited, Heartbeat, InstanceState, Message,
};

use crate::{
    client::Client,
    login::{Login, dev_cluster},
    output::say,
};

const ADVERTISED_MEGABYTES: u32 = 64;
const ADVERTISED_SECONDS: f64 = 3600.0;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a `nats pub` command with an app's real ids in it
    Example(Example),
    /// Print the operator's NATS URL of a dev cluster, password included, for NATS_URL
    Url,
}

#[derive(clap::Args)]
pub struct Example {
    message: Kind,
    app: AppName,
    #[arg(long, default_value_t = 0)]
    index: u32,
    /// [default: the one at that index, or else a new id]
    #[arg(long)]
    instance: Option<InstanceId>,
    /// The DEA to pose as
    #[arg(long, default_value = "my-dea")]
    dea: AgentId,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    /// Report an instance as running
    Heartbeat,
    /// Report an instance as crashed
    Exit,
    /// Offer to run the app
    Advertise,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match (command, Login::current()?) {
        (Command::Example(example), login) => {
            let message = example.message(&login.client()?).await?;
            let payload = String::from_utf8(message.payload())?;
            Ok(say(format_args!("nats pub {} {}", message.subject(), shell_word(payload)))?)
        }
        (Command::Url, Login::Dev { dir }) => Ok(say(dev_cluster(&dir)?.nats_url)?),
        (Command::Url, Login::Api { .. }) => {
            bail!(
                "the API does not give out bus credentials; for a dev cluster, use `upkeep login --dir DIR`"
            )
        }
    }
}

impl Example {
    async fn message(self, client: &Client) -> anyhow::Result<Message> {
        let detail = client.app(&self.app).await?;
        if self.message == Kind::Advertise {
            let memory =
                detail.spec.memory.map_or(0, |size| size.0.saturating_mul(detail.app.instances));
            return Ok(Message::Advertise(Advertisement {
                id: self.dea,
                available_memory: memory.max(ADVERTISED_MEGABYTES),
                dedicated: detail.spec.runtime.is_some(),
                runtimes: detail.spec.runtime.into_iter().collect(),
                prod: false,
                lifetime: Some(ADVERTISED_SECONDS),
                upkeep: None,
            }));
        }
        let index = Index::try_from(i64::from(self.index)).map_err(anyhow::Error::msg)?;
        // A heartbeat can speak only for this DEA's own instance.
        let usable = |slot: &&upkeep_api::Slot| {
            slot.index == index
                && (self.message == Kind::Exit || slot.agent.as_ref() == Some(&self.dea))
        };
        let present = detail
            .slots
            .iter()
            .chain(&detail.extras)
            .find(usable)
            .and_then(|slot| slot.instance.clone());
        let instance =
            self.instance.or(present).unwrap_or_else(|| InstanceId::random(&mut rand::rng()));
        let (droplet, version) = (
            detail.app.id,
            detail.app.version.context("the app has no version until it is pushed")?,
        );
        let cc_partition =
            Some(detail.app.partition).filter(|partition| *partition != Partition::default());
        Ok(if self.message == Kind::Exit {
            Message::Exited(Exited {
                droplet,
                version,
                instance,
                index,
                reason: ExitReason::Crashed,
                cc_partition,
                crash_timestamp: None,
                exit_status: Some(1),
                exit_description: None,
                upkeep: None,
            })
        } else {
            let entry = Entry {
                droplet,
                version,
                instance,
                index,
                state: InstanceState::Running,
                state_timestamp: None,
                cc_partition,
                pid: None,
                port: None,
                leaving: None,
                exit: None,
                judged: false,
                revision: None,
                fallback: None,
                condition: None,
            };
            Message::Heartbeat(Heartbeat {
                dea: Some(self.dea),
                prod: false,
                droplets: vec![entry],
                upkeep: None,
                unreadable: Vec::new(),
            })
        })
    }
}
