//! Carries out checks and hooks. Each is a task of its own, and a command is a process tree under a
//! supervisor of its own, so one that hangs, forks or floods holds up nothing else.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use upkeep_agent_core::{Agent, Errand, Purpose, TaskId};
use upkeep_containers::Record;
use upkeep_model::{
    Exit, InstanceId,
    check::{Probe, Reading},
    spec::Port,
};
use upkeep_probes::{Failure, Target};
use upkeep_supervisor::{Launch, logs};

use crate::{containers, machine::Machine, ports};

const OUTPUT_KEPT: u64 = 64 * 1024;
const OUTPUT_LINES: usize = 3;
const OUTPUT_BYTES: usize = 10 * 1024;

/// The work that `errand` stands for. It gives `None` if it is `abandoned` first.
pub fn prepare(
    machine: &Arc<Machine>,
    agent: &Agent,
    errand: &Errand,
    container: Option<&Record>,
    abandoned: CancellationToken,
) -> Option<impl Future<Output = Option<Reading>> + use<>> {
    // What a check prints goes on the bus and into events.
    let secrets =
        machine.secrets.at_hand(&agent.instance(&errand.task.instance)?.job).unwrap_or_default();
    let work = unmasked(machine, agent, errand, container, abandoned)?;
    let running = container.and_then(|record| record.running);
    Some(work.map(move |reading| {
        // It failed because the container has ended, and that news is on its way with the cause.
        let reading = reading.filter(|_| !running.is_some_and(|it| it.has_ended()))?;
        Some(reading.map_text(secrets.for_lines()))
    }))
}

fn unmasked(
    machine: &Arc<Machine>,
    agent: &Agent,
    errand: &Errand,
    container: Option<&Record>,
    abandoned: CancellationToken,
) -> Option<BoxFuture<'static, Option<Reading>>> {
    let instance = agent.instance(&errand.task.instance)?;
    let process = &instance.job.release.processes[errand.task.process];
    let address_of = |port| match container {
        Some(record) => record.address_behind(port),
        None => Some((machine.host, port).into()),
    };
    let Some((probe, timeout)) = errand.purpose.probe(process) else {
        let open = ports::wait_until_open(address_of(instance.port_number(process, &Port::Own)?)?);
        let open = open.map(|tried| match tried {
            Ok(()) => Reading::Fine,
            Err(error) => Reading::Unknown(error.to_string()),
        });
        return Some(abandoned.run_until_cancelled_owned(open).boxed());
    };
    let timeout = timeout.map_or(Duration::MAX, Duration::from);
    if let Probe::Exec(command) = probe {
        let Some(secrets) = machine.secrets.at_hand(&instance.job) else {
            let unknown = Reading::Unknown("its secrets are not here yet".into());
            return Some(std::future::ready(Some(unknown)).boxed());
        };
        let env = instance.environment(process, agent.config(), &secrets.values);
        // Beside the instances' records, where the next agent finds and ends it should we die.
        let record_dir = machine.layout.record_dir(&InstanceId::random(&mut rand::rng()));
        let plan = |env| Launch {
            record_dir: record_dir.clone(),
            max_log_bytes: OUTPUT_KEPT,
            ..machine.plan_for(instance, process, Some(command), env)
        };
        let (launch, company) = match container {
            None => (plan(env), Company::Process(errand.task.clone())),
            Some(record) => {
                let env = containers::inside(instance, process, env, record.ports());
                let argv = instance.job.release.argv_of(command, &env);
                let shim = containers::shim(plan(Default::default()), record_dir.clone(), env);
                (shim, Company::Container(record.exec(argv)))
            }
        };
        return Some(execute(machine.clone(), company, launch, timeout, abandoned).boxed());
    }
    let at = probe.endpoint()?;
    let port = instance.port_number(process, &at.port)?;
    let own = address_of(port)?;
    let target = match at.host.clone() {
        Some(host) => Target { host, port },
        None => Target { host: own.ip().to_string(), port: own.port() },
    };
    let asked = ask(target, probe.clone());
    if errand.purpose == Purpose::PostStart && at.host.is_none() {
        // The process has only just begun, so a request sent now could never be answered.
        let once_open = ports::wait_until_open(own).then(|_| asked);
        return Some(abandoned.run_until_cancelled_owned(once_open).boxed());
    }
    let in_time = tokio::time::timeout(timeout, asked)
        .map(|it| it.unwrap_or(Reading::TimedOut(String::new())));
    Some(abandoned.run_until_cancelled_owned(in_time).boxed())
}

async fn ask(target: Target, probe: Probe) -> Reading {
    let result = match probe {
        Probe::Http(_, request) => {
            let response = upkeep_probes::http(&target, &request).await;
            response.map(|it| Reading::Answered { status: it.status, body: it.body })
        }
        Probe::Grpc(_, service) => {
            Box::pin(upkeep_probes::grpc(&target, &service)).await.map(|()| Reading::Fine)
        }
        _ => upkeep_probes::tcp(&target).await.map(|()| Reading::Fine),
    };
    result.unwrap_or_else(|failure| match failure {
        Failure::Target(why) => Reading::Failed(why),
        Failure::Ours(why) => Reading::Unknown(why),
    })
}

/// What a command joins, to share its limits.
enum Company {
    Process(TaskId),
    Container(Record),
}

async fn execute(
    machine: Arc<Machine>,
    company: Company,
    launch: Launch,
    timeout: Duration,
    abandoned: CancellationToken,
) -> Option<Reading> {
    let record_dir = launch.record_dir.clone();
    let join_its_process = move |machine: &Machine, launch: &mut Launch| match company {
        Company::Process(task) => {
            launch.cgroups = machine.confinement.entrance(&task);
            Ok(())
        }
        Company::Container(exec) => exec.write(&launch.record_dir),
    };
    // Lazy, so that the time counts from the launch and not from the queue for it.
    let too_late = async { tokio::time::timeout(timeout, abandoned.cancelled()).await };
    let ended = machine.run_briefly(launch, join_its_process, too_late).await;
    let records = machine.scratch.hold(record_dir);
    let last_lines = spawn_blocking(move || {
        let page = logs::read(&records.path, logs::From::Tail(OUTPUT_LINES), OUTPUT_BYTES);
        drop(records);
        Vec::from_iter(page.unwrap_or_default().lines.into_iter().map(|line| line.text)).join(" ")
    });
    let output = last_lines.await.unwrap_or_default();
    (!abandoned.is_cancelled()).then(|| match ended {
        Ok(None) => Reading::TimedOut(output),
        Ok(Some(Exit::Code { code })) => Reading::Exited { code, output },
        Ok(Some(Exit::Platform { error })) => Reading::Unknown(error),
        Ok(Some(other)) => Reading::Failed(other.to_string()),
        Err(error) => Reading::Unknown(format!("{error:#}")),
    })
}
