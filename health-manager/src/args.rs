use upkeep_daemon::{CommonArgs, Secret};
use upkeep_manager_core::Config;
use upkeep_model::{ClusterId, Partition, Span};

#[derive(Clone, Debug, clap::Args, serde::Serialize)]
pub struct Args {
    /// postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, env = "UPKEEP_DATABASE_URL", hide_env_values = true)]
    #[serde(skip)]
    pub database_url: Secret,
    /// The shard of the apps that this manager looks after
    #[arg(long, env = "UPKEEP_PARTITION", default_value_t)]
    pub partition: Partition,
    /// The silence after which one of our agents is lost
    #[arg(long, env = "UPKEEP_AGENT_TIMEOUT", default_value_t = Config::AGENT_TIMEOUT, value_parser = Span::period)]
    agent_timeout: Span,
    /// The silence after which an instance on a baseline DEA is lost
    #[arg(long, env = "UPKEEP_DROPLET_LOST", default_value_t = Config::DROPLET_LOST, value_parser = Span::period)]
    droplet_lost: Span,
    /// How long a baseline DEA may leave a start unreported
    #[arg(long, env = "UPKEEP_START_TIMEOUT", default_value_t = Config::START_TIMEOUT, value_parser = Span::period)]
    start_timeout: Span,
    /// The silence after which agents are lost when most of them fell silent together
    #[arg(long, env = "UPKEEP_MASS_LOSS_WAIT", default_value_t = Config::MASS_LOSS_WAIT)]
    mass_loss_wait: Span,
    /// Instances started per second, once the burst is spent
    #[arg(long, env = "UPKEEP_START_RATE", default_value_t = Config::START_RATE, value_parser = clap::value_parser!(u32).range(1..))]
    start_rate: u32,
    /// Instances that may be started at once
    #[arg(long, env = "UPKEEP_START_BURST", default_value_t = Config::START_BURST, value_parser = clap::value_parser!(u32).range(1..))]
    start_burst: u32,
    /// How long a silent leader keeps the lead
    #[arg(long, env = "UPKEEP_LEASE_TERM", default_value = "2s", value_parser = Span::period)]
    pub lease_term: Span,
    /// Never lead or send a command, and record as events what a leader would do
    #[arg(long, env = "UPKEEP_OBSERVE_ONLY")]
    pub observe_only: bool,
    /// How many events the database keeps
    #[arg(long, env = "UPKEEP_EVENTS_KEPT", default_value_t = 250_000)]
    pub events_kept: u32,
    /// How many apps have series of their own in /metrics; the most troubled come first
    #[arg(long, env = "UPKEEP_APP_SERIES", default_value_t = 100)]
    pub app_series: usize,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: CommonArgs,
}

impl Args {
    pub(crate) fn core(&self, cluster: ClusterId) -> Config {
        Config {
            cluster,
            partition: self.partition.clone(),
            agent_timeout: self.agent_timeout,
            droplet_lost: self.droplet_lost,
            start_timeout: self.start_timeout,
            mass_loss_wait: self.mass_loss_wait,
            start_rate: self.start_rate,
            start_burst: self.start_burst,
            max_unanswered: Config::MAX_UNANSWERED,
            observe_only: self.observe_only,
        }
    }
}
