use upkeep_api::{Braking, LossPlan, Outlook};
use upkeep_model::Span;
use upkeep_scenario::{brief, parsed};

use crate::fleet::Fleet;

fn plan(fleet: Fleet, lost: &[&str]) -> LossPlan {
    upkeep_plan::lose(fleet.0, lost.iter().map(|it| parsed(it)).collect(), &|| false)
}

fn lines(plan: &LossPlan) -> Vec<String> {
    let moves = plan.moves.iter().map(|it| {
        let (wait, stuck) =
            (it.wait.as_ref().map(brief), it.stuck.as_ref().map(|it| it.to_string()));
        let fate = wait.into_iter().chain(it.to.as_ref().map(ToString::to_string)).chain(stuck);
        format!("{}/{}: {}", it.app, it.index, Vec::from_iter(fate).join(", then "))
    });
    moves.collect()
}

#[test]
fn an_instance_moves_waits_or_finds_no_room_as_its_app_says() {
    for (settings, want, outlook) in [
        ("{}", "web/0: a3", Outlook::Fits),
        (
            r#"{"replace_after": "720h"}"#,
            "web/0: agent_away(agent=a1 remaining=719h59m55s), then a3",
            Outlook::Fits,
        ),
        (r#"{"replace_after": "2s"}"#, "web/0: a3", Outlook::Fits),
        (r#"{"at_most_one": true}"#, "web/0: unconfirmed(a1), then a3", Outlook::NeedsAPerson),
        (
            r#"{"memory": "200M"}"#,
            "web/0: no room: less than 200M of memory free (2 agents)",
            Outlook::DoesNotFit,
        ),
    ] {
        let fleet = Fleet::of(3, 300).running("web", settings, &[1, 2]);
        let plan = plan(fleet.running("other", r#"{"memory": "200M"}"#, &[3]), &["a1"]);
        assert_eq!((lines(&plan), plan.outlook), (vec![want.into()], outlook), "{settings}");
        assert_eq!((plan.brake, plan.not_serving), (None, vec![]));
    }
}

#[test]
fn a_pause_of_the_app_or_of_all_holds_the_move() {
    let pauses: [fn(&mut Fleet); 2] = [|it| it.first_app().paused = true, |it| it.0.paused = true];
    for pause in pauses {
        let mut fleet = Fleet::of(2, 300).running("web", "{}", &[1]);
        pause(&mut fleet);
        let plan = plan(fleet, &["a1"]);
        assert_eq!(lines(&plan), ["web/0: paused, then a2"]);
        assert_eq!((plan.outlook, plan.not_serving), (Outlook::NeedsAPerson, vec![parsed("web")]));
    }
}

#[test]
fn losing_most_agents_trips_the_brake_and_losing_half_does_not() {
    let fleet = |agents| {
        let mut fleet = Fleet::of(agents, 300).running("web", "{}", &[1, 2]);
        fleet.0.config.mass_loss_wait = Span::secs(600);
        fleet
    };
    let most = plan(fleet(3), &["a1", "a2"]);
    assert_eq!(most.brake, Some(Braking { silent: 2, roster: 3, wait: Span::secs(600) }));
    assert_eq!(lines(&most), ["web/0: a3", "web/1: a3"]);
    assert_eq!(plan(fleet(4), &["a1", "a2"]).brake, None);
    let all = plan(fleet(3), &["a1", "a2", "a3"]);
    assert_eq!((all.not_fitting, all.outlook), (2, Outlook::DoesNotFit));
}

#[test]
fn a_third_of_1000_agents_with_10000_instances() {
    let fleet = (0..1000).fold(Fleet::of(1000, 10_000), |fleet, app| {
        let places = Vec::from_iter((0..10).map(|index| (app + index * 100) % 1000 + 1));
        fleet.running(&format!("app{app}"), r#"{"memory": "100M"}"#, &places)
    });
    let lost = Vec::from_iter((1..=333).map(|number| format!("a{number}")));
    assert_eq!(plan(fleet, &Vec::from_iter(lost.iter().map(String::as_str))).moving, 3330);
}
