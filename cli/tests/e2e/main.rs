//! The product as users meet it: the real binary, with real Postgres, NATS and processes. Each test
//! has a cluster of its own.

#![cfg(target_os = "linux")]

mod adoption;
mod api;
mod baseline;
mod brakes;
mod chaos;
mod checks;
mod collecting;
mod console;
mod containers;
mod control_plane;
mod daemons;
mod draining;
mod examples;
mod failover;
mod finishing;
mod harness;
mod healing;
mod hooks;
mod imports;
mod limits;
mod logs;
mod monitoring;
mod notifications;
mod one_offs;
mod outages;
mod partitions;
mod plans;
mod probes;
mod push;
mod restores;
mod rollouts;
mod router;
mod routes;
mod secrets;
mod setup;
mod sidecars;
mod store;
mod strain;
mod traffic;
mod uploads;
mod vmc;
mod walkthrough;
mod why;
