//! What is on some agents. Instances are filed by app, so this goes through the apps that those
//! agents hold: no more of them than a page can show, and each once however many agents share it.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_model::{AgentId, AppId, Index, Time};
use upkeep_protocol::{FleetQuery, Place, Resident, Residents};

use crate::{
    Manager,
    app::{Instance, Life, Sender, Tracked, at_index},
    views::instance_view,
};

/// These keep one answer inside the bus's megabyte.
const MAX_RESIDENTS: usize = 3600;
const MAX_DETAILED_RESIDENTS: usize = 500;

impl Manager {
    pub(crate) fn fleet(&self, now: Time, query: &FleetQuery) -> Vec<Residents> {
        let agents = &query.agents[..query.agents.len().min(FleetQuery::MAX_AGENTS)];
        let most = if query.details { MAX_DETAILED_RESIDENTS } else { MAX_RESIDENTS };
        let limit = (query.limit as usize).min(most / agents.len().max(1));
        let from = query.from.as_ref().map(|place| (&place.app, place.index));

        let mut apps: BTreeSet<&AppId> = BTreeSet::new();
        let mut pages: BTreeMap<&AgentId, Residents> = BTreeMap::new();
        for agent in agents {
            let mut held = self.agents.apps_on(agent, from.map(|(app, _)| app));
            apps.extend(held.by_ref().take(limit));
            let more = held.next().map(|app| Place { app: app.clone(), index: Index(0) });
            pages.insert(agent, Residents { residents: Vec::new(), more });
        }

        for (id, app) in apps.into_iter().filter_map(|id| self.apps.get_key_value(id)) {
            for instance in &app.instances {
                let Some(page) = instance.agent.as_ref().and_then(|it| pages.get_mut(it)) else {
                    continue;
                };
                let place = (id, instance.index);
                let is_past = page.more.as_ref().is_some_and(|it| place >= (&it.app, it.index));
                if is_past || Some(place) < from {
                    continue;
                }
                let Some(mut resident) = self.resident(now, id, app, instance) else { continue };
                resident.instance.take_if(|_| !query.details);
                if page.residents.len() < limit {
                    page.residents.push(resident);
                } else {
                    page.more = Some(Place { app: id.clone(), index: instance.index });
                }
            }
        }
        agents.iter().map(|agent| pages.remove(agent).unwrap_or_default()).collect()
    }

    fn resident(
        &self,
        now: Time,
        id: &AppId,
        app: &Tracked,
        instance: &Instance,
    ) -> Option<Resident> {
        let view = if instance.is_alive() {
            instance_view(now, instance, 0)
        } else if stands_for_a_gap(app, instance) {
            self.view_of_slot(now, app, instance.index)?
        } else {
            return None;
        };
        let known = app.desired().filter(|_| instance.sender != Sender::OtherCluster);
        let app = known.map_or_else(|| format!("#{id}"), |desired| desired.name.to_string());
        Some(Resident { app, index: view.index, state: view.state, instance: view.instance })
    }
}

/// A crash loop has no live instance most of the time, so its last remains stand for it.
fn stands_for_a_gap(app: &Tracked, remains: &Instance) -> bool {
    let copies = at_index(&app.instances, remains.index);
    let crashes = copies.iter().filter_map(|copy| match &copy.life {
        Life::Crashed(crash) => Some((crash.at.0, copy.since, &copy.id)),
        _ => None,
    });
    crashes.max().is_some_and(|(.., latest)| *latest == remains.id)
        && app.desired().is_some_and(|desired| remains.is_current(desired))
        && !copies.iter().any(Instance::is_alive)
}
