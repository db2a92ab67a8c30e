//! The controller's decisions: whether a manager's request still holds, and where it runs.
//!
//! Nothing here has to survive. Advertisements come again, apps are read again, and a manager
//! repeats what gets no answer, so any controller can take any request.

mod apps;
mod choice;
pub mod directory;
pub mod edit;
pub mod notifying;
mod offers;
mod placing;
pub mod quota;
pub mod rebalance;
pub mod releases;
mod requests;
mod routes;
mod starts;
pub mod vmc;
pub mod why;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use upkeep_model::{
    AgentId, App, AppId, ClusterId, Epoch, Needs, NoRoom, Partition, Refusal, Span, Time,
    rollout::Conclusion,
};
use upkeep_protocol::{Advertisement, Message, Rejection};

use crate::{
    apps::Apps,
    choice::{Choice, Wishes},
    offers::Offers,
    placing::Placing,
};
pub use crate::{placing::Ticket, routes::Mapping};

/// How long the shell waits for the answer to an [`Action::Ask`].
pub const ANSWER_TIMEOUT: Span = Span::secs(2);

#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: ClusterId,
    pub partition: Partition,
    /// Where agents reach the API, with its prefix.
    pub api_url: String,
}

#[derive(Clone, Debug)]
pub enum Input {
    Message(Box<Message>),
    /// The result of [`Action::Read`]: `None` if the database has no such app.
    App(AppId, Option<Arc<App>>),
    ReadFailed(AppId),
    /// The result of [`Action::Ask`]. Silence is [`Refusal::Unreachable`].
    Answered(Ticket, Result<(), Refusal>),
    Connected,
    /// The id that the database has now.
    Cluster(ClusterId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Publish(Message),
    /// Send a start to one of our agents, and bring back its answer.
    Ask(Ticket, Message),
    Read(AppId),
    /// Stop the app in the database.
    SpinDown(AppId),
    /// End its rollout, if the app is still at that generation.
    Conclude(AppId, u64, Conclusion),
    /// The same until the next request, if it is still at this generation.
    Sleep(AppId, u64),
    Reject(Rejection),
}

pub struct Controller {
    config: Config,
    offers: Offers,
    apps: Apps,
    placing: BTreeMap<Ticket, Placing>,
    /// The same, by the agent that has yet to answer.
    asked: BTreeMap<AgentId, BTreeSet<Ticket>>,
    /// The newest leader, and when it last spoke.
    leader: Option<(Epoch, Time)>,
    out: Vec<Action>,
}

impl Controller {
    pub fn new(config: Config) -> Controller {
        let (offers, apps, placing, asked, out) = Default::default();
        Controller { config, offers, apps, placing, asked, leader: None, out }
    }

    pub fn step(&mut self, now: Time, input: Input) -> Vec<Action> {
        self.offers.expire(now);
        match input {
            Input::Message(message) => match *message {
                Message::Advertise(advertisement) => self.on_advertisement(now, advertisement),
                Message::Updated(updated) => self.on_updated(updated.droplet),
                Message::Leader(fence) => self.on_leader(now, &fence),
                Message::Request(_, request) => self.on_request(now, request),
                _ => {}
            },
            Input::App(id, app) => self.on_read(now, id, app),
            Input::ReadFailed(id) => self.on_read_failed(&id),
            Input::Answered(ticket, answer) => self.on_answer(ticket, answer),
            Input::Cluster(id) if id != self.config.cluster => {
                (self.config.cluster, self.leader) = (id, None);
                self.apps.forget_all();
            }
            Input::Cluster(_) => {}
            Input::Connected => {
                self.apps.forget_all();
                self.out.push(Action::Publish(Message::Locate));
            }
        }
        std::mem::take(&mut self.out)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn cluster(&self) -> &ClusterId {
        &self.config.cluster
    }

    pub fn advertisements(&mut self, now: Time) -> impl Iterator<Item = &Advertisement> {
        self.offers.expire(now);
        self.offers.all()
    }

    pub fn advertisement(&self, agent: &AgentId) -> Option<&Advertisement> {
        self.offers.of(agent)
    }

    /// One of our agents that could run an app with these needs, other than those that failed us.
    pub fn agent_for_one_off(
        &mut self,
        now: Time,
        needs: &Needs,
        refused: &BTreeMap<AgentId, Refusal>,
    ) -> Result<AgentId, NoRoom> {
        self.offers.expire(now);
        let wishes = Wishes { ours_only: true, ..Wishes::default() };
        let mut choice = Choice::new(needs, wishes, refused);
        choice.best(&self.offers).map(|chosen| chosen.id.clone())
    }
}
