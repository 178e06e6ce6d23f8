//! Puts the steady sizes into the files of a Git checkout, for `podfit export --write`. It changes the files in memory, and
//! `cli::export` reads and writes them, and runs helm and kustomize.
//!
//! `manifests`, `markers`, `kustomize` and `helm` each find where a container's size is written. `write` decides what to change
//! there, `edit` changes those bytes alone, and `summary` tells the outcome.

pub mod checkout;
mod edit;
pub mod helm;
pub mod kustomize;
mod location;
mod manifests;
mod markers;
mod objects;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod write;
mod yaml;
