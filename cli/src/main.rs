//! The one binary: the commands that users run, and one subcommand for each daemon.

mod client;
mod commands;
mod intent;
mod login;
mod manifest;
mod narration;
mod output;
mod upload;
mod waiting;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    apps, bindings, brakes, bus, changes, convert, dev, doctor, draining, events, init, logs,
    notifications, plan, push, releases, routes, run, secrets, tokens, users, why,
};

/// Keeps apps running, and says why.
#[derive(Parser)]
#[command(name = "upkeep", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a whole cluster on this machine
    Dev(dev::Args),
    /// Save which cluster to talk to
    Login(login::Args),
    /// Forget the saved login
    Logout,
    /// Upload a folder and run it, or run a container image
    Push(push::Args),
    /// Say what a push, or the loss of agents, would do, and change nothing
    Plan(plan::Args),
    /// Print the upkeep.yml that means the same as another platform's file
    Convert(convert::Args),
    /// List the apps
    Apps(apps::ListArgs),
    /// Show an app, and the state of each of its instances
    App(apps::ShowArgs),
    /// Say what is wrong, what upkeep did, what it will do next, and what you can do
    Why(why::Args),
    /// Set an app's number of instances
    Scale(changes::ScaleArgs),
    /// Stop an app's instances, and keep the app
    Stop(changes::Args),
    /// Start a stopped app
    Start(changes::Args),
    /// Replace an app's instances, each once its replacement is ready
    Restart(changes::Args),
    /// List an app's releases, and what became of each
    Releases(apps::ShowArgs),
    /// Call a rollout off, or go back to an earlier release
    Rollback(releases::RollbackArgs),
    /// Roll a release out beyond its canaries
    Promote(releases::Args),
    /// Forgive crashes, so that waiting and given-up instances start now
    Retry(changes::RetryArgs),
    /// Stop an app and forget it
    Delete(changes::DeleteArgs),
    /// Show or change an app's environment variables
    Env(changes::EnvArgs),
    /// Set, list and unset an app's secrets
    #[command(subcommand)]
    Secret(secrets::Command),
    /// Set, list and delete named credentials that apps can share
    #[command(subcommand)]
    Binding(bindings::Command),
    /// Give an app a binding's credentials, in VCAP_SERVICES
    Bind(bindings::BindArgs),
    /// Take a binding away from an app
    Unbind(bindings::BindArgs),
    /// Run a command once in an app's release and environment, and exit as it does
    Run(run::Args),
    /// List the routes, and the apps that they lead to
    Routes(output::Format),
    /// Give an app another route
    Map(routes::MapArgs),
    /// Take a route away from an app
    Unmap(routes::Args),
    /// Show what an app's instances have printed
    Logs(logs::Args),
    /// Show what happened, and why
    Events(events::Args),
    /// List an app's crashes
    Crashes(apps::ShowArgs),
    /// List the agents
    Agents(output::Format),
    /// Move an agent's instances elsewhere, each once its replacement is ready, and keep it empty
    Drain(draining::DrainArgs),
    /// Let a draining or drained agent take instances again
    Undrain(draining::UndrainArgs),
    /// Move instances onto agents that have too few, each once its replacement is ready
    Rebalance(draining::RebalanceArgs),
    /// Show whether the cluster is being healed, and what holds that back
    Status(output::Format),
    /// Stop healing one app or all, and leave what runs as it is
    Pause(brakes::PauseArgs),
    /// Heal again
    Resume(brakes::PauseArgs),
    /// Overrule a brake that `status` shows
    #[command(subcommand)]
    Brake(brakes::BrakeCommand),
    /// Vouch that a silent agent's machine is down, so that all it ran is replaced now
    DeclareDead(brakes::DeadArgs),
    /// List what the webhook was sent and how that went, or send it a test
    Notifications(notifications::Args),
    /// Create, list and revoke API tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Add, list and delete users
    #[command(subcommand)]
    User(users::Command),
    /// Check a cluster or this machine, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Generate the secrets, certificates and config files of a cluster on several hosts
    Init(init::Args),
    /// Help with speaking to the bus by hand
    #[command(subcommand)]
    Bus(bus::Command),
    /// Print a completion script for your shell
    Completions { shell: clap_complete::Shell },
    /// Run the daemon that decides what must start or stop
    HealthManager(upkeep_manager::Args),
    /// Run the daemon that serves the API and places instances
    CloudController(Box<upkeep_controller::Args>),
    /// Run the daemon that sends requests to ready instances
    Router(upkeep_router::Args),
    /// Run the daemon that runs instances on this machine
    #[cfg(target_os = "linux")]
    DeaAgent(upkeep_agent::Args),
}

fn main() -> ExitCode {
    // First, while this process is still small and has one thread.
    #[cfg(target_os = "linux")]
    upkeep_agent::serve_if_zygote();
    #[cfg(target_os = "linux")]
    upkeep_agent::serve_if_shim();

    match start() {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read our output, `head` say, has had enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn start() -> anyhow::Result<()> {
    let matches = upkeep_daemon::apply_config_file(Cli::command())?.get_matches();
    #[expect(deprecated, reason = "the other provider is a large C library to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // One thread: a wake-up across threads costs more than the work that any of our loops does.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run(Cli::from_arg_matches(&matches)?.command));
    runtime.shutdown_background();
    result
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(args) => dev::run(args).await,
        Command::Login(args) => login::log_in(args).await,
        Command::Logout => login::log_out(),
        Command::Push(args) => push::run(args).await,
        Command::Plan(args) => plan::run(args).await,
        Command::Convert(args) => convert::run(args),
        Command::Apps(args) => apps::list(args).await,
        Command::App(args) => apps::show(args).await,
        Command::Why(args) => why::run(args).await,
        Command::Scale(args) => changes::scale(args).await,
        Command::Stop(args) => changes::switch(args, "stop", "Stopping").await,
        Command::Start(args) => changes::switch(args, "start", "Starting").await,
        Command::Restart(args) => changes::switch(args, "restart", "Restarting").await,
        Command::Releases(args) => releases::list(args).await,
        Command::Rollback(args) => releases::roll_back(args).await,
        Command::Promote(args) => releases::promote(args).await,
        Command::Retry(args) => changes::retry(args).await,
        Command::Delete(args) => changes::delete(args).await,
        Command::Env(args) => changes::env(args).await,
        Command::Secret(command) => secrets::run(command).await,
        Command::Binding(command) => bindings::run(command).await,
        Command::Bind(args) => bindings::bind(args).await,
        Command::Unbind(args) => bindings::unbind(args).await,
        Command::Run(args) => run::run(args).await,
        Command::Routes(format) => routes::list(format).await,
        Command::Map(args) => routes::map(args).await,
        Command::Unmap(args) => routes::unmap(args).await,
        Command::Logs(args) => logs::run(args).await,
        Command::Events(args) => events::run(args).await,
        Command::Crashes(args) => apps::crashes(args).await,
        Command::Agents(format) => apps::agents(format).await,
        Command::Drain(args) => draining::drain(args).await,
        Command::Undrain(args) => draining::undrain(args).await,
        Command::Rebalance(args) => draining::rebalance(args).await,
        Command::Status(format) => brakes::status(format).await,
        Command::Pause(args) => brakes::set_paused(args, true).await,
        Command::Resume(args) => brakes::set_paused(args, false).await,
        Command::Brake(command) => brakes::release(command).await,
        Command::DeclareDead(args) => brakes::declare_dead(args).await,
        Command::Notifications(args) => notifications::run(args).await,
        Command::Token(command) => tokens::run(command).await,
        Command::User(command) => users::run(command).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Init(args) => init::run(args),
        Command::Bus(command) => bus::run(command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "upkeep", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
        Command::HealthManager(args) => upkeep_manager::run(args).await,
        Command::CloudController(args) => upkeep_controller::run(*args).await,
        Command::Router(args) => upkeep_router::run(args).await,
        #[cfg(target_os = "linux")]
        Command::DeaAgent(args) => upkeep_agent::run(args).await,
    }
}
