//! The binaries that tests/package/install made with `cargo install --locked`.

use std::fs;
use std::process::Command;

use super::super::{DECLARED_SIZE, assert_is_sized_resized_and_persisted, repo_path, run};
use crate::support::podfit::Turn;
use crate::support::prelude::*;

#[test]
fn a_binary_from_a_git_url_or_from_the_crate_prints_its_crds_and_does_the_main_job() {
    if lab::lacks_node() {
        return;
    }
    for source in ["git", "crate"] {
        let binary = lab::dir().join(lab::unique(source));
        fs::copy(repo_path("target/installed").join(source).join("bin/podfit"), &binary)
            .expect("run `make test-install`");
        let crds = run(Command::new(&binary).current_dir(lab::dir()).arg("crds"));
        assert!(
            crds == fs::read_to_string(repo_path("manifests/crds.yaml")).unwrap(),
            "the CRDs from the {source} differ"
        );

        let ns = Turn::take().start_binary(&binary, &lab::kubeconfig(), &[]).namespace(Some("auto"));
        assert_is_sized_resized_and_persisted(&ns.start(deployment("web", 1, running(DECLARED_SIZE))));
    }
}
