//! The rules on small traces that are built in memory. Each test has a fault and a near miss.

mod calls;
mod devices;
mod host;
mod memory;
mod recording;
