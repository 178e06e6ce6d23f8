//! Decides which values to write, and writes them. Values that keep a pod valid only together are written together or not at all.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::checkout::{Checkout, Edits};
use super::helm::Feeds;
use super::location::{Holder, Location, Search, Way};
use super::manifests::{self, Parsed};
use super::yaml::{self, Path, Yaml, at, joined};
use super::{kustomize, markers};
use crate::base::quantity::Quantity;
use crate::base::resources::{Key, RequestLimit, Resource, Resources, Side};
use crate::report::preview::Preview;
use crate::report::workload::NamedWorkload;

/// A tool that turns the checkout into objects.
pub struct Tool<'a> {
    pub kind: ToolKind,
    /// Returns the objects as YAML, for the checkout with these edits.
    pub render: &'a dyn Fn(&Edits) -> Result<String, String>,
}

pub enum ToolKind {
    /// With the overlay's kustomization file.
    Kustomize(PathBuf),
    Helm(Feeds),
}

#[derive(Default)]
pub struct Outcome<'a> {
    pub edits: Edits,
    pub changes: Vec<Change<'a>>,
    pub skips: Vec<Skip<'a>>,
    pub notices: Vec<String>,
}

/// Of one resource of one holder.
pub struct Change<'a> {
    pub holder: Holder<'a>,
    pub resource: Resource,
    pub from: RequestLimit,
    pub to: RequestLimit,
    pub file: PathBuf,
}

pub struct Skip<'a> {
    pub holder: Holder<'a>,
    pub resource: Resource,
    /// With what to do about it.
    pub cause: String,
}

struct Writer<'a, 'b> {
    checkout: &'b Checkout,
    min_change_percent: u16,
    holders: Vec<(Holder<'a>, Result<Location, String>)>,
    rendering: Option<Rendering<'b>>,
}

/// What the tool makes of the checkout, with the edits so far.
struct Rendering<'b> {
    tool: &'b Tool<'b>,
    objects: Yaml,
    /// The values that differ from one run to the next, such as a generated password.
    random: BTreeSet<Path>,
}

pub fn write<'a>(
    checkout: &Checkout,
    sizes: &'a [(&NamedWorkload, Preview)],
    tool: Option<&Tool<'_>>,
    min_change_percent: u16,
) -> Result<Outcome<'a>, String> {
    let parsed: Parsed<'_> =
        checkout.files.iter().filter_map(|(file, text)| Some((file.as_path(), Yaml::parse(text).ok()?))).collect();
    let markers = markers::all(checkout, &parsed);
    let rendering = tool.map(Rendering::begin).transpose()?;
    let all: Vec<Holder<'a>> = sizes.iter().flat_map(|(workload, preview)| Holder::all(workload, preview)).collect();
    let locate = |holder: &Holder<'_>| {
        let mut found = markers::find(&markers, holder, &all)?;
        if let (None, Some(rendering)) = (&found, &rendering) {
            found = rendering.find(holder, &all)?;
        }
        if found.is_none() {
            found = manifests::find(&parsed, holder)?;
        }
        found.ok_or_else(|| manifests::why_not_found(checkout, &parsed, holder))
    };
    let holders = all.iter().map(|holder| (*holder, locate(holder))).collect();
    let mut writer = Writer { checkout, min_change_percent, holders, rendering };

    let mut outcome =
        Outcome { notices: markers.iter().filter_map(markers::Marker::fault).collect(), ..Outcome::default() };
    for (workload, preview) in sizes {
        let own: Vec<usize> = (0..all.len()).filter(|position| all[*position].workload == *workload).collect();
        // The pod-level resources must hold all the containers.
        let together = if preview.sized_template.envelope.is_some() { own.len() } else { 1 };
        for positions in own.chunks(together.max(1)) {
            Resource::ALL.into_iter().for_each(|resource| writer.write_together(positions, resource, &mut outcome));
        }
    }
    Ok(outcome)
}

impl<'a> Writer<'a, '_> {
    fn write_together(&mut self, positions: &[usize], resource: Resource, outcome: &mut Outcome<'a>) {
        let holders = positions.iter().map(|position| self.holders[*position].0);
        let differs_from = |holder: &Holder<'_>, template| {
            self.differs(holder.resources_in(template).request_limit(resource), holder.steady().request_limit(resource))
        };
        let wanting: Vec<Holder<'a>> =
            holders.clone().filter(|holder| differs_from(holder, &holder.preview.committed_template)).collect();
        // The cluster may have a size that this checkout has lost again.
        if wanting.is_empty() && !holders.clone().any(|holder| differs_from(&holder, &holder.preview.declared_template))
        {
            return;
        }
        if let Err(cause) = self.try_together(positions, resource, outcome) {
            outcome.skips.extend(wanting.into_iter().map(|holder| Skip { holder, resource, cause: cause.clone() }));
        }
    }

    fn try_together(
        &mut self,
        positions: &[usize],
        resource: Resource,
        outcome: &mut Outcome<'a>,
    ) -> Result<(), String> {
        let (mut changes, mut limiter) = (Vec::new(), None);
        for (holder, location) in positions.iter().map(|position| &self.holders[*position]) {
            let steady = holder.steady().request_limit(resource);
            if positions.len() > 1
                && location.is_err()
                && steady == holder.resources_in(&holder.preview.committed_template).request_limit(resource)
            {
                continue;
            }
            let location = location.clone()?;
            let (from, (to, larger)) = (amounts_in(&location, resource)?, self.wanted(holder, &location, resource)?);
            if larger.is_some() && positions.len() > 1 {
                return Err(shared_with(larger));
            }
            limiter = limiter.or(larger);
            if from != to {
                changes.push((Change { holder: *holder, resource, from, to, file: location.file.clone() }, location));
            }
        }
        if !changes.iter().any(|(change, _)| self.differs(change.from, change.to)) {
            let is_held_back = |(holder, _): &(Holder<'_>, _)| {
                changes.iter().all(|(change, _)| {
                    change.from == holder.resources_in(&holder.preview.committed_template).request_limit(resource)
                })
            };
            return if limiter.is_some() && is_held_back(&self.holders[positions[0]]) {
                Err(shared_with(limiter))
            } else {
                Ok(())
            };
        }
        changes.iter().try_for_each(|(change, location)| self.check_is_known(change, location))?;

        // A chart that has a size of its own where the value is empty drops all of it once the value is set.
        let attempt = self.attempt(&outcome.edits, &mut changes, false);
        let is_helm = changes.iter().any(|(_, location)| location.way == Way::Helm);
        let (edits, objects) = attempt
            .or_else(|cause| if is_helm { self.attempt(&outcome.edits, &mut changes, true) } else { Err(cause) })?;
        if let (Some(rendering), Some(objects)) = (&mut self.rendering, objects) {
            rendering.objects = objects;
        }
        outcome.edits = edits;
        outcome.changes.extend(changes.into_iter().map(|(change, _)| change));
        Ok(())
    }

    /// A block that several containers share gets the largest size. The second is whose that is, if not this holder's.
    fn wanted(
        &self,
        holder: &Holder<'_>,
        location: &Location,
        resource: Resource,
    ) -> Result<(RequestLimit, Option<Holder<'a>>), String> {
        let (mut wanted, mut larger) = (holder.steady().request_limit(resource), None);
        let sharers =
            self.holders.iter().filter(|(_, other)| other.as_ref().is_ok_and(|other| other.is_same_as(location)));
        for (other, _) in sharers.filter(|(other, _)| other.name() != holder.name()) {
            if matches!(location.way, Way::Manifest | Way::Kustomize) {
                return Err(format!(
                    "{} names no namespace, and also matches {}; export one namespace at a time",
                    location.file.display(),
                    other.name()
                ));
            }
            let needs = other.steady().request_limit(resource);
            // No limit is the highest.
            let most = RequestLimit {
                request: wanted.request.max(needs.request),
                limit: wanted.limit.zip(needs.limit).map(|(one, other)| one.max(other)),
            };
            if most != wanted {
                (wanted, larger) = (most, Some(*other));
            }
        }
        Ok((wanted, larger))
    }

    /// A value that the cluster does not know is someone's change that is on its way, or is for another cluster.
    fn check_is_known(&self, change: &Change<'_>, location: &Location) -> Result<(), String> {
        let (holder, preview) = (change.holder, change.holder.preview);
        for side in Side::ALL {
            let pick = |pair: RequestLimit| if side == Side::Request { pair.request } else { pair.limit };
            let (key, found) = ((change.resource, side), pick(change.from));
            let in_cluster = [&preview.committed_template, &preview.declared_template]
                .map(|template| holder.resources_in(template)[key]);
            // Under a marker, a chart or an operator may supply what is left out.
            let is_default = found.is_none() && location.way == Way::Marker;
            if !(is_default || in_cluster.contains(&found) || !self.is_far(found, pick(change.to))) {
                let show = |amount: Option<Quantity>| amount.map_or("none".into(), |amount| amount.to_string());
                return Err(format!(
                    "its {side} is {} in the checkout and {} in the cluster; deploy the checkout first, or name the one that this cluster runs",
                    show(found),
                    show(in_cluster[0])
                ));
            }
        }
        Ok(())
    }

    /// The edits with these changes, and what the tool then renders. With `is_whole`, the rest of each block is written out too.
    fn attempt(
        &self,
        earlier: &Edits,
        changes: &mut [(Change<'_>, Location)],
        is_whole: bool,
    ) -> Result<(Edits, Option<Yaml>), String> {
        let (mut edits, mut expected) = (earlier.clone(), Vec::new());
        for (change, location) in changes {
            let (file, path) = match (&self.rendering, location.way) {
                (Some(rendering), Way::Kustomize) => {
                    kustomize::patch_for(self.checkout, &mut edits, location, &rendering.objects.data, &change.holder)?
                }
                _ => (location.file.clone(), location.path.clone()),
            };
            if let Some(rendering) = self.rendering.as_ref().filter(|_| is_whole && location.way == Way::Helm) {
                let mut block = std::collections::BTreeMap::new();
                yaml::leaves(at(&rendering.objects.data, &location.rendered_at[0]), &mut path.clone(), &mut block);
                block
                    .into_iter()
                    .try_for_each(|(leaf, text)| self.checkout.set(&mut edits, &file, &leaf, Some(&json!(text))))?;
            }
            for (side, from, to) in [
                (Side::Request, change.from.request, change.to.request),
                (Side::Limit, change.from.limit, change.to.limit),
            ] {
                let keys = [side.field(), change.resource.name()];
                expected.extend(location.rendered_at.iter().map(|block| (joined(block, &keys), to)));
                // In a patch or in values, only a null takes away what is underneath.
                let new = to.map(|amount| json!(amount)).or((location.way != Way::Manifest).then_some(Value::Null));
                if from != to {
                    self.checkout.set(&mut edits, &file, &joined(&path, &keys), new.as_ref())?;
                }
            }
            change.file = file;
        }
        let objects = self
            .rendering
            .as_ref()
            .filter(|_| !expected.is_empty())
            .map(|rendering| rendering.check(&edits, &expected));
        Ok((edits, objects.transpose()?))
    }

    fn differs(&self, one: RequestLimit, other: RequestLimit) -> bool {
        self.is_far(one.request, other.request) || self.is_far(one.limit, other.limit)
    }

    fn is_far(&self, old: Option<Quantity>, new: Option<Quantity>) -> bool {
        old != new
            && old
                .zip(new)
                .is_none_or(|(old, new)| old.distance(new) >= old.scale_up(self.min_change_percent.into(), 100))
    }
}

fn shared_with(larger: Option<Holder<'_>>) -> String {
    let name = larger.map(|holder| holder.name()).unwrap_or_default();
    format!("one value also feeds {name}, which needs more; give each a value of its own")
}

fn amounts_in(location: &Location, resource: Resource) -> Result<RequestLimit, String> {
    let mut amounts = Resources::default();
    for key in Side::ALL.map(|side| (resource, side)) {
        amounts[key] = amount_in(&location.block, key).ok_or_else(|| {
            format!(
                "in {} it is a template expression, or some other text that is no quantity; change it at its source",
                location.file.display()
            )
        })?;
    }
    Ok(amounts.request_limit(resource))
}

/// `None` if something else stands there, or on the way there.
fn amount_in(block: &Value, (resource, side): Key) -> Option<Option<Quantity>> {
    // `{{ name }}` reads as a mapping whose key is a mapping, and so has no name.
    let is_mapping =
        |value: &Value| value.is_null() || value.as_object().is_some_and(|entries| !entries.contains_key(""));
    if !is_mapping(block) || !is_mapping(&block[side.field()]) {
        return None;
    }
    match &block[side.field()][resource.name()] {
        Value::Null => Some(None),
        value => value.as_str()?.parse().ok().map(Some),
    }
}

impl<'b> Rendering<'b> {
    fn begin(tool: &'b Tool<'b>) -> Result<Self, String> {
        let render = || Yaml::parse(&(tool.render)(&Edits::new())?);
        let (objects, again) = (render()?, render()?);
        Ok(Self { tool, random: differences(&objects, &again), objects })
    }

    fn find(&self, holder: &Holder<'_>, known: &[Holder<'_>]) -> Search {
        match &self.tool.kind {
            ToolKind::Kustomize(overlay) => kustomize::find(overlay, &self.objects.data, holder),
            ToolKind::Helm(feeds) => feeds.find(&self.objects.data, holder, known),
        }
    }

    /// What it renders with `edits`, if that differs in the `expected` values alone.
    fn check(&self, edits: &Edits, expected: &[(Path, Option<Quantity>)]) -> Result<Yaml, String> {
        let after = (self.tool.render)(edits).and_then(|text| Yaml::parse(&text));
        let after = after.map_err(|cause| format!("with the new size it no longer renders: {cause}"))?;
        let amount_at = |path| at(&after.data, path).as_str().and_then(|text| text.parse::<Quantity>().ok());
        if expected.iter().any(|(path, amount)| amount_at(path) != *amount) {
            return Err("the new size does not come out, since something else overrides it; put a marker there".into());
        }
        let is_unexpected = |path: &Path| !self.random.contains(path) && expected.iter().all(|(own, _)| own != path);
        let Some(path) = differences(&self.objects, &after).into_iter().find(is_unexpected) else { return Ok(after) };
        let object = at(&after.data, &path[..1]);
        let keys =
            path.iter().filter_map(|step| if let yaml::Step::Key(key) = step { Some(key.as_str()) } else { None });
        let names = [&object["kind"], &object["metadata"]["name"]].map(|name| name.as_str().unwrap_or_default());
        Err(format!(
            "the new size would also change {} in {}; change it by hand",
            keys.collect::<Vec<_>>().join("."),
            names.join("/")
        ))
    }
}

fn differences(one: &Yaml, other: &Yaml) -> BTreeSet<Path> {
    let (one, other) = (one.leaves(), other.leaves());
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).cloned().collect()
}
