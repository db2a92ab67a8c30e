//! An operator's drain, a host's shutdown, and the moves of a rebalance.

use serde_json::{Value, json};
use upkeep_agent_core::Input::{Connected, Drain, PeerHeard, Vacate};
use upkeep_scenario::scenarios;

use crate::{recovery::one_running, world::World};

impl World {
    fn drain(&mut self, deadline: Option<&str>) {
        self.hear("dea.a1.drain", json!({"deadline": deadline}));
    }

    fn undrain(&mut self) {
        self.hear("dea.a1.undrain", Value::Null);
    }

    fn look(&mut self) {
        self.hear("dea.a1.departures", Value::Null);
    }

    fn evacuate(&mut self, name: &str) {
        self.hear("dea.a1.evacuate", json!({"instances": [self.id(name)], "patience": "1m"}));
    }

    fn comes_back_after(&mut self, span: &str) {
        self.restart_after(span);
        self.alive("i1");
        self.observe(Connected);
    }

    fn hears_a_peer_for(&mut self, seconds: u32, has_leader: bool) {
        for _ in 0..seconds {
            self.observe(PeerHeard);
            if has_leader {
                let fence = json!({"cluster": "ours", "partition": "default", "epoch": 5});
                self.hear("healthmanager.leader", fence);
            }
            self.wait("1s");
        }
    }
}

scenarios! {
    given one_running();

    a_drained_agent_stays_up_and_closed_until_it_is_undrained {
        drain(None) => ["1h left [i1 evacuating]", "i1 exited DEA_EVACUATION"];
        stop("i1") => ..;
        ends("i1", 0) => ["i1 exited STOPPED code(0)"];
        restart_after("2h");
        observe(Connected) => ..;
        drain(Some("5m")) => ["drained []"];
        start(1) => ["refuse: leaving", "ignore dea.a1.start"];
        undrain() => ["no drain []"];
        start(1) => ["accept i2", "assign port i2", "i2 STARTING"];
    }
    draining_again_changes_the_deadline_only_if_it_gives_one {
        drain(Some("10m")) => ..;
        wait("1m");
        drain(None) => ["9m left [i1 evacuating]"];
        drain(Some("20m")) => ["20m left [i1 evacuating]"];
    }
    the_deadline_stops_what_is_left_and_says_so {
        drain(Some("1m")) => ..;
        only(&["note", "terminate", "exit", "drained"]);
        wait("1m") => ["+1m note i1: cut_off", "+1m terminate i1"];
        ends("i1", 0) => ["i1 exited DEA_SHUTDOWN code(0)"];
        look() => ["drained [i1 cut_off]"];
    }
    the_time_left_outlasts_a_restart_whatever_the_clock_says {
        drain(Some("10m")) => ..;
        wait("4m");
        comes_back_after("5h") => ..;
        look() => ["6m left [i1 evacuating]"];
    }
    undraining_keeps_what_has_not_been_replaced {
        drain(Some("1m")) => ..;
        undrain() => ["no drain [i1 stays]", "i1 RUNNING"];
        wait("2m");
    }
    a_signal_leaves_no_drain_behind {
        observe(Drain) => ..;
        comes_back_after("1s") => ..;
        look() => ["no drain [i1 stays]"];
    }
    a_crash_that_nobody_else_takes_over_is_restarted_here_and_then_evacuated {
        drain(None) => ..;
        ends("i1", 1) => ..;
        verdict("i1") => ..;
        only(&["i2"]);
        wait("2s") => ["+2s assign port i2", "+2s i2 STARTING"];
        port("i2") => ..;
        alive("i2") => ..;
        only(&["RUNNING"]);
        listens("i2") => ["i2 RUNNING leaving DEA_EVACUATION"];
    }
    a_crash_that_is_replaced_elsewhere_ends_the_drain {
        drain(None) => ..;
        ends("i1", 1) => ..;
        verdict("i1") => ..;
        look() => ["1h left [i1 restarting]"];
        verdict("i1") => ..;
        look() => ["drained []"];
    }
    a_host_with_no_peer_gives_up_soon {
        observe(Vacate) => ["i1 exited DEA_EVACUATION"];
        only(&["terminate"]);
        wait("7s") => ["+7s terminate i1"];
    }
    a_host_with_no_manager_gives_up_soon {
        observe(Vacate) => ..;
        only(&["terminate"]);
        hears_a_peer_for(15, false) => ["+15s terminate i1"];
    }
    a_host_waits_until_its_deadline_while_replacements_can_come {
        observe(Vacate) => ..;
        only(&["terminate"]);
        hears_a_peer_for(180, true) => ["+3m terminate i1"];
    }
    an_instance_that_is_moved_is_not_its_own_replacement {
        evacuate("i1") => ["no drain [i1 evacuating]", "i1 exited DEA_EVACUATION"];
        start(0) => ["refuse: moving_away", "ignore dea.a1.start"];
        start(1) => ["accept i2", "assign port i2", "i2 STARTING"];
    }
    a_move_outlasts_a_restart_and_is_called_off_in_the_end {
        evacuate("i1") => ..;
        wait("20s");
        comes_back_after("1h") => ..;
        evacuate("i1") => ["no drain [i1 evacuating]"];
        wait("5m") => ["+40s note i1: move_called_off", "+40s i1 RUNNING"];
    }
}

scenarios! {
    given World::new();

    work_that_finishes_is_left_until_the_deadline {
        settings(r#"{"restart": {"when": "on-failure"}}"#);
        runs(0) => ..;
        evacuate("i1") => ["no drain [i1 stays]"];
        drain(Some("1m")) => ["1m left [i1 finishing]"];
        only(&["terminate"]);
        wait("1m") => ["+1m terminate i1"];
    }
}
