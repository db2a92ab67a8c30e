//! The manager's rules, each as a table of what happens and exactly what must be decided.

mod at_most_one;
mod bad_messages;
mod brakes;
mod crashes;
mod duplicates;
mod exits;
mod extra;
mod figures;
mod finishing;
mod fleet;
mod idleness;
mod kills;
mod leadership;
mod liveness;
mod missing;
mod moving;
mod mutated_messages;
mod pace;
mod pausing;
mod queries;
mod queue;
mod regressions;
mod repeats;
mod replace_after;
mod rollouts;
mod world;
