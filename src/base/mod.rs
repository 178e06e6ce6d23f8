//! Quantities, times, reasons and other small types that every layer uses.

pub mod by_name;
pub mod fair;
pub mod pace;
pub mod quantity;
pub mod reason;
pub mod resources;
pub mod schedule;
pub mod sharer;
