//! Plans of made-up fleets, each with the exact steps that must follow.

mod difference;
mod fleet;
mod loss;
mod push;
