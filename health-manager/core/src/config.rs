use upkeep_model::{ClusterId, Partition, Span};

#[derive(Clone, Debug)]
pub struct Config {
    pub cluster: ClusterId,
    pub partition: Partition,
    /// Five pulses: a three-second freeze passes unnoticed.
    pub agent_timeout: Span,
    /// Three of the baseline's heartbeats.
    pub droplet_lost: Span,
    /// A baseline DEA may say nothing of a start until its next heartbeat.
    pub start_timeout: Span,
    /// Long enough for a switch to reboot.
    pub mass_loss_wait: Span,
    /// Instances per second, once the burst is spent.
    pub start_rate: u32,
    /// Everything that one full agent runs.
    pub start_burst: u32,
    /// Starts that controllers have yet to answer. More would only wait there until they timed out.
    pub max_unanswered: i32,
    /// Decide as a leader would, and only record it.
    pub observe_only: bool,
}

impl Config {
    pub const AGENT_TIMEOUT: Span = Span::secs(5);
    pub const DROPLET_LOST: Span = Span::secs(30);
    pub const START_TIMEOUT: Span = Span::secs(30);
    pub const MASS_LOSS_WAIT: Span = Span::secs(60);
    pub const START_RATE: u32 = 200;
    pub const START_BURST: u32 = 1024;
    pub const MAX_UNANSWERED: i32 = 4096;

    pub fn new(cluster: ClusterId) -> Config {
        Config {
            cluster,
            partition: Partition::default(),
            agent_timeout: Self::AGENT_TIMEOUT,
            droplet_lost: Self::DROPLET_LOST,
            start_timeout: Self::START_TIMEOUT,
            mass_loss_wait: Self::MASS_LOSS_WAIT,
            start_rate: Self::START_RATE,
            start_burst: Self::START_BURST,
            max_unanswered: Self::MAX_UNANSWERED,
            observe_only: false,
        }
    }
}
