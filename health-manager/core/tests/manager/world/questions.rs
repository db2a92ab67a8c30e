//! Steps that only look. What they see goes in the transcript.

use serde_json::json;
use upkeep_manager_core::Group;
use upkeep_model::{AppId, AppState, Index, Penalty, Runtime, SlotState, Time, Wait};
use upkeep_protocol::{Answer, Message, Op, Query, SlotView};
use upkeep_scenario::{brief, parsed, sample_version};

use super::World;

impl World {
    /// The app's slots and then its extras, as a user would see them.
    pub fn show(&mut self, app: &str) {
        let (slots, extras) = self.view(&parsed(app));
        for slot in slots.into_iter().chain(extras) {
            let parts = [
                slot.instance.map(|instance| format!(" {}", instance.id)),
                slot.wait.map(|wait| format!(" {}", brief(&wait))),
                slot.hold.map(|hold| format!(" {}", brief(&hold))),
            ];
            let details: String = parts.into_iter().flatten().collect();
            self.note(format!("{} {}{details}", slot.index, slot.state));
        }
    }

    pub fn show_last_start(&mut self) {
        let start = self.requests.iter().rfind(|request| request.op == Op::Start).unwrap();
        self.note(format!("release {}", start.version.as_ref().unwrap().release().unwrap()));
    }

    pub fn show_conclusions(&mut self) {
        self.note(self.requests.iter().filter(|it| it.op == Op::Conclude).count().to_string());
    }

    pub fn show_stored(&mut self) {
        for ((app, index), record) in self.slots.clone() {
            let penalty = match record.penalty {
                Some(Penalty::WaitUntil(at)) => format!(", waits {}", at.since(self.now)),
                Some(Penalty::GaveUp) => ", gave up".into(),
                Some(other) => format!(" {}", brief(&other)),
                None => String::new(),
            };
            self.note(format!("{app}/{index} crashed {}x{penalty}", record.history.failures()));
        }
    }

    /// The figures that are not zero.
    pub fn show_census(&mut self) {
        let census = self.manager.totals().all.census;
        let figures = [
            (census.running, "running"),
            (census.starting, "starting"),
            (census.missing, "missing"),
            (census.flapping, "flapping"),
            (census.queued, "queued"),
            (census.extra, "extra"),
            (census.crashed, "crashed"),
        ];
        for (figure, name) in figures.into_iter().filter(|(figure, _)| *figure != 0) {
            self.note(format!("{figure} {name}"));
        }
    }

    pub fn show_summary(&mut self) {
        let it = self.manager.summary(self.now);
        self.note(format!("agents={} trusted={} braking={}", it.agents, it.trusted, it.braking));
    }

    pub fn show_ages(&mut self) {
        let it = self.manager.summary(self.now);
        self.note(format!("bus {}, database {}", it.view_age, it.desired_age));
    }

    pub fn show_recoveries(&mut self) {
        std::mem::take(&mut self.recoveries).into_iter().for_each(|line| self.note(line));
    }

    /// The apps chosen, and then the figures that are not zero.
    pub fn show_survey(&mut self, limit: usize) {
        let it = self.manager.survey(limit);
        let figures = [(it.no_room, "with no room"), (it.given_up, "given up"), (it.held, "held")];
        self.note(it.apps.iter().map(|app| app.name.as_str()).collect::<Vec<_>>().join(" "));
        for (figure, name) in figures.into_iter().filter(|(figure, _)| *figure != 0) {
            self.note(format!("{figure} {name}"));
        }
    }

    pub fn ask_status(&mut self, app: &str, release: u32, state: &str) {
        let question = json!({"droplet": app, "version": sample_version(release), "state": state});
        self.raw("healthmanager.status", &question.to_string());
    }

    pub fn ask_health(&mut self, apps: &[(&str, u32)]) {
        let named = |&(app, release)| json!({"droplet": app, "version": sample_version(release)});
        let question = json!({"droplets": apps.iter().map(named).collect::<Vec<_>>()});
        let payload = question.to_string();
        for answer in self.manager.receive(self.now, "healthmanager.health", payload.as_bytes()) {
            let Answer::Health(it) = answer else { panic!("{answer:?}") };
            self.note(format!("{}@{}: {}", it.droplet, it.version.release().unwrap(), it.healthy));
        }
        self.settle();
    }

    pub fn answers_in_the_leaders_stead(&mut self, query: Query) -> bool {
        self.ask(query).is_some()
    }

    /// Not as the leader, whose answer brings its next echo forward.
    pub fn ask(&mut self, query: Query) -> Option<Answer> {
        let message = Message::Query(self.config.partition.clone(), query);
        self.manager.answer_in_its_stead(self.now, Time(i64::MAX), message).pop()
    }

    pub fn view(&mut self, app: &AppId) -> (Vec<SlotView>, Vec<SlotView>) {
        let (mut slots, mut extras, mut next) = (Vec::new(), Vec::new(), Some(Index(0)));
        while let Some(from) = next.take() {
            if let Some(Answer::App(view)) = self.ask(Query::App { app: app.clone(), from }) {
                slots.extend(view.slots);
                extras.extend(view.extras);
                next = view.more;
            }
        }
        (slots, extras)
    }

    /// Of its first index.
    pub fn port_of(&mut self, app: &str) -> Option<u16> {
        self.view(&parsed(app)).0[0].instance.as_ref()?.port
    }

    /// The totals are kept by adding and subtracting, so they are held against a count from nothing.
    pub(super) fn check_totals(&mut self) {
        if self.manager.summary(self.now).epoch.is_none() {
            return;
        }
        // A view does not show all that these count.
        let comparable = |mut group: Group| {
            (group.census.extra, group.census.crashed, group.census.unanswered) = (0, 0, 0);
            group
        };
        assert_eq!(comparable(self.manager.totals().all), self.recount(|_| true));
        for (runtime, group) in self.manager.totals().by_runtime.clone() {
            assert_eq!(comparable(group), self.recount(|other| *other == runtime), "{runtime:?}");
        }
    }

    fn recount(&mut self, chosen: impl Fn(&Option<Runtime>) -> bool) -> Group {
        let apps: Vec<_> = self.manager.apps().map(|(id, app)| (id.clone(), app.clone())).collect();
        let mut group = Group::default();
        for (id, app) in apps.into_iter().filter(|(_, app)| chosen(&app.needs.runtime)) {
            let started = i64::from(app.state == AppState::Started);
            let instances = i64::from(app.instances);
            let memory = instances * app.needs.memory.map_or(0, |size| i64::from(size.0));
            group.apps += 1;
            group.instances += instances;
            group.memory += memory;
            group.started_apps += started;
            group.started_instances += started * instances;
            group.started_memory += started * memory;
            for slot in self.view(&id).0 {
                let census = &mut group.census;
                // One that was told to stop fills its index until it obeys.
                let state = match (slot.state, &slot.instance) {
                    (SlotState::Stopping, Some(it)) if it.ready => SlotState::Running,
                    (SlotState::Stopping, _) => SlotState::Starting,
                    (state, _) => state,
                };
                census.running += i32::from(state == SlotState::Running);
                census.starting += i32::from(matches!(
                    state,
                    SlotState::Starting | SlotState::Unready | SlotState::Restarting
                ));
                census.finished +=
                    i32::from(matches!(slot.state, SlotState::Succeeded | SlotState::Failed));
                census.flapping += i32::from(slot.state == SlotState::Flapping);
                census.queued += i32::from(slot.wait == Some(Wait::RateLimit));
                census.missing += i32::from(slot.wait.is_some_and(|why| {
                    !matches!(why, Wait::Unstaged | Wait::Succeeded | Wait::Failed)
                }));
            }
        }
        group
    }
}
