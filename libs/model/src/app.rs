//! An app as Postgres holds it, and the part of it that a manager keeps in memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    AppId, AppSpec, Driver, Index, Megabytes, Partition, Portion, Readiness, Release, Revision,
    Runtime, SecretsId, Span, Version,
    restart::{Policy, USUAL_KILL_BUDGET, When},
    rollout::{Pace, Rollout, Stage},
    spec::{AppName, Route},
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum AppState {
    Started,
    Stopped,
    /// A tombstone. It tells a deleted app from one that the database never knew.
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum PackageState {
    Pending,
    Staged,
}

#[derive(Clone, Debug, PartialEq)]
pub struct App {
    pub id: AppId,
    pub name: AppName,
    pub owner: Arc<str>,
    pub partition: Partition,
    pub state: AppState,
    pub spec: AppSpec,
    pub routes: Vec<Route>,
    /// Those of its routes that `map` gave it, which a push keeps.
    pub mapped: Vec<Route>,
    /// It is stopped for being idle, and a request starts it again.
    pub asleep: bool,
    /// The current release and its number. An unstaged app has none.
    pub release: Option<(u32, Release)>,
    pub rollout: Option<Rollout>,
    /// What its next release gets. After a revert, the current one may have earlier ones.
    pub secrets: Option<SecretsId>,
    /// No number up to this is given out again. It may have been reverted, or lost in a restore.
    pub highest_release: u32,
    /// The highest revision that agents have been seen to run, if the database lacked it.
    pub lost_revision: Revision,
    /// An operator has paused its healing.
    pub paused: bool,
    /// Rises with every change, and does not repeat after a restore.
    pub generation: u64,
    pub revision: Revision,
    /// Rises whenever a user asks for the crash history to be forgiven.
    pub retries: u32,
    /// Unix seconds of the last change. Only baseline senders go by it.
    pub last_updated: i64,
}

/// What an agent must offer to run one instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    pub memory: Option<Megabytes>,
    pub runtime: Option<Runtime>,
    pub driver: Driver,
    pub prod: bool,
}

/// A manager holds one of these for each app of a fleet, so it is kept small.
#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub name: AppName,
    pub owner: Arc<str>,
    pub state: AppState,
    pub instances: u32,
    pub version: Option<Version>,
    pub needs: Needs,
    /// Its instances are ready as soon as they have started, which proves little.
    pub must_settle: bool,
    pub at_most_one: bool,
    pub paused: bool,
    pub is_behind: bool,
    pub generation: u64,
    pub revision: Revision,
    pub retries: u32,
    pub last_updated: i64,
    tuning: Option<Box<Tuning>>,
}

/// Most apps keep the defaults, and then need no copy of them.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tuning {
    restart: Policy,
    kill_budget: Option<Portion>,
    pace: Pace,
    rollout: Option<Rollout<Desired>>,
    start_timeout: Option<Span>,
    droplet_lost: Option<Span>,
    replace_after: Option<Span>,
    idle_after: Option<Span>,
}

impl App {
    /// Stopped, and with no release.
    pub fn new(id: AppId, name: AppName, owner: &str, partition: Partition) -> App {
        App {
            id,
            name,
            owner: owner.into(),
            partition,
            state: AppState::Stopped,
            spec: AppSpec::default(),
            routes: Vec::new(),
            mapped: Vec::new(),
            asleep: false,
            release: None,
            rollout: None,
            secrets: None,
            highest_release: 0,
            lost_revision: Revision::default(),
            paused: false,
            generation: 0,
            revision: Revision::default(),
            retries: 0,
            last_updated: 0,
        }
    }

    pub fn version(&self) -> Option<Version> {
        self.release.as_ref().map(version_of)
    }

    /// The release that serves while the current one is rolled out.
    pub fn outgoing(&self) -> Option<&(u32, Release)> {
        self.rollout.as_ref()?.from.as_ref()
    }

    /// The release with that version, if instances of it may still be started.
    pub fn live_release(&self, version: &Version) -> Option<&Release> {
        let mut live = self.release.iter().chain(self.outgoing());
        live.find(|it| version_of(it) == *version).map(|(_, release)| release)
    }

    /// Makes `release` the current one, with the app's secrets and a number never used before.
    pub fn cut(&mut self, release: Release) {
        let current = self.release.as_ref().map_or(0, |(number, _)| *number);
        self.highest_release = current.max(self.highest_release) + 1;
        let release = Release { secrets: self.secrets.clone(), ..release };
        self.release = Some((self.highest_release, release));
    }

    /// Decides how the app gets from what it was `before` a change to what it is now.
    pub fn plan_rollout(&mut self, before: &App) {
        let is_service = |(_, release): &(u32, Release)| release.restart.when == When::Always;
        let serves = |app: &App| {
            (app.state == AppState::Started || app.asleep) && app.spec.instance_count() > 0
        };
        if self.highest_release > before.highest_release {
            let from =
                if before.rollout.is_some() { before.outgoing() } else { before.release.as_ref() };
            let rollout = from.filter(|it| is_service(it) && serves(before)).map(|from| {
                let is_change = self.release.as_ref().is_some_and(|(_, it)| *it != from.1);
                let has_canaries = is_change && self.spec.pace().canaries > 0;
                let stage = if has_canaries { Stage::Canary } else { Stage::Rolling };
                Rollout { stage, from: Some(from.clone()) }
            });
            // Work that finishes has nothing to prove, and an earlier release must not do it again.
            self.rollout = self
                .release
                .as_ref()
                .filter(|it| is_service(it))
                .map(|_| rollout.unwrap_or(Rollout::COLD));
        }
        if self.rollout.is_some() && !serves(self) {
            self.rollout = Some(Rollout::COLD);
        }
    }

    pub fn needs(&self, release: &Release) -> Needs {
        let (memory, runtime) = (release.memory(), release.runtime.clone());
        Needs { memory, runtime, driver: release.driver(), prod: self.spec.prod == Some(true) }
    }

    /// The database was restored, and nobody has said since what the app should be.
    pub fn is_behind(&self) -> bool {
        self.revision < self.lost_revision
    }

    pub fn package_state(&self) -> PackageState {
        if self.release.is_some() { PackageState::Staged } else { PackageState::Pending }
    }

    pub fn desired(&self) -> Desired {
        let rollout = self.rollout.as_ref().map(|Rollout { stage, from }| Rollout {
            stage: *stage,
            from: from.as_ref().map(|from| self.desired_of(Some(from), None)),
        });
        self.desired_of(self.release.as_ref(), rollout)
    }

    fn desired_of(
        &self,
        numbered: Option<&(u32, Release)>,
        rollout: Option<Rollout<Desired>>,
    ) -> Desired {
        let release = numbered.map(|(_, release)| release);
        let tuning = Tuning {
            restart: release.map(|release| release.restart.clone()).unwrap_or_default(),
            kill_budget: self.spec.kill_budget,
            pace: self.spec.pace(),
            rollout,
            start_timeout: self.spec.start_timeout,
            droplet_lost: self.spec.droplet_lost,
            replace_after: self.spec.replace_after,
            idle_after: self.spec.idle_after,
        };
        Desired {
            name: self.name.clone(),
            owner: self.owner.clone(),
            state: self.state,
            instances: self.spec.instance_count(),
            version: numbered.map(version_of),
            needs: release.map_or_else(|| Needs::of(&self.spec), |release| self.needs(release)),
            must_settle: release.is_some_and(Release::must_settle),
            at_most_one: release.is_some_and(|release| release.at_most_one),
            paused: self.paused,
            is_behind: self.is_behind(),
            generation: self.generation,
            revision: self.revision,
            retries: self.retries,
            last_updated: self.last_updated,
            tuning: (tuning != Tuning::default()).then(|| Box::new(tuning)),
        }
    }
}

fn version_of((number, release): &(u32, Release)) -> Version {
    Version::new(&release.main().source.short_digest(), *number)
}

impl Needs {
    pub fn of(spec: &AppSpec) -> Needs {
        let sidecars = spec.sidecars.iter().flatten().map(|(_, sidecar)| sidecar.memory);
        Needs {
            memory: Megabytes::total(sidecars.chain([spec.memory])),
            runtime: spec.runtime.clone(),
            driver: if spec.image.is_some() { Driver::Docker } else { Driver::Process },
            prod: spec.prod == Some(true),
        }
    }
}

impl Desired {
    /// How many indices should be running: none for a stopped or unstaged app.
    pub fn exists(&self) -> bool {
        self.state != AppState::Deleted
    }

    pub fn wanted(&self) -> u32 {
        if self.state == AppState::Started && self.version.is_some() { self.instances } else { 0 }
    }

    pub fn indices(&self) -> impl Iterator<Item = Index> + use<> {
        (0..self.wanted()).map(Index)
    }

    pub fn wants(&self, index: Index) -> bool {
        index.0 < self.wanted()
    }

    pub fn kill_budget(&self) -> u32 {
        let own = self.tuning.as_ref().and_then(|tuning| tuning.kill_budget);
        own.unwrap_or(USUAL_KILL_BUDGET).of(self.instances)
    }

    pub fn release(&self) -> u32 {
        self.version.as_ref().and_then(Version::release).unwrap_or_default()
    }

    pub fn pace(&self) -> Pace {
        self.tuning.as_ref().map(|tuning| tuning.pace.clone()).unwrap_or_default()
    }

    pub fn stage(&self) -> Option<Stage> {
        Some(self.tuning.as_ref()?.rollout.as_ref()?.stage)
    }

    /// The app as it would be with the release that serves while this one is rolled out.
    pub fn outgoing(&self) -> Option<&Desired> {
        self.tuning.as_ref()?.rollout.as_ref()?.from.as_ref()
    }

    pub fn canaries(&self) -> u32 {
        self.pace().canaries.min(self.instances)
    }

    /// An old instance has to go before one of this release can start.
    pub fn stops_first(&self) -> bool {
        self.at_most_one || !self.pace().surge
    }

    /// How long an instance has to have been ready before it shows anything.
    pub fn settling(&self) -> Span {
        if self.must_settle { Readiness::SETTLING } else { Span::ZERO }
    }

    pub fn restart(&self) -> Policy {
        self.tuning.as_ref().map(|tuning| tuning.restart.clone()).unwrap_or_default()
    }

    pub fn start_timeout(&self) -> Option<Span> {
        self.tuning.as_ref()?.start_timeout
    }

    pub fn replace_after(&self) -> Option<Span> {
        self.tuning.as_ref()?.replace_after
    }

    pub fn idle_after(&self) -> Option<Span> {
        self.tuning.as_ref()?.idle_after
    }

    pub fn droplet_lost(&self) -> Option<Span> {
        self.tuning.as_ref()?.droplet_lost
    }
}
