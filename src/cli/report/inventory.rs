//! Lists what `--nodes` needs. That is the whole cluster, whichever namespaces the report is about.

use crate::cli::connect::Session;
use crate::cli::output::progress;
use crate::k8s::path;
use crate::report::nodes::Inventory;

pub async fn read(session: &Session) -> anyhow::Result<Inventory> {
    let _progress = progress("Reading the nodes, and every pod on them");
    let mut inventory = Inventory::default();
    for (api_version, plural) in Inventory::KINDS {
        let collection = path(api_version, None, &[plural]);
        let Err(error) = session.api_server.for_each(&collection, |object| inventory.add(plural, object)).await else {
            continue;
        };
        // A pod whose volume is unknown stays where it is, so these can be done without.
        if !(plural.starts_with("persistentvolume") && error.code() == Some(403)) {
            return Err(session.explain(&format!("list {plural}"), &error));
        }
    }
    inventory.pin_pods_that_share_a_volume();
    Ok(inventory)
}
