//! What the tests stand on. They are synchronous, and handle objects as plain JSON, so that they
//! share no type with the product.

pub mod api;
pub mod build;
pub mod cgroups;
pub mod cli;
pub mod envelopes;
pub mod injector;
pub mod lab;
pub mod metrics_api;
pub mod namespace;
pub mod podfit;
pub mod proxy;
pub mod read;
pub mod server;
pub mod wait;
pub mod workload;

/// What nearly every test needs.
pub mod prelude {
    pub use serde_json::{Value, json};

    pub use super::api::{self, Object};
    pub use super::build::*;
    pub use super::lab;
    pub use super::namespace::Namespace;
    pub use super::podfit::Podfit;
    pub use super::read::*;
    pub use super::wait::*;
    pub use super::workload::Workload;
}
