//! The cloud controller daemon: the API and packages on one side, placement on the other.

mod args;
mod collector;
mod dispatch;
mod error;
mod http;
mod notifier;
mod offload;
mod operations;
mod packages;
mod pages;
mod passwords;
mod routers;
mod tls;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::{net::TcpListener, sync::watch};
use upkeep_controller_core::{Config, Controller, Input};
use upkeep_daemon::{Checkup, Daemon, Health, Verdict, clock};
use upkeep_protocol::Role;
use upkeep_store::Store;

pub use crate::args::Args;
use crate::{
    notifier::{Notifier, Webhook},
    operations::Operations,
    packages::Packages,
    tls::TlsListener,
};

const DATABASE_CHECK_PERIOD: Duration = Duration::from_secs(2);

pub async fn run(args: Args) -> anyhow::Result<()> {
    let store = Store::new(args.database_url.reveal()).context("database_url cannot be used")?;
    let (packages, key) = (Packages::open(&args)?, args.key()?);
    let (tls, agents) = (args.tls()?, args.common.http_client()?.build()?);
    let webhook = Webhook::of(&args)?;
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("listen: cannot listen on {}", args.listen))?;
    let address = listener.local_addr()?;
    let url = args.url_for_agents(address)?;
    let mut daemon = Daemon::start(Role::Controller, &args.common, &args).await?;
    let Some(cluster) = daemon.wait_for("database", || store.migrate()).await else {
        return Ok(());
    };

    let api_url = format!("{url}{}", upkeep_api::PREFIX);
    let config = Config { cluster, partition: args.partition.clone(), api_url };
    let operations = Arc::new(Operations {
        args,
        key,
        store,
        packages,
        bus: daemon.bus.clone(),
        agents,
        webhook,
        controller: Controller::new(config).into(),
        activity: Default::default(),
    });
    // Apps that run can still be healed, so this is no reason not to start.
    if let Err(error) = operations::check_key(&operations.store, &operations.key).await {
        tracing::error!("{error}");
    }
    tokio::spawn(collector::run(operations.clone()));
    let last_event = watch::Sender::new(0);
    tokio::spawn(operations.clone().keep_last_words(last_event.subscribe()));
    let notifier = Notifier::spawn(operations.clone(), daemon.health.clone());
    tokio::spawn(watch_database(operations.clone(), daemon.health.clone(), last_event));
    let (listener, routes) = (
        listener.tap_io(|stream| drop(stream.set_nodelay(true))),
        http::routes(operations.clone()),
    );
    match tls {
        Some(tls) => {
            tokio::spawn(axum::serve(TlsListener::new(listener, tls), routes).into_future())
        }
        None => tokio::spawn(axum::serve(listener, routes).into_future()),
    };
    tracing::info!(%address, "the API is listening");
    routers::serve(&operations).await?;
    dispatch::run(operations, daemon).await?;
    notifier.finish().await;
    Ok(())
}

pub async fn examine(args: &Args) -> Checkup {
    let mut checkup = Checkup::of_daemon(Role::Controller, &args.common).await;
    let database = async { Ok(Store::new(args.database_url.reveal())?.describe().await?) };
    checkup.check("database", upkeep_store::ADVICE, database).await;
    let fits = async {
        let (key, store) = (args.key()?, Store::new(args.database_url.reveal())?);
        match operations::check_key(&store, &key).await {
            Err(wrong @ error::Error::WrongKey) => Err(wrong.into()),
            // The database has its own check, and has no tables before the first start.
            _ => Ok(format!("its fingerprint is {}", key.id())),
        }
    };
    checkup
        .check("secret_key", "give every controller the one that `upkeep init` wrote", fits)
        .await;
    let fix = "make package_dir writable, and check the s3_ settings and that the bucket exists";
    checkup.check("packages", fix, Packages::probe(args)).await;
    if let Some(webhook) = Webhook::of(args).transpose() {
        let usable = async { webhook.map(|_| "`upkeep notifications --test` tries it".into()) };
        checkup.check("webhook", "correct that setting", usable).await;
    }
    let api = async {
        args.tls()
            .and(args.url_for_agents(args.listen))
            .map(|url| format!("agents are told to reach it at {url}"))
    };
    let fix = "correct that setting; `upkeep init` writes them all";
    if checkup.check("api", fix, api).await
        && !args.listen.ip().is_loopback()
        && matches!(args.tls(), Ok(None))
    {
        checkup.add(
            "api",
            Verdict::Warning,
            "tokens cross the network in clear",
            "set tls_cert and tls_key",
        );
    }
    checkup
}

async fn watch_database(
    operations: Arc<Operations>,
    health: Health,
    last_event: watch::Sender<i64>,
) {
    loop {
        tokio::time::sleep(DATABASE_CHECK_PERIOD).await;
        let cluster = health.persist("database", || operations.store.cluster()).await;
        last_event.send_replace(cluster.last_event);
        operations.controller().step(clock::now(), Input::Cluster(cluster.id));
    }
}
