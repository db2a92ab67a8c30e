//! The controller's rules, each as a table of what happens and exactly what must be decided.

mod cache;
mod mutated_messages;
mod notifying;
mod placement;
mod requests;
mod routes;
mod why;
mod world;
