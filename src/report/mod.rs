pub mod explain;
mod next_steps;
pub mod preview;
pub mod savings;
pub mod status;
