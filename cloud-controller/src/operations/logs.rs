//! Merges an app's logs from its agents. They travel by HTTP, so that a chatty app cannot crowd
//! the bus, and the client holds the cursors, so that following survives any restart.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};
use upkeep_api::{LogQuery, Logs};
use upkeep_daemon::clock;
use upkeep_model::{AgentId, AppId, spec::AppName};
use upkeep_protocol::{Door, Query};

use super::{Operations, User};
use crate::error::Result;

const AGENTS_AT_ONCE: usize = 16;
const MAX_AGENTS_ASKED_BLINDLY: usize = 200;
const AGENT_TIMEOUT: Duration = Duration::from_secs(10);

impl User {
    pub async fn logs(&self, name: &AppName, query: LogQuery) -> Result<Logs> {
        let (app, operations) = (self.find(name).await?, &self.operations);
        let holders = operations.ask_manager(&app.partition, Query::Agents(app.id.clone())).await;
        let mut agents: BTreeSet<AgentId> =
            holders.or_else(|silence| operations.all_agents().ok_or(silence))?;
        // The manager forgets a stopped instance before its last lines have been fetched.
        agents.extend(query.cursors.iter().flatten().filter_map(|(agent, _)| agent.parse().ok()));
        let (app, query) = (&app.id, &query);
        let answers = stream::iter(agents).map(|agent| async move {
            let cursors = query.cursors.as_ref().map(|all| {
                all.get_key_value(agent.as_str())
                    .map(|(k, v)| (k.clone(), v.clone()))
                    .into_iter()
                    .collect()
            });
            let own = LogQuery { cursors, instance: query.instance.clone(), ..*query };
            let answer = operations.logs_of(&agent, app, &own).await;
            answer.unwrap_or_else(|error| Logs {
                lines: Vec::new(),
                gaps: Vec::new(),
                cursors: own.cursors.unwrap_or_default(),
                unreachable: [(agent.to_string(), format!("{error:#}"))].into(),
            })
        });
        let mut merged = Logs::default();
        for logs in answers.buffer_unordered(AGENTS_AT_ONCE).collect::<Vec<_>>().await {
            merged.lines.extend(logs.lines);
            merged.gaps.extend(logs.gaps);
            merged.cursors.extend(logs.cursors);
            merged.unreachable.extend(logs.unreachable);
        }
        merged.lines.sort_by_key(|line| line.time);
        Ok(merged)
    }
}

impl Operations {
    /// Logs matter most in an outage, so with no manager a small fleet is asked one by one.
    fn all_agents(&self) -> Option<BTreeSet<AgentId>> {
        let mut controller = self.controller();
        let ours = controller.advertisements(clock::now()).filter(|offer| offer.upkeep.is_some());
        let agents: BTreeSet<_> = ours.map(|offer| offer.id.clone()).collect();
        (1..=MAX_AGENTS_ASKED_BLINDLY).contains(&agents.len()).then_some(agents)
    }

    pub(super) async fn logs_of(
        &self,
        agent: &AgentId,
        app: &AppId,
        query: &LogQuery,
    ) -> anyhow::Result<Logs> {
        let Door { url, credentials: [user, password] } = self.door_of(agent).await?;
        let request =
            self.agents.post(format!("{url}/apps/{app}/logs")).basic_auth(user, Some(password));
        Ok(request
            .json(query)
            .timeout(AGENT_TIMEOUT)
            .send()
            .await?
            .error_for_status()?
            .json()
            .await?)
    }
}
