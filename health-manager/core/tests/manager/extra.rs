//! Instances that should not be running.

use upkeep_model::AppState;
use upkeep_protocol::ExitReason::Stopped;
use upkeep_scenario::{parsed, scenarios};

use crate::world::World;

scenarios! {
    given World::running();

    a_stopped_app_is_stopped_on_each_agent {
        stop("web") => ["stop w0 on a1: app_stopped", "stop w1 on a2: app_stopped"];
        exits("w0", Stopped) => ["w0 stopped(code(0))"];
    }
    a_deleted_app_is_stopped_at_once {
        delete("web") => ["stop w0 on a1: app_deleted", "stop w1 on a2: app_deleted"];
    }
    a_tombstone_needs_no_release_to_stop_the_app {
        edit("web", |app| (app.state, app.release) = (AppState::Deleted, None))
            => ["stop w0 on a1: app_deleted", "stop w1 on a2: app_deleted"];
    }
    scaling_down_drops_the_top_index {
        scale("web", 1) => ["stop w1 on a2: index_too_high(1)"];
    }
    an_extra_index_on_a_baseline_dea_is_stopped_by_broadcast {
        baseline("web/2:x", "RUNNING") => ["stop x: index_too_high(2)"];
    }
    a_stop_is_repeated_until_the_agent_acts_on_it {
        scale("web", 1) => ..;
        wait("4s") => ["+2s stop w1 on a2: again", "+4s stop w1 on a2: again"];
        leaves("w1", Stopped);
        wait("10s");
    }
    a_stop_is_repeated_to_a_baseline_dea_only_if_it_still_reports_the_instance {
        baseline("web/2:x", "RUNNING") => ..;
        wait("10s");
        baseline("web/2:x", "RUNNING") => ["stop x: again"];
        wait("1m");
    }
    a_stop_is_sent_again_at_once_when_the_app_changes_under_it {
        baseline("web/2:x", "RUNNING") => ..;
        set("web", r#"{"prod": true}"#) => ["stop x: again"];
        wait("1m");
    }
    an_old_release_goes_index_by_index_as_the_new_one_is_ready {
        release("web") => ["start web/0,1: new_release(2)"];
        starts("a2", "web/0:x");
        starts("a1", "web/1:y");
        wait("1m");
        show("web") => [
            "0 STARTING x",
            "1 STARTING y",
            "0 RUNNING w0 replacement_not_ready",
            "1 RUNNING w1 replacement_not_ready",
        ];
        runs("a2", "web/0:x") => ["x running(1m)", "stop w0 on a1: old_version"];
    }
    with_no_port_to_open_a_replacement_must_last_a_moment_first {
        push_with("job", 1, r#"{"routes": []}"#) => ..;
        runs("a1", "job/0:old") => ..;
        release("job") => ..;
        runs("a1", "job/0:brief") => ["brief running(0s)"];
        wait("1s");
        crashes("brief") => ..;
        runs("a1", "job/0:lasting") => ["lasting running(0s)"];
        wait("2s") => ["+2s stop old on a1: old_version"];
    }
    an_old_release_that_is_not_ready_goes_at_once {
        release("web") => ..;
        starts("a2", "web/0:x");
        release("web") => ["stop x on a2: old_version", "start web/0,1: new_release(3)"];
    }
    a_version_that_was_never_a_release_goes_at_once {
        vanishes("w0");
        heartbeat("a1") => ..;
        baseline("web/0:x@7", "RUNNING") => ["stop x: old_version"];
    }
    an_earlier_release_on_a_baseline_dea_waits_for_its_replacement_too {
        release("web") => ..;
        baseline("web/0:x@1", "RUNNING");
        runs("a1", "web/0:y") => [
            "y running(0s)", "stop x: old_version", "stop w0 on a1: old_version",
        ];
    }
    an_app_that_is_not_prod_moves_off_a_prod_agent {
        join_as("a1", |agent| agent.prod = true)
            => ["a1 agent_joined", "start web/0: prod_mismatch, avoid a1"];
        runs("a2", "web/0:x") => ["x running(0s)", "stop w0 on a1: prod_mismatch"];
    }
    a_prod_app_may_run_on_any_agent {
        set("web", r#"{"prod": true}"#);
        join_as("a1", |agent| agent.prod = true) => ["a1 agent_joined"];
        wait("1m");
    }
    an_unknown_app_is_stopped_only_after_a_read {
        stall_database();
        runs("a1", "7/0:x") => ["read 7"];
        wait("1m");
        resume_database() => ["stop x on a1: unknown_app"];
    }
    an_app_whose_update_was_lost_is_not_unknown {
        lose_next_message();
        push("api", 1);
        runs("a1", "api/0:x") => ["x running(0s)"];
    }
    an_app_newer_than_the_database_is_left_alone {
        runs("a1", "101/0:x") => ["x held(newer_than_database)"];
        wait("5m");
    }
    a_baseline_sender_is_no_evidence_of_a_restored_database {
        baseline("101/0:x", "RUNNING") => ["stop x: unknown_app"];
    }
    a_release_newer_than_the_database_is_left_alone {
        runs("a2", "web/0:x@9") => ["w0 held(newer_than_database)", "x held(newer_than_database)", "w1 held(newer_than_database)"];
        wait("5m");
    }
    a_release_that_only_the_manager_has_missed_is_read_again {
        lose_next_message();
        release("web");
        starts("a2", "web/0:x") => ["start web/1: new_release(2)"];
    }
    instances_of_another_cluster_are_left_alone_and_fill_nothing {
        join_as("a3", |agent| agent.of_other_cluster = true) => ["a3 agent_joined"];
        runs("a3", "7/0:x") => ["x held(other_cluster)"];
        runs("a3", "web/2:y") => ["y held(other_cluster)"];
        wait("5m");
        scale("web", 3) => ["start web/2: scaled_up"];
        crashes("y");
    }
    an_app_of_another_partition_is_left_to_its_own_manager {
        lose_next_message();
        push("api", 1);
        stall_database();
        edit("api", |app| app.partition = parsed("east"));
        baseline("api/5:x", "RUNNING") => ["read api"];
        resume_database();
        wait("1m");
    }
    reports_for_another_partition_are_ignored {
        raw("dea.heartbeat", r#"{"droplets": [{"droplet": "web", "version": "v", "instance": "x",
            "index": 5, "state": "RUNNING", "cc_partition": "east"}]}"#)
            => ["ignored dea.heartbeat: it is for partition east, and this manager has default"];
        raw("droplet.exited", r#"{"droplet": "web", "version": "v", "instance": "w0", "index": 0,
            "reason": "CRASHED", "cc_partition": "east"}"#)
            => ["ignored droplet.exited: it is for partition east, and this manager has default"];
        show_census() => ["2 running"];
    }
}
