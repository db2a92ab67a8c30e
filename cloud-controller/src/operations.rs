//! Everything that a user can do, whichever HTTP front asks for it.
//!
//! The operations are methods of [`Caller`], [`User`] and [`Admin`], which only a token can get.
//! None of them starts or stops an instance: they record what is wanted, and the manager does the
//! rest. A user reaches an app only through `find` and `lock`, to which another's does not exist.

mod activity;
mod bindings;
mod brakes;
mod changes;
mod documents;
mod draining;
mod instances;
mod last_words;
mod logs;
mod one_offs;
mod quotas;
mod releases;
mod routes;
mod secrets;
mod staging;
mod tokens;
mod uploads;
mod users;
mod views;
mod why;

use std::{
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use serde::de::DeserializeOwned;
use upkeep_api::Progress;
use upkeep_controller_core::Controller;
use upkeep_daemon::{Bus, clock, progress};
use upkeep_model::{AgentId, App, Event, Happening, Partition, spec::AppName};
use upkeep_protocol::{Door, Message, Query, ToAgent};
use upkeep_sealing::Key;
use upkeep_store::{Bearer, OPERATOR, Store};

pub use self::{
    activity::Activity,
    instances::{Located, Occupants},
    secrets::{SecretChange, check_key},
};
use crate::{
    Args,
    error::{Error, Result},
    packages::Packages,
};

const LINES_KEPT: usize = 40;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Operations {
    pub args: Args,
    pub key: Key,
    pub store: Store,
    pub packages: Packages,
    pub bus: Bus,
    pub agents: reqwest::Client,
    pub controller: Mutex<Controller>,
    pub activity: Activity,
}

/// Someone with a token. That is enough to fetch and upload packages.
pub struct Caller {
    operations: Arc<Operations>,
    user: Option<User>,
}

/// A caller who is a person, or a person's script.
pub struct User {
    operations: Arc<Operations>,
    name: String,
    admin: bool,
    /// The named token that was used, or the admin who acts for them.
    through: Option<String>,
}

/// A user who may do what concerns the whole cluster.
pub struct Admin(User);

impl Deref for Admin {
    type Target = User;

    fn deref(&self) -> &User {
        &self.0
    }
}

impl Operations {
    pub async fn authenticate(self: &Arc<Self>, secret: Option<&str>) -> Result<Caller> {
        let secret = secret.ok_or(Error::Unauthenticated)?;
        let user =
            |name, admin, through| Some(User { operations: self.clone(), name, admin, through });
        let user = if self.args.agent_token.is(secret) {
            None
        } else if self.args.operator_token.as_ref().is_some_and(|token| token.is(secret)) {
            user(OPERATOR.into(), true, None)
        } else {
            let Bearer { user: name, admin, token } =
                self.store.bearer(secret).await?.ok_or(Error::Unauthenticated)?;
            user(name, admin, token.map(|token| format!("token {token}")))
        };
        Ok(Caller { operations: self.clone(), user })
    }

    pub fn controller(&self) -> MutexGuard<'_, Controller> {
        self.controller.lock().expect("nothing panics with this held")
    }

    async fn ask_manager<T: DeserializeOwned>(
        &self,
        partition: &Partition,
        query: Query,
    ) -> Result<T> {
        let answer =
            self.bus.request(&Message::Query(partition.clone(), query), QUERY_TIMEOUT).await;
        answer.map_err(|why| Error::Unavailable(format!("no health manager answered: {why}")))
    }

    async fn door_of(&self, agent: &AgentId) -> std::result::Result<Door, upkeep_daemon::NoAnswer> {
        self.bus.request(&Message::ToAgent(agent.clone(), ToAgent::Ping), QUERY_TIMEOUT).await
    }
}

impl Caller {
    pub fn into_user(self) -> Result<User> {
        self.user.ok_or(Error::Forbidden)
    }
}

impl User {
    pub fn into_admin(self) -> Result<Admin> {
        if self.admin { Ok(Admin(self)) } else { Err(Error::AdminsOnly) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The one owner whose things they see. An admin sees everyone's.
    fn scope(&self) -> Option<&str> {
        (!self.admin).then_some(&self.name)
    }

    fn may_see(&self, owner: &str) -> bool {
        self.scope().is_none_or(|own| own == owner)
    }

    /// Who did it, for an event.
    fn signature(&self) -> String {
        self.through.as_ref().map_or(self.name.clone(), |it| format!("{} ({it})", self.name))
    }

    fn event(&self, change: impl Into<String>) -> Event {
        changed(&self.signature(), change.into())
    }

    pub async fn find(&self, name: &AppName) -> Result<App> {
        let app = self.operations.store.app_named(name).await?;
        app.filter(|app| self.may_see(&app.owner)).ok_or_else(|| Error::NoSuchApp(name.clone()))
    }
}

fn changed(by: &str, change: String) -> Event {
    Event::new(clock::now(), Happening::Changed { by: by.into(), change })
}

/// The end of what some work prints, for a client that does not follow it.
pub async fn last_lines<T>(mut receiver: progress::Receiver<T>) -> Vec<String> {
    let mut output = Vec::new();
    while let Some(progress) = receiver.recv().await {
        if let Progress::Output(line) = progress {
            output.push(line.data.trim_end().to_owned());
            output.drain(..output.len().saturating_sub(LINES_KEPT));
        }
    }
    output
}
