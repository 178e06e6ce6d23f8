//! Learned usage as text: its version, a colon, and base64 of the postcard encoding.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::coverage::CoverageVersion1;
use super::cpu::CpuVersion1;
use super::starts::RunSamples;
use super::{ContainerModel, Coverage, LearnedUsage, MemoryModel};
use crate::base::by_name::ByName;
use crate::base::resources::Resource;

#[derive(Deserialize)]
struct Version1 {
    containers: ByName<(CpuVersion1, MemoryModel, [CoverageVersion1; 2])>,
    is_backfilled: bool,
}

impl LearnedUsage {
    pub fn encode(&self) -> String {
        if self.containers.is_empty() {
            return String::new();
        }
        postcard::to_stdvec(&(self, &self.groups))
            .map(|bytes| format!("2:{}", STANDARD_NO_PAD.encode(bytes)))
            .unwrap_or_default()
    }

    pub fn decode(stored: &str) -> Result<Self, String> {
        match stored.split_once(':') {
            _ if stored.is_empty() => Ok(Self::default()),
            Some(("1", encoded)) => decode::<Version1>(encoded).map(Self::from),
            Some(("2", encoded)) => decode(encoded).map(|(whole, groups)| Self { groups, ..whole }),
            _ => Err("its learned usage has a format that this podfit does not know".into()),
        }
    }
}

fn decode<T: DeserializeOwned>(encoded: &str) -> Result<T, String> {
    let bytes = STANDARD_NO_PAD.decode(encoded).map_err(|error| format!("its learned usage is damaged: {error}"))?;
    postcard::from_bytes(&bytes).map_err(|error| format!("its learned usage is damaged: {error}"))
}

impl From<Version1> for LearnedUsage {
    fn from(Version1 { containers, is_backfilled }: Version1) -> Self {
        let containers = containers.into_iter().map(|(name, (cpu, memory, coverage))| {
            let ((cpu, tracker), coverage) = (cpu.upgrade(), coverage.map(Coverage::from));
            let run_samples = RunSamples::after(coverage[Resource::Memory as usize].runs());
            (name, ContainerModel { cpu, tracker, memory, coverage, run_samples, ..ContainerModel::default() })
        });
        Self { containers: containers.collect(), is_backfilled, ..Self::default() }
    }
}
