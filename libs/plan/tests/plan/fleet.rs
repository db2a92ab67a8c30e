//! A snapshot, built by hand. Its agents are `a1`, `a2` and so on.

use upkeep_manager_core::Config;
use upkeep_model::{App, Driver, Index, Needs, SlotState, Span};
use upkeep_plan::Snapshot;
use upkeep_protocol::{Advertisement, AppView, Capacity, InstanceView, SlotView};
use upkeep_scenario::{parsed, sample_app};

pub struct Fleet(pub Snapshot);

impl Fleet {
    pub fn of(agents: u32, megabytes: u32) -> Fleet {
        let offers = Vec::from_iter((1..=agents).map(|number| Advertisement {
            id: parsed(&format!("a{number}")),
            available_memory: megabytes,
            runtimes: Vec::new(),
            prod: false,
            dedicated: false,
            lifetime: None,
            upkeep: Some(Capacity {
                max_memory: megabytes,
                instances: 0,
                max_instances: 1000,
                drivers: vec![Driver::Process],
                zone: None,
                enforcement: None,
                leaving: false,
                drain: None,
                moving: None,
            }),
        }));
        Fleet(Snapshot {
            config: Config::new(parsed("cluster")),
            domain: parsed("localhost"),
            paused: false,
            roster: offers.iter().map(|it| it.id.clone()).collect(),
            offers,
            apps: Vec::new(),
            slots: Vec::new(),
            claims: Vec::new(),
        })
    }

    /// With one instance on each of the agents with these numbers.
    pub fn running(mut self, name: &str, settings: &str, agents: &[usize]) -> Fleet {
        let mut app = sample_app(name, settings);
        upkeep_scenario::amend(&mut app, &format!(r#"{{"instances": {}}}"#, agents.len()));
        let slots = agents.iter().zip(0..).map(|(agent, index)| {
            let offer = &mut self.0.offers[agent - 1];
            offer.deduct(&Needs::of(&app.spec));
            let instance = Some(InstanceView {
                id: parsed(&format!("{name}-{index}")),
                version: app.version().unwrap(),
                agent: Some(offer.id.clone()),
                pid: None,
                port: None,
                ready: true,
                age: Span::ZERO,
                condition: None,
            });
            let (index, state) = (Index(index), SlotState::Running);
            SlotView { index, state, crashes: 0, instance, wait: None, hold: None }
        });
        let view = AppView { slots: slots.collect(), ..AppView::default() };
        self.0.apps.push((app, view));
        self
    }

    pub fn first_app(&mut self) -> &mut App {
        &mut self.0.apps[0].0
    }
}
