//! `upkeep plan`.

mod text;

use serde::Serialize;
use upkeep_api::{Loss, LossPlan, Outlook, Push, PushPlan, Pushes};
use upkeep_model::AgentId;

use crate::{
    client::Client,
    intent::{Flags, Intent},
    manifest,
    output::{self, Format},
    upload,
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if everything would run; 3 if something would be refused, \
    find no room, or stay down until a person acts; 4 if the plan was cut short; 1 on an error.")]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    // So that `plan` can take the place of `push` in any command line.
    #[arg(long = "no-wait", hide = true)]
    _no_wait: bool,
    #[command(flatten)]
    reading: manifest::Args,
    /// Plan no push, but the death of this agent; may be repeated
    #[arg(long, value_name = "AGENT", conflicts_with_all = ["pushing", "reading"])]
    lose: Vec<AgentId>,
    /// The same for every agent in this zone; may be repeated
    #[arg(long, value_name = "ZONE", conflicts_with_all = ["pushing", "reading"])]
    lose_zone: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (outlook, printed) = if args.lose.is_empty() && args.lose_zone.is_empty() {
        let plan = plan_pushes(args.flags.intents(&args.reading)?).await?;
        (plan.outlook, print(&plan, args.format, text::of_pushes))
    } else {
        let loss = Loss { agents: args.lose, zones: args.lose_zone };
        let plan: LossPlan = Client::current()?.post("/plan/loss").json(&loss).send().await?;
        (plan.outlook, print(&plan, args.format, text::of_loss))
    };
    // Even if the reader has left, which otherwise counts as success.
    match outlook {
        Outlook::Fits => printed,
        Outlook::NeedsAPerson | Outlook::DoesNotFit | Outlook::Refused => std::process::exit(3),
        Outlook::CutShort => std::process::exit(4),
    }
}

async fn plan_pushes(intents: Vec<Intent>) -> anyhow::Result<PushPlan> {
    let (client, mut apps) = (Client::current()?, Vec::new());
    for mut intent in intents {
        let has_files = !intent.adapt(&client).await?.is_image;
        let package = has_files.then(|| upload::identify(intent.folder.as_deref())).transpose()?;
        let bindings = intent.bindings().into();
        let Intent { name, manifest, settings, secrets, .. } = intent;
        apps.push(Push { name, package, manifest, settings, bindings, secrets });
    }
    client.post("/plan/push").json(&Pushes { apps }).send().await
}

fn print<T: Serialize>(
    plan: &T,
    format: Format,
    lines: fn(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    if format.json { output::json(plan) } else { Ok(output::say(lines(plan).join("\n"))?) }
}
