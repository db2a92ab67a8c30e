//! `upkeep dev`.

use std::{
    env,
    path::{Path, PathBuf},
};

use tokio::signal::unix::{SignalKind, signal};
use upkeep_daemon::Signals;
use upkeep_local_cluster::{Cluster, Options};
use upkeep_model::{count, shell_word};

use crate::{
    login::Login,
    output::{note, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the cluster keeps its data [default: ~/.local/share/upkeep/dev; as root, /var/lib/upkeep/dev]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How many agents to run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=64))]
    agents: u8,
    /// Leave a process that dies dead
    #[arg(long)]
    no_restart: bool,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    anyhow::ensure!(
        cfg!(target_os = "linux"),
        "agents run only on Linux; here, use `docker compose up`"
    );
    let dir = args
        .dir
        .map_or_else(upkeep_local_cluster::default_dir, |dir| Ok(std::path::absolute(dir)?))?;
    let binary = env::current_exe()?;
    let options = Options {
        dir: dir.clone(),
        agents: args.agents.into(),
        restart: !args.no_restart,
        binary: binary.clone(),
    };
    let (mut signals, mut terminal_closed) = (Signals::listen()?, signal(SignalKind::hangup())?);
    let mut cluster = tokio::select! {
        started = Cluster::start(options) => started?,
        () = signals.exit() => return Ok(()),
    };
    // The cluster is of use even if nobody reads this.
    let _ = say(welcome(&cluster, &dir, &binary, args.agents));
    tokio::select! {
        never = cluster.supervise(note) => match never {},
        () = signals.exit() => note("Stopping the cluster and its apps."),
        _ = terminal_closed.recv() => {}
    }
    cluster.stop().await
}

fn welcome(cluster: &Cluster, dir: &Path, binary: &Path, agents: u8) -> String {
    let mut steps = Vec::new();
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path =
        env::split_paths(&path).find_map(|folder| folder.join("upkeep").canonicalize().ok());
    if let Some(folder) = binary.parent().filter(|_| on_path.as_deref() != Some(binary)) {
        steps.push(format!("export PATH={}:\"$PATH\"", shell_word(folder.display())));
    }
    if env::var_os("UPKEEP_API").is_some() {
        steps.push("unset UPKEEP_API UPKEEP_TOKEN".into());
    }
    if !matches!(Login::current(), Ok(Login::Dev { dir: usual }) if usual == dir) {
        steps.push(format!("upkeep login --dir {}", shell_word(dir.display())));
    }
    let app = if Path::new("examples/hello").is_dir() {
        "examples/hello"
    } else {
        "FOLDER --command COMMAND"
    };
    let port = cluster.info().router_url.as_ref().and_then(|url| url.rsplit(':').next());
    let port = port.unwrap_or_default();
    steps.extend([
        format!("upkeep push web --path {app} --instances 3"),
        format!("curl http://web.localhost:{port}"),
        "upkeep app web       # each instance, with its agent, pid and port".into(),
        "kill -9 PID          # one of those".into(),
        "upkeep why web       # how it stands, what happened, and what comes next".into(),
    ]);
    format!(
        "upkeep is ready, with {}.\n\n  Apps     http://NAME.localhost:{port}\n  \
         Console  {api}/console  (log in with what `upkeep token create me` prints)\n  \
         API      {api}\n  Data     {}  (cluster.json has the credentials, logs/ the logs)\n\n\
         In another terminal, try:\n\n  {}\n\nCtrl-C stops the cluster and its apps. The next run brings them back.",
        count(agents, "agent"),
        dir.display(),
        steps.join("\n  "),
        api = cluster.info().api_url,
    )
}
