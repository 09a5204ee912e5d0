//! The viewer: a `server` on loopback, whose `routes` answer from a `session` with what `inspect` finds.
//! The page in `assets/` draws it. Slow requests are `jobs`, which tell their progress and can be cancelled.

mod jobs;
mod query;
mod routes;
mod server;
mod session;
mod timeline;
mod versions;

pub use server::serve;
pub use session::{Opened, Session};
