//! Decodes the parts of a pod's spec that only give clues about its programs: commands, environments, images and
//! volumes. The webhook reads them for every pod, so each is reduced as it is read, and no text is kept.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;

use super::json::Text;
use super::program::Program;
use crate::base::resources::null_as_default;

/// A `resourceFieldRef`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldReference {
    /// Empty for the container whose variable this is.
    pub container_name: SmolStr,
    pub resource: SmolStr,
}

#[derive(Debug, Default)]
pub struct Environment {
    pub program: Program,
    pub references: Vec<FieldReference>,
}

#[derive(Debug, Default)]
pub struct Volumes {
    pub references: Vec<FieldReference>,
    /// Whether any is an emptyDir in memory.
    pub has_memory_volume: bool,
    /// Whether any is a PersistentVolumeClaim, which may tie the pod to a zone.
    pub has_claim: bool,
}

/// A variable's `valueFrom`, or a file of the downward API.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ValueSource {
    resource_field_ref: Option<FieldReference>,
}

pub fn arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Program, D::Error> {
    let mut program = Program::default();
    for Text(argument) in null_as_default::<D, Vec<Text<'de>>>(deserializer)? {
        program.note_argument(&argument);
    }
    Ok(program)
}

pub fn image<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Program, D::Error> {
    let mut program = Program::default();
    program.note_image(&null_as_default::<D, Text<'de>>(deserializer)?.0);
    Ok(program)
}

impl<'de> Deserialize<'de> for Environment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Variable<'a> {
            #[serde(borrow)]
            name: Text<'a>,
            #[serde(borrow)]
            value: Option<Text<'a>>,
            value_from: Option<ValueSource>,
        }

        let mut environment = Self::default();
        for variable in null_as_default::<D, Vec<Variable<'de>>>(deserializer)? {
            environment.program.note_variable(&variable.name.0, &variable.value.unwrap_or_default().0);
            environment.references.extend(variable.value_from.and_then(|source| source.resource_field_ref));
        }
        Ok(environment)
    }
}

impl<'de> Deserialize<'de> for Volumes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// The sources of a projected volume have the same shape.
        #[derive(Deserialize)]
        struct Volume {
            #[serde(rename = "downwardAPI")]
            downward_api: Option<Files>,
            projected: Option<Projected>,
            #[serde(rename = "emptyDir")]
            empty_dir: Option<EmptyDir>,
            #[serde(rename = "persistentVolumeClaim")]
            claim: Option<IgnoredAny>,
        }
        #[derive(Deserialize)]
        struct Files {
            items: Option<Vec<ValueSource>>,
        }
        #[derive(Deserialize)]
        struct Projected {
            sources: Option<Vec<Volume>>,
        }
        #[derive(Deserialize)]
        struct EmptyDir {
            medium: Option<SmolStr>,
        }

        let mut volumes = Self::default();
        for volume in null_as_default::<D, Vec<Volume>>(deserializer)? {
            volumes.has_memory_volume |= volume.empty_dir.is_some_and(|dir| dir.medium.as_deref() == Some("Memory"));
            volumes.has_claim |= volume.claim.is_some();
            let projected = volume.projected.and_then(|projected| projected.sources).unwrap_or_default();
            for files in projected.into_iter().filter_map(|source| source.downward_api).chain(volume.downward_api) {
                volumes.references.extend(files.items.into_iter().flatten().filter_map(|file| file.resource_field_ref));
            }
        }
        Ok(volumes)
    }
}
