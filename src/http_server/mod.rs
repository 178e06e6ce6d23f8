//! The HTTP server behind the webhook, the agent API and the probes, with its limits on connections and bodies.

pub mod bodies;
mod connections;
pub mod server;
