use serde_json::{Value, json};
use upkeep_model::AppId;
use upkeep_router_core::Input::{Active, Disconnected, LookedUp, Overrun, Wanted};
use upkeep_scenario::{parsed, scenarios};

use crate::world::World;

scenarios! {
    given World::warm();

    a_register_by_hand_is_only_about_its_uris {
        register(":1 A.test./x/") => ["a.test/x [1]"];
        register(":1 b.test") => ["b.test [1]"];
        unregister(":1 a.test/x") => ["a.test/x gone"];
        unregister(":1 b.test") => ["b.test gone", "close 1 Unregistered"];
    }

    ours_is_about_the_whole_instance {
        register("web/w:1 a.test") => ["a.test [1]"];
        register("web/w:1 a.test");
        register("web/w:1 b.test") => ["a.test gone", "b.test [1]"];
        register("api/x:2 b.test") => ["b.test [1, 2]"];
        unregister("web/w:1") => ["b.test [2]", "close 1 Unregistered"];
    }

    a_reused_port_evicts_its_last_tenant_whose_late_unregister_does_nothing {
        register("web/w:1 a.test") => ..;
        register("api/x:1 b.test") => ["a.test gone", "b.test [1]", "close 1 Evicted"];
        unregister("web/w:1 a.test");
        unregister(":1 b.test");
        register(":1 c.test") => ["b.test gone", "c.test [1]", "close 2 Evicted"];
    }

    a_withdrawal_is_answered_once_drained_and_then_at_each_repeat {
        register("web/w:1 a.test") => ..;
        withdraw("web/w:1") => ["a.test gone", "close 1 Unregistered"];
        withdraw("web/w:1");
        drained(1) => ["tell a1: w withdrawn"];
        withdraw("web/w:1") => ["tell a1: w withdrawn"];
    }

    a_withdrawal_waits_for_requests_from_before_an_earlier_unregister {
        register("web/w:1 a.test") => ..;
        unregister("web/w:1") => ..;
        register("web/w:1 a.test") => ..;
        withdraw("web/w:1") => ..;
        drained(2);
        drained(1) => ["tell a1: w withdrawn"];
    }

    bad_routes_are_rejected_with_their_cause {
        register(":0 a.test") => ["port: nothing listens on 0"];
        register(":1 a.test http://b.test") => [r#"uris: "http://b.test" is not HOST or HOST/PREFIX"#];
        hears("router.register", json!({"host": "a b", "port": 1, "uris": []}))
            => [r#"host: "a b" is not an address or a host name"#];
    }

    each_uri_expires_unless_it_is_registered_again {
        register(":1 a.test b.test") => ..;
        wait("1m");
        register(":1 b.test");
        wait("1m");
        wait("1s") => ["a.test gone"];
        wait("1m") => ["b.test gone", "close 1 Expired"];
    }

    nothing_expires_in_an_outage_or_for_a_whole_period_after {
        register("web/w:1 a.test") => ..;
        observe(Disconnected);
        wait("10m");
        connects();
        wait("119s");
        wait("3s") => ["a.test gone", "close 1 Expired"];
    }

    nor_does_anything_when_deaf_frozen_or_overrun {
        register("web/w:1 a.test") => ..;
        echoes(false);
        wait("10m");
        echoes(true);
        wait("100s");
        freeze("10m");
        wait("100s");
        observe(Overrun);
        wait("100s");
    }

    a_deaf_router_drops_what_refuses_for_thirty_seconds_on_end {
        register("web/w:1 a.test") => ..;
        register("web/x:2 a.test") => ..;
        refusing(&[1, 2]);
        wait("1m");
        observe(Disconnected);
        wait("25s");
        refusing(&[1]);
        wait("5s");
        refusing(&[1, 2]);
        wait("20s") => ["a.test [2]", "close 1 Refusing"];
    }

    the_directory_overrules_an_instance_and_its_higher_generation_wins {
        register("web/w:1 a.test") => ..;
        push("c", "web 2 b.test") => ["a.test gone", "b.test [1]"];
        push("c", "web 1 c.test");
        register("web/w:1 a.test");
        unregister("web/w:1") => ["b.test []", "close 1 Unregistered"];
        push("c", "web 3") => ["b.test gone"];
    }

    unless_it_is_behind_or_another_clusters {
        register("web/w:1 a.test") => ..;
        push("c", "web 2 b.test behind") => ["b.test []"];
        push("other", "web 1 c.test") => ["b.test gone", "c.test []"];
    }

    a_lookup_replaces_all_but_the_pushes_that_overtook_it {
        register("web/w:1 a.test") => ..;
        push("c", "web 9 b.test") => ..;
        push("c", "api 9 c.test") => ..;
        wait("1m");
        push("c", "new 2 d.test") => ..;
        looked_up(&["api 1 e.test", "new 1 f.test"])
            => ["a.test [1]", "b.test gone", "c.test gone", "d.test []", "e.test []", "f.test gone"];
    }

    a_sleeping_app_is_woken_once_a_second {
        push("c", "web 1 a.test asleep") => ["a.test [] holds wakes web"];
        observe(Wanted(parsed("web"))) => ["wake web"];
        observe(Wanted(parsed("web")));
        wait("1s");
        observe(Wanted(parsed("web"))) => ["wake web"];
        push("c", "web 2 a.test holds") => ["a.test [] holds"];
    }
}

scenarios! {
    given World::new();

    a_new_router_asks_at_once_and_warms_up {
        connects() => ["router.start", "LookUp", "pulse 1"];
        looked_up(&[]);
        wait("200ms") => ["Warm(Warming)"];
        wait("800ms") => ["Warm(Warm)", "pulse 2"];
        observe(Overrun);
        wait("1s") => ["router.start", "LookUp", "pulse 3"];
        observe(LookedUp(None));
        wait("1s") => ["LookUp", "pulse 4"];
        freeze("29s") => ["router.start", "pulse 33"];
        leaves() => ["goodbye 34"];
    }

    another_routers_roll_call_serves_for_its_own_unless_it_has_missed_something {
        connects() => ..;
        freeze("20s") => ..;
        hears("router.start", Value::Null);
        freeze("29s") => ["pulse 50"];
        freeze("1s") => ["router.start", "pulse 51"];
        observe(Overrun);
        hears("router.start", Value::Null);
        wait("1s") => ["router.start", "pulse 52"];
    }

    one_without_a_bus_stops_holding_requests {
        wait("3s") => ["Warm(Ignorant)"];
    }

    activity_is_kept_through_an_outage_whose_seconds_are_counted {
        connects() => ..;
        wait("5s") => ..;
        observe(Disconnected);
        observe(Active((0..2001).map(AppId::from_row).collect()));
        wait("3s");
        connects() => ["router.start"];
        wait("1s") => ["2000 active", "1 active", "pulse 10"];
        wait("1s") => ["pulse 11"];
    }
}
