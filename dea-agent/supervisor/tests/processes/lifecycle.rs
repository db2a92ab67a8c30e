use std::fs::{self, File};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, geteuid};
use tempfile::tempdir;
use upkeep_supervisor::{Outcome, Supervised, Zygote, outcome};

use crate::fixture::{AWAIT_GO, App, ESCAPE, go, shell, wait_until};

trials![
    an_exit_code_or_signal_is_recorded,
    a_command_that_cannot_run_says_why,
    a_fault_of_the_platform_is_an_error,
    an_app_inherits_nothing,
    an_app_runs_as_the_given_user,
    only_the_app_holds_its_environment,
    no_descendant_survives_the_main_process,
    terminate_gives_every_process_its_grace,
    kill_ends_what_ignores_terminate,
    usage_covers_the_whole_tree,
    threads_launch_at_once,
];

fn an_exit_code_or_signal_is_recorded() {
    assert_eq!(App::run("true").outcome(), Outcome::Exited(0));
    assert_eq!(App::run("exit 42").outcome(), Outcome::Exited(42));
    assert_eq!(App::run("kill -9 0").outcome(), Outcome::Signalled(9));
}

fn a_command_that_cannot_run_says_why() {
    let cases: [(&[&str], &str); 5] = [
        (&["./x"], "cannot run ./x: No such file or directory"),
        (&["/dev/null"], "cannot run /dev/null: Permission denied"),
        (&["sh"], "cannot run sh: No such file or directory"),
        (&["/bin/sh", "a\0b"], "cannot run /bin/sh: nul byte found in provided data"),
        (&[], "the command is empty"),
    ];
    for (argv, why) in cases {
        let app = App::run_with("", |launch| {
            launch.argv = argv.iter().map(|argument| argument.to_string()).collect();
            launch.env = vec![("PATH".into(), "/nowhere".into())];
        });
        assert_eq!(app.outcome(), Outcome::NotExecuted(why.into()));
    }
}

fn a_fault_of_the_platform_is_an_error() {
    let (zygote, dir) = (Zygote::spawn().unwrap(), tempdir().unwrap());
    let mut launch = shell(dir.path(), "true");
    launch.work_dir.push("missing");
    let error = zygote.launch(&launch).unwrap_err().to_string();
    assert!(error.starts_with("cannot enter "), "{error}");
    assert!(Supervised::adopt(dir.path()).unwrap().is_none());
    assert_eq!(outcome(dir.path()), Outcome::Vanished);

    let app = App::run_under(&zygote, "exec sleep 600", |_| {});
    assert!(zygote.launch(&shell(app.dir.path(), "true")).is_err(), "its records are in use");
}

fn an_app_inherits_nothing() {
    let dir = tempdir().unwrap();
    let leaked = File::create(dir.path().join("leaked")).unwrap();
    fcntl_setfd(&leaked, FdFlags::empty()).unwrap();
    let app = App::run_with("", |launch| launch.argv = vec!["sleep".into(), "600".into()]);
    let main = app.main();
    wait_until("the loader is done", || {
        main.status("State").starts_with('S') && main.descriptors().len() == 3
    });

    assert_eq!(main.read("environ"), "PATH=/usr/bin:/bin\0");
    assert_eq!(main.descriptors()[0], "/dev/null");
    assert_eq!([main.status("SigBlk"), main.status("SigIgn")], ["0000000000000000"; 2]);
    assert_eq!(rustix::process::getpgid(Some(main.pid())), Ok(main.pid()));

    for (process, name) in
        [(main.parent(), "upkeep-super"), (main.parent().parent(), "upkeep-zygote")]
    {
        assert_eq!(process.status("Name"), name);
        // Some versions of glibc cut the list at its colons, in place.
        assert_eq!(
            process.read("environ").replace('\0', ":"),
            "GLIBC_TUNABLES=glibc.pthread.rseq=0:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:"
        );
        assert_eq!(rustix::process::getsid(Some(process.pid())), Ok(process.pid()));
        let descriptors = process.descriptors();
        assert_eq!(descriptors[..3], ["/dev/null"; 3]);
        assert!(!descriptors.iter().any(|target| target.ends_with("leaked")), "{descriptors:?}");
    }
}

fn an_app_runs_as_the_given_user() {
    let user = Some((54321, 54322));
    if !geteuid().is_root() {
        let dir = tempdir().unwrap();
        let launch = upkeep_supervisor::Launch { user, ..shell(dir.path(), "true") };
        let error = Zygote::spawn().unwrap().launch(&launch).unwrap_err().to_string();
        return assert!(error.starts_with("cannot become user 54321:54322"), "{error}");
    }
    let app = App::run_with("echo hi >/dev/stdout; exec sleep 600", |launch| launch.user = user);
    assert_eq!(app.await_line(0), "hi");
    assert_eq!(
        ["Uid", "Gid", "Groups", "NoNewPrivs"].map(|field| app.main().status(field)),
        ["54321\t54321\t54321\t54321", "54322\t54322\t54322\t54322", "", "1"]
    );
}

fn only_the_app_holds_its_environment() {
    // Too large for the socket's buffer, and to go unnoticed in a heap.
    let secret = "s".repeat(100_000);
    let app = App::run_with("echo ${#K9}; exec sleep 600", |launch| {
        launch.env.extend((0..10).map(|number| (format!("K{number}"), secret.clone())));
    });
    assert_eq!(app.await_line(0), "100000");
    for process in [app.main().parent(), app.main().parent().parent()] {
        let peak: u32 = process.status("VmData").trim_end_matches(" kB").parse().unwrap();
        assert!(peak < 900, "{peak} kB");
    }
}

fn no_descendant_survives_the_main_process() {
    let app = App::run(&format!("{ESCAPE}; {AWAIT_GO}; exit 3"));
    let escaped = app.announced(0);
    go(app.dir.path());
    assert_eq!(app.outcome(), Outcome::Exited(3));
    assert_eq!(escaped.read("stat"), "", "it has been reaped");
}

fn terminate_gives_every_process_its_grace() {
    let worker = format!("trap 'echo stopping' TERM; echo up; {AWAIT_GO}; echo done");
    let app =
        App::run(&format!("sh -c \"{worker}\" 2>&- & setsid sh -c \"{worker}\" 2>&-; echo never"));
    app.await_line(1);
    app.supervised.terminate().unwrap();
    app.main().await_end();
    app.await_line(3);
    app.supervised.terminate().unwrap();
    assert!(!app.ends_within(0));

    go(app.dir.path());
    assert_eq!(app.outcome(), Outcome::Signalled(15));
    assert_eq!(app.lines(), ["up", "up", "stopping", "stopping", "done", "done"]);
}

fn kill_ends_what_ignores_terminate() {
    for (main, signal) in [("exec sleep 600", 9), ("trap - TERM; exec sleep 600", 15)] {
        let app = App::run(&format!("trap '' TERM; {ESCAPE}; {main}"));
        let escaped = app.announced(0);
        wait_until("the traps are set", || app.main().status("Name") == "sleep");
        app.supervised.terminate().unwrap();
        if signal == 15 {
            app.main().await_end();
        }
        escaped.parent().signal(Signal::STOP);
        app.supervised.kill().unwrap();
        assert_eq!(app.outcome(), Outcome::Signalled(signal));
        assert!(!escaped.is_alive());
        app.supervised.terminate().and(app.supervised.kill()).expect("too late is no error");
    }
}

fn usage_covers_the_whole_tree() {
    let hog = "x=$(head -c 8000000 /dev/zero | tr \\\\0 x); while :; do :; done";
    let app = App::run(&format!("(setsid sh -c '{hog}' &); exec sleep 600"));
    wait_until("the orphan's usage shows", || {
        let usage = app.supervised.processes().usage();
        usage.memory_bytes > 8_000_000 && usage.cpu_time > Duration::from_millis(50)
    });
}

fn threads_launch_at_once() {
    let zygote = &Zygote::spawn().unwrap();
    std::thread::scope(|scope| {
        for code in 0..32 {
            scope.spawn(move || {
                let app = App::run_under(zygote, &format!("pwd -P; exit {code}"), |_| {});
                assert_eq!(app.outcome(), Outcome::Exited(code));
                assert_eq!(fs::canonicalize(&app.dir).unwrap(), app.lines()[0]);
            });
        }
    });
}
