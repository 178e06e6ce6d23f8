//! Turns a kubeconfig user's `auth-provider: oidc` into a credential plugin, which is podfit's own hidden command
//! `oidc-token`. kube then asks for a token whenever the last one runs out, and all clients share it through the file.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::Config;
use kube::config::Kubeconfig;
use serde_json::json;

/// `file` is the kubeconfig that a flag names.
pub fn delegate(config: &mut Config, file: Option<&Path>) -> anyhow::Result<()> {
    let Some(provider) = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc") else {
        return Ok(());
    };
    let files = file.map_or_else(default_files, |file| vec![file.into()]);
    let found = files.into_iter().find_map(|file| {
        let mut users = Kubeconfig::read_from(&file).ok()?.auth_infos.into_iter();
        let user = users.find(|user| {
            let own = user.auth_info.as_ref().and_then(|auth_info| auth_info.auth_provider.as_ref());
            own.is_some_and(|own| own.config == provider.config)
        })?;
        Some((file, user.name))
    });
    let (file, user) = found.context("cannot find the kubeconfig that has the OIDC user; pass it as a regular file")?;
    config.auth_info.exec = Some(serde_json::from_value(json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": env::current_exe()?,
        "args": ["oidc-token", "--", file, user],
    }))?);
    Ok(())
}

fn default_files() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    }
}
