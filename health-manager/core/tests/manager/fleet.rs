//! What the manager says is on an agent.

use upkeep_protocol::{Answer, FleetQuery, Place, Query, Residents};
use upkeep_scenario::parsed;

use crate::{crashes::backing_off, world::World};

fn ask(world: &mut World, agents: &[&str], from: Option<Place>, limit: u32) -> Vec<Residents> {
    let agents = agents.iter().map(|agent| parsed(agent)).collect();
    match world.ask(Query::Fleet(FleetQuery { agents, from, limit, details: false })) {
        Some(Answer::Fleet(pages)) => pages,
        other => panic!("{other:?}"),
    }
}

fn brief(page: &Residents) -> Vec<String> {
    page.residents.iter().map(|it| format!("{}/{} {}", it.app, it.index, it.state)).collect()
}

fn on(world: &mut World, agents: &[&str]) -> Vec<String> {
    ask(world, agents, None, 10).iter().map(|page| brief(page).join(", ")).collect()
}

#[test]
fn each_agent_gets_its_own_instances_in_the_order_asked() {
    let mut world = World::running();
    world.push("api", 1);
    world.starts("a2", "api/0:x");
    let expected = ["api/0 STARTING, web/1 RUNNING", "", "web/0 RUNNING"];
    assert_eq!(on(&mut world, &["a2", "stranger", "a1"]), expected);
}

#[test]
fn a_crash_loop_shows_once_where_it_last_crashed_until_it_runs_again() {
    let mut world = backing_off();
    assert_eq!(on(&mut world, &["a1"]), ["web/0 FLAPPING"]);
    world.wait("2s");
    world.starts("a2", "web/0:again");
    assert_eq!(on(&mut world, &["a1", "a2"]), ["", "web/0 STARTING, web/1 RUNNING"]);
    world.crashes("again");
    assert_eq!(on(&mut world, &["a1", "a2"]), ["", "web/0 FLAPPING, web/1 RUNNING"]);
}

#[test]
fn the_remains_of_a_stopped_app_are_no_gap() {
    let mut world = backing_off();
    world.stop("web");
    assert_eq!(on(&mut world, &["a1"]), [""]);
}

#[test]
fn pages_of_any_size_give_each_instance_once() {
    let mut world = World::running();
    for (app, instances) in [("b", 5), ("c", 1), ("d", 1), ("e", 2)] {
        world.push(app, instances);
        (0..instances).for_each(|index| world.runs("a1", &format!("{app}/{index}:{app}{index}")));
    }
    let whole = brief(&ask(&mut world, &["a1"], None, 100)[0]);
    assert_eq!(whole.len(), 10);
    for limit in 1..=10 {
        let (mut seen, mut from) = (Vec::new(), None);
        loop {
            let page = ask(&mut world, &["a1", "a2"], from, limit).remove(0);
            assert!(page.residents.len() <= limit as usize);
            seen.extend(brief(&page));
            from = page.more;
            if from.is_none() {
                break;
            }
        }
        assert_eq!(seen, whole, "{limit} at a time");
    }
}

#[test]
fn a_greedy_question_is_cut_to_size() {
    let mut world = World::running();
    world.scale("web", 200);
    (2..200).for_each(|index| world.runs("a1", &format!("web/{index}:w{index}")));
    let others = Vec::from_iter((2..100).map(|n| format!("a{n}")));
    let agents = Vec::from_iter(["a1"].into_iter().chain(others.iter().map(String::as_str)));
    let pages = ask(&mut world, &agents, None, u32::MAX);
    assert_eq!((pages.len(), pages[0].residents.len()), (FleetQuery::MAX_AGENTS, 150));
    assert_eq!(pages[0].more.as_ref().unwrap().index.0, 151);
}
