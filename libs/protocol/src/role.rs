//! Who may say and hear what. Each role is one bus user.

use crate::subject::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Manager,
    Controller,
    Agent,
    Router,
}

pub struct Permissions {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    pub deny_subscribe: Vec<String>,
}

impl Role {
    pub const ALL: [Role; 4] = [Role::Manager, Role::Controller, Role::Agent, Role::Router];

    pub fn name(self) -> &'static str {
        match self {
            Role::Manager => "health-manager",
            Role::Controller => "cloud-controller",
            Role::Agent => "dea-agent",
            Role::Router => "router",
        }
    }

    /// The `type` of the baseline's announcements and `/varz`.
    pub fn component_type(self) -> &'static str {
        match self {
            Role::Manager => "HealthManager",
            Role::Controller => "CloudController",
            Role::Agent => "DEA",
            Role::Router => "Router",
        }
    }

    /// A prefix per role keeps one role from reading the replies to another.
    pub fn inbox_prefix(self) -> String {
        format!("_INBOX.{}", self.name())
    }

    pub fn permissions(self) -> Permissions {
        let (requests, query) = (&format!("{REQUESTS_PREFIX}*"), &format!("{QUERY_PREFIX}*"));
        let (publish, subscribe, deny): (&[&str], &[&str], &[&str]) = match self {
            Role::Manager => (
                &[
                    requests,
                    MANAGER_START,
                    ECHO,
                    LEADER,
                    RESIGNED,
                    BRIEFING,
                    "dea.*.clear",
                    "dea.*.enlist",
                    "dea.*.sync",
                    "dea.*.verdict",
                    "dea.*.permit",
                    "dea.*.forgive",
                    "dea.*.noted",
                ],
                &[MANAGER_FEED, query],
                // The server leaves these out of the feed, which would otherwise match them.
                &[
                    STOP,
                    UPDATE,
                    LOCATE,
                    DISCOVER,
                    HELLO,
                    AGENT_STATUS,
                    INSTANCE_STATUS,
                    REGISTER,
                    UNREGISTER,
                    ROUTER_START,
                    DIRECTORY,
                    LOOKUP,
                    WAKE,
                    "_INBOX.*",
                ],
            ),
            Role::Controller => (
                &[
                    UPDATED,
                    SETTINGS_CHANGED,
                    PLACEMENT,
                    query,
                    LOCATE,
                    STOP,
                    UPDATE,
                    FIND,
                    REJECTIONS,
                    DIRECTORY,
                    "dea.*.start",
                    "dea.*.stop",
                    "dea.*.once",
                    "dea.*.drain",
                    "dea.*.undrain",
                    "dea.*.evacuate",
                    "dea.*.departures",
                    "dea.*.ping",
                ],
                &[requests, ADVERTISE, UPDATED, LEADER, LOOKUP, WAKE],
                &[],
            ),
            Role::Agent => (
                &[
                    HEARTBEAT,
                    PULSE,
                    EXITED,
                    NOTE,
                    DISCOVER,
                    ADVERTISE,
                    HELLO,
                    REGISTER,
                    UNREGISTER,
                    "dea.*.claim",
                ],
                &[FOR_ALL_AGENTS.as_slice(), &["dea.*.*", ADVERTISE]].concat(),
                &[],
            ),
            Role::Router => (
                &[ROUTER_START, ROUTER_PULSE, ACTIVE_APPS, LOOKUP, WAKE, "dea.*.withdrawn"],
                &[ROUTER_FEED],
                &[],
            ),
        };
        let own_inbox = format!("{}.>", self.inbox_prefix());
        let list = |own: &[&str], common: &[&str]| {
            own.iter().chain(common).map(|s| s.to_string()).collect()
        };
        Permissions {
            publish: list(publish, &[ANNOUNCE, "_INBOX.>"]),
            subscribe: list(subscribe, &[DISCOVER_COMPONENTS, REJECTIONS, &own_inbox]),
            deny_subscribe: list(deny, &[]),
        }
    }
}
