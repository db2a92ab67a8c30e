//! Phrases that several explanations need.

use upkeep_model::{
    Index, count, list,
    restart::{Curve, Limit, Memory, Then, Tier},
};
use upkeep_protocol::Alike;

/// `index 3`, `indices 0-2, 7`.
pub fn indices(alike: &Alike) -> String {
    let runs = alike.indices.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
        [Index(first), .., Index(last)] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    match alike.count {
        1 => format!("index {}", alike.sample.index),
        many if many as usize > alike.indices.len() => format!("{many} indices"),
        _ => format!("indices {}", list(&Vec::from_iter(runs))),
    }
}

/// The indices, and the form of the verb that agrees with them.
pub fn they(alike: &Alike, one: &str, many: &str) -> String {
    format!("{} {}", indices(alike), if alike.count == 1 { one } else { many })
}

pub fn restart_rule(tier: &Tier) -> String {
    let Tier { free, base, cap, .. } = tier;
    let at_once = match free {
        0 => "Each restart waits".into(),
        _ => format!("After {} at once, each waits", count(*free, "restart")),
    };
    let wait = match tier.curve {
        _ if base >= cap => cap.to_string(),
        Curve::Constant => base.to_string(),
        Curve::Doubling => format!("{base}, doubling to {cap}"),
        Curve::Fibonacci => format!("{base}, growing to {cap}"),
    };
    let limit = match tier.limit {
        None => "there is no limit".into(),
        Some(Limit { failures, then }) => {
            let then = if then == Then::WaitForWindow { " in each interval" } else { "" };
            format!("the limit is {}{then}", count(failures, "restart"))
        }
    };
    let memory = match tier.memory {
        Memory::SinceFailure(span) | Memory::SinceRestart(span) => {
            format!(", and the count is forgotten after {span} without a crash")
        }
        Memory::FixedWindow(span) | Memory::Sliding(Some(span)) => {
            format!(", and a crash counts for {span}")
        }
        Memory::Sliding(None) => String::new(),
    };
    format!("{at_once} {wait}; {limit}{memory}.")
}
