//! The commands, against a real cluster.

mod bench;
mod browser;
mod doctor;
mod errors;
mod explain;
mod export;
mod nodes;
mod pages;
mod report;
mod restore;
mod savings;
mod status;
mod steering;
mod totals;
