//! Joins the controller's core to the bus. Reads and agents' answers come back as inputs, so one
//! slow agent or query holds up nothing else.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{sync::mpsc, time::timeout};
use upkeep_controller_core::{ANSWER_TIMEOUT, Action, Input};
use upkeep_daemon::{Bus, Daemon, Link, clock};
use upkeep_model::{AppId, Refusal};
use upkeep_protocol::{Message, StartAnswer, subject};
use upkeep_store::{AppRow, Store};

use crate::operations::Operations;

/// Every later request for the app waits behind a read.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const APPS_PER_READ: usize = 256;
const READS_AT_ONCE: usize = 2;

pub async fn run(operations: Arc<Operations>, mut daemon: Daemon) -> anyhow::Result<()> {
    let (bus, partition) = (daemon.bus.clone(), &operations.args.partition);
    let mut advertisements = bus.subscribe(subject::ADVERTISE).await?;
    let mut updates = bus.subscribe(subject::UPDATED).await?;
    let mut leaders = bus.subscribe(subject::LEADER).await?;
    let mut requests =
        bus.queue_subscribe(subject::requests(partition), subject::CONTROLLER_GROUP).await?;
    let (results, mut finished) = mpsc::unbounded_channel();
    let (reads, wanted) = mpsc::unbounded_channel();
    tokio::spawn(read_apps(
        operations.store.for_lookups(READS_AT_ONCE as u32),
        wanted,
        results.clone(),
    ));
    let mut report_requests = daemon.report_requests();
    let heard = |message| bus.decode(&message).map(|message| Input::Message(Box::new(message)));
    daemon.health.started();
    loop {
        let input = tokio::select! {
            // A request goes last, so that it meets the news that it was caused by.
            biased;
            () = daemon.signals.exit() => break,
            Some(link) = daemon.links.recv() => (link != Link::Down).then_some(Input::Connected),
            Some(request) = report_requests.recv() => {
                request.answer(|report| operations.report(report));
                None
            }
            Some(result) = finished.recv() => Some(result),
            Some(message) = advertisements.next() => heard(message),
            Some(message) = updates.next() => heard(message),
            Some(message) = leaders.next() => heard(message),
            Some(message) = requests.next() => heard(message),
        };
        let Some(input) = input else { continue };
        let actions = operations.controller().step(clock::now(), input);
        for action in actions {
            match action {
                Action::Publish(message) => bus.publish(&message).await,
                Action::Reject(rejection) => bus.reject(rejection),
                Action::Read(id) => drop(reads.send(id)),
                Action::Ask(ticket, start) => {
                    let (bus, results) = (bus.clone(), results.clone());
                    tokio::spawn(async move {
                        let _ = results.send(Input::Answered(ticket, ask(&bus, &start).await));
                    });
                }
                edit => drop(tokio::spawn(write(operations.clone(), edit))),
            }
        }
    }
    bus.flush().await;
    Ok(())
}

/// Those that are wanted together are read together, as when many agents are lost.
async fn read_apps(
    store: Store,
    mut wanted: mpsc::UnboundedReceiver<AppId>,
    results: mpsc::UnboundedSender<Input>,
) {
    let batches = stream::poll_fn(|context| wanted.poll_recv(context)).ready_chunks(APPS_PER_READ);
    let reads = batches.for_each_concurrent(READS_AT_ONCE, async |ids| {
        for input in read_batch(&store, ids).await {
            let _ = results.send(input);
        }
    });
    reads.await
}

async fn read_batch(store: &Store, ids: Vec<AppId>) -> Vec<Input> {
    let numbers = Vec::from_iter(ids.iter().filter_map(AppId::row));
    let mut rows: HashMap<_, _> = match timeout(READ_TIMEOUT, store.apps_by_id(&numbers)).await {
        Ok(Ok(rows)) => rows.into_iter().map(|row| (AppId::from_row(row.id), row)).collect(),
        failed => {
            tracing::debug!(failed = ?failed.map(Result::err), "cannot read apps");
            return ids.into_iter().map(Input::ReadFailed).collect();
        }
    };
    let input = |id| match rows.remove(&id).map(AppRow::decode).transpose() {
        Ok(app) => Input::App(id, app.map(Arc::new)),
        Err(error) => {
            tracing::debug!(%error, "cannot read the app");
            Input::ReadFailed(id)
        }
    };
    ids.into_iter().map(input).collect()
}

async fn ask(bus: &Bus, start: &Message) -> Result<(), Refusal> {
    match bus.request(start, ANSWER_TIMEOUT).await {
        Ok(StartAnswer::Accepted { .. }) => Ok(()),
        Ok(StartAnswer::Refused { why }) => Err(why),
        Err(_) => Err(Refusal::Unreachable),
    }
}

async fn write(operations: Arc<Operations>, edit: Action) {
    let (written, app, aim) = match edit {
        Action::SpinDown(id) => (operations.spin_down(&id).await, id, "spin the app down"),
        Action::Conclude(id, generation, conclusion) => {
            (operations.conclude(&id, generation, conclusion).await, id, "end the rollout")
        }
        Action::Sleep(id, generation) => {
            (operations.put_to_sleep(&id, generation).await, id, "put the app to sleep")
        }
        Action::Publish(_) | Action::Reject(_) | Action::Read(_) | Action::Ask(..) => return,
    };
    if let Err(error) = written {
        tracing::warn!(%error, %app, "cannot {aim}");
    }
}
