//! One real controller, with a scripted manager, agents and database around it.
//!
//! Requests are written as the JSON that differs from a good one by the leader of epoch 1.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use upkeep_controller_core::{Action, Config, Controller, Input, Ticket};
use upkeep_model::{AgentId, App, AppId, Needs, Partition, Refusal, Span, Time};
use upkeep_protocol::{Message, Outcome, Start, ToAgent};
use upkeep_scenario::{amend, brief, cut_release, parsed, sample_app};

pub struct World {
    controller: Controller,
    now: Time,
    apps: BTreeMap<AppId, App>,
    /// `Some` while reads are shown and wait for [`World::answer_read`].
    reads: Option<Vec<(AppId, Option<Arc<App>>)>>,
    asked: Vec<(AgentId, Ticket)>,
    attempts: u32,
    lines: Vec<String>,
    pub starts: Vec<Start>,
}

impl World {
    /// `web` wants 8 instances of 256M, and no agent has advertised.
    pub fn new() -> World {
        let api_url = "http://controller".into();
        let config = Config { cluster: parsed("ours"), partition: Partition::default(), api_url };
        let mut world = World {
            controller: Controller::new(config),
            now: Time(0),
            apps: BTreeMap::new(),
            reads: None,
            asked: Vec::new(),
            attempts: 0,
            lines: Vec::new(),
            starts: Vec::new(),
        };
        world.push("web", r#"{"instances": 8, "memory": "256M"}"#);
        world
    }

    pub fn with_an_agent() -> World {
        let mut world = World::new();
        world.ours("a1", 4096);
        world
    }

    pub fn transcript(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    pub fn wait(&mut self, span: &str) {
        self.now = self.now + parsed::<Span>(span);
    }

    pub fn push(&mut self, name: &str, settings: &str) {
        self.apps.insert(parsed(name), sample_app(name, settings));
    }

    /// Changes the database, and tells nobody.
    pub fn edit(&mut self, change: impl FnOnce(&mut App)) {
        let app = self.apps.get_mut(&parsed("web")).unwrap();
        change(app);
        app.generation += 1;
    }

    pub fn release(&mut self, settings: &str) {
        self.edit(|app| {
            amend(app, settings);
            cut_release(app);
        });
    }

    pub fn ours(&mut self, agent: &str, megabytes: u32) {
        self.ours_with(agent, megabytes, json!({}));
    }

    pub fn ours_with(&mut self, agent: &str, megabytes: u32, changes: Value) {
        let capacity = json!({"max_memory": 4096, "instances": 0, "max_instances": 100});
        self.baseline_with(agent, megabytes, merged(json!({"upkeep": capacity}), changes));
    }

    pub fn baseline(&mut self, agent: &str, megabytes: u32) {
        self.baseline_with(agent, megabytes, json!({}));
    }

    pub fn baseline_with(&mut self, agent: &str, megabytes: u32, changes: Value) {
        let usual = json!({"id": agent, "available_memory": megabytes});
        self.hear("dea.advertise", merged(usual, changes));
    }

    pub fn start(&mut self, indices: &[u32]) {
        self.start_with(json!({"indices": indices}));
    }

    pub fn start_with(&mut self, changes: Value) {
        self.attempts += 1;
        let attempt = format!("try{}", self.attempts);
        let usual = json!({"op": "START", "indices": [0], "upkeep": {"attempt": attempt}});
        self.request(merged(usual, changes));
    }

    pub fn stop_with(&mut self, changes: Value) {
        self.request(merged(json!({"op": "STOP", "instances": ["x"]}), changes));
    }

    pub fn request(&mut self, changes: Value) {
        let web = &self.apps[&parsed("web")];
        let usual = json!({
            "droplet": "web",
            "version": web.version(),
            "last_updated": web.last_updated,
            "upkeep": {"epoch": 1, "generation": web.generation},
        });
        self.hear("cloudcontrollers.hm.requests.default", merged(usual, changes));
    }

    pub fn hear(&mut self, subject: &str, payload: Value) {
        let message = Message::decode(subject, payload.to_string().as_bytes()).unwrap();
        self.step(Input::Message(Box::new(message)));
    }

    pub fn accepts(&mut self, agent: &str) {
        self.answers(agent, Ok(()));
    }

    pub fn refuses(&mut self, agent: &str, why: Refusal) {
        self.answers(agent, Err(why));
    }

    fn answers(&mut self, agent: &str, answer: Result<(), Refusal>) {
        let oldest = self.asked.iter().position(|(id, _)| id.as_str() == agent).unwrap();
        let (_, ticket) = self.asked.remove(oldest);
        self.step(Input::Answered(ticket, answer));
    }

    pub fn watch_reads(&mut self) {
        self.reads = Some(Vec::new());
    }

    /// With the app as it was when the read began.
    pub fn answer_read(&mut self) {
        let (id, app) = self.reads.as_mut().unwrap().remove(0);
        self.step(Input::App(id, app));
    }

    pub fn fail_read(&mut self) {
        let (id, _) = self.reads.as_mut().unwrap().remove(0);
        self.step(Input::ReadFailed(id));
    }

    pub fn show_builder(&mut self) {
        let builder =
            self.controller.agent_for_one_off(self.now, &Needs::default(), &BTreeMap::new());
        self.lines.push(builder.map_or_else(|why| brief(&why.agents), |id| id.to_string()));
    }

    pub fn show_offers(&mut self) {
        let mut offers = Vec::from_iter(self.controller.advertisements(self.now));
        offers.sort_by_key(|it| &it.id);
        self.lines.extend(offers.iter().map(|it| format!("{} {}M", it.id, it.available_memory)));
    }

    pub fn step(&mut self, input: Input) {
        for action in self.controller.step(self.now, input) {
            match action {
                Action::Read(id) => self.read(id),
                Action::Ask(ticket, Message::ToAgent(agent, ToAgent::Start(start))) => {
                    self.sent("ask", &agent, *start);
                    self.asked.push((agent, ticket));
                }
                Action::Publish(Message::ToAgent(agent, ToAgent::Start(start))) => {
                    self.sent("tell", &agent, *start);
                }
                other => self.lines.push(describe(other)),
            }
        }
    }

    fn read(&mut self, id: AppId) {
        let app = self.apps.get(&id).cloned().map(Arc::new);
        let Some(reads) = &mut self.reads else { return self.step(Input::App(id, app)) };
        self.lines.push(format!("read {id}"));
        reads.push((id, app));
    }

    fn sent(&mut self, verb: &str, agent: &AgentId, start: Start) {
        self.lines.push(format!("{verb} {agent} {}/{}", start.droplet, start.index));
        self.starts.push(start);
    }
}

fn describe(action: Action) -> String {
    match action {
        Action::Publish(Message::Placement(it)) => {
            let outcome = match it.outcome {
                Outcome::Placed(agent) => format!("on {agent}"),
                Outcome::NoRoom(why) => format!("no room {}", brief(&why.agents)),
            };
            format!("{} {} {outcome}", it.attempt, brief(&it.indices))
        }
        Action::Publish(message) => format!("{} {}", message.subject(), brief(&message)),
        Action::Sleep(app, _) => format!("put {app} to sleep"),
        Action::SpinDown(app) => format!("spin down {app}"),
        Action::Reject(rejection) => rejection.cause,
        other => panic!("{other:?}"),
    }
}

fn merged(usual: Value, changes: Value) -> Value {
    let (Value::Object(mut fields), Value::Object(changed)) = (usual, changes.clone()) else {
        return changes;
    };
    for (key, change) in changed {
        let before = fields.remove(&key).unwrap_or_default();
        fields.insert(key, merged(before, change));
    }
    fields.into()
}
