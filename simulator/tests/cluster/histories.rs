//! A quick batch of random histories. `scripts/simulate` plays as many as you like.

use upkeep_simulator::history::play;

/// Each has what the first 400 lack: a takeover, a revert or an outage in the middle of a change
/// that stops first, a kill that is held during a rollout, or a stop that is called off in flight.
const RARE: [u64; 15] = [
    7_617, 35_334, 39_846, 69_199, 70_900, 144_067, 151_594, 161_055, 201_949, 250_072, 259_086,
    351_437, 517_400, 696_293, 732_435,
];

#[test]
fn every_history_keeps_the_promises_and_comes_to_rest() {
    for seed in (0..400).chain(RARE) {
        // Only a failure pays for the trace.
        if std::panic::catch_unwind(|| play(seed, false)).is_err() {
            play(seed, true);
            unreachable!("seed {seed} failed only without its trace");
        }
    }
}

#[test]
fn a_seed_decides_the_whole_trace() {
    let trace = |seed| play(seed, true).world.trace().split_once('\n').unwrap().1.to_owned();
    let first = trace(7);
    assert!(first == trace(7), "two runs of one seed differ");
    assert!(first != trace(8), "two seeds give one run");
}
