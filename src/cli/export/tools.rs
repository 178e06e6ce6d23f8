//! Runs helm and kustomize on a checkout with edits that are not on the disk yet.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::gitops::checkout::Edits;

/// `None` if the program is not installed.
fn run(command: &mut Command) -> Option<Result<String, String>> {
    let program = command.get_program().to_string_lossy().into_owned();
    Some(match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => Err(format!("cannot run {program}: {error}")),
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            // With --debug, helm logs before its error.
            let error = said.find("Error:").or(said.find("error:")).map_or(&*said, |start| &said[start..]);
            Err(format!("{program} says: {}", error.split_whitespace().take(60).collect::<Vec<_>>().join(" ")))
        }
    })
}

/// `root` and `overlay` are absolute.
pub fn kustomize(root: &Path, overlay: &Path, edits: &Edits) -> Result<String, String> {
    let mirror = tempfile::tempdir().map_err(|error| error.to_string())?;
    let in_mirror = |path: &Path| mirror.path().join(path.strip_prefix("/").unwrap_or(path));
    mirror_with(root, edits, &in_mirror).map_err(|error| format!("cannot make a copy of the overlay: {error}"))?;
    let arguments: Vec<OsString> = if edits.is_empty() {
        vec![overlay.into()]
    } else {
        // The copy is made of links, which lead out of it.
        vec![in_mirror(overlay).into(), "--load-restrictor=LoadRestrictionsNone".into()]
    };
    run(Command::new("kustomize").arg("build").args(&arguments))
        .or_else(|| run(Command::new("kubectl").arg("kustomize").args(&arguments)))
        .unwrap_or(Err("--kustomize needs kustomize or kubectl on the PATH".into()))
}

/// Copies the folders above each edited file, with a link for everything else in them. So a base is found wherever it is.
fn mirror_with(root: &Path, edits: &Edits, in_mirror: &dyn Fn(&Path) -> PathBuf) -> io::Result<()> {
    let files: Vec<PathBuf> = edits.keys().map(|file| root.join(file)).collect();
    let folders: BTreeSet<&Path> = files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
    folders.iter().try_for_each(|folder| fs::create_dir_all(in_mirror(folder)))?;
    files.iter().zip(edits.values()).try_for_each(|(file, text)| fs::write(in_mirror(file), text))?;
    // A folder far above the checkout may be closed to this user.
    for entry in folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten() {
        let path = entry?.path();
        if !in_mirror(&path).exists() {
            std::os::unix::fs::symlink(&path, in_mirror(&path))?;
        }
    }
    Ok(())
}

pub struct Helm {
    /// These paths are absolute.
    pub chart: PathBuf,
    pub earlier_values: Vec<PathBuf>,
    pub release: String,
    pub namespace: String,
}

impl Helm {
    /// `values` is the text of the last values file, and `probe` goes on top of it.
    pub fn render(&self, values: &str, probe: Option<&Value>) -> Result<String, String> {
        match probe {
            Some(probe) => {
                self.run(&["template", "--skip-tests", "--skip-schema-validation"], &[values, &probe.to_string()])
            }
            None => self.run(&["template", "--skip-tests"], &[values]),
        }
    }

    /// The chart's and its subcharts' own values, with the user's on top. Only this command prints them.
    pub fn all_values(&self, values: &str) -> Result<String, String> {
        let printed = self.run(&["install", "--dry-run=client", "--debug"], &[values])?;
        let computed = printed.split_once("\nCOMPUTED VALUES:\n").and_then(|(_, rest)| rest.split_once("\nHOOKS:\n"));
        computed.map(|(values, _)| values.into()).ok_or_else(|| "helm has not printed the chart's values".into())
    }

    fn run(&self, verb: &[&str], values: &[&str]) -> Result<String, String> {
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let mut command = Command::new("helm");
        // Helm gets no cluster, so it can change none.
        command.env("KUBECONFIG", folder.path().join("none")).args(verb).arg(format!("--namespace={}", self.namespace));
        let mut files = self.earlier_values.clone();
        for (position, text) in values.iter().enumerate() {
            files.push(folder.path().join(format!("{position}.yaml")));
            fs::write(&files[files.len() - 1], text).map_err(|error| error.to_string())?;
        }
        // Helm reads this flag as a line of CSV.
        command.args(files.iter().map(|file| format!("--values=\"{}\"", file.to_string_lossy().replace('"', "\"\""))));
        run(command.arg("--").arg(&self.release).arg(&self.chart))
            .unwrap_or(Err("--chart needs helm on the PATH".into()))
    }
}
