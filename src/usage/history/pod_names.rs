//! The names that each kind of controller gives its pods. When a history source does not know the owner of a pod that
//! has gone, the name is all there is to go by.

use crate::model::meta::BuiltIn;

/// What the random part of a generated name is made of, and a template's hash too. It spells no words.
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
/// The API server cuts what comes before the random part to this.
const LONGEST_STEM: usize = 58;

/// Something between the workload's name and the random part: its alphabet, and its least and greatest length.
type Part = (&'static str, usize, usize);

const DIGITS: &str = "0123456789";
const TEMPLATE_HASH: Part = (ALPHABET, 6, 10);
const SCHEDULED_MINUTE: Part = (DIGITS, 8, 8);
const COMPLETION_INDEX: Part = (DIGITS, 1, 6);

/// What the name of every pod of a workload begins with, even if it was cut short.
pub fn common_start(workload: &str) -> &str {
    &workload[..workload.floor_char_boundary(LONGEST_STEM - COMPLETION_INDEX.2 - 2)]
}

/// Whether a controller of this kind and name could have given a pod that name.
pub fn could_name(kind: BuiltIn, workload: &str, pod: &str) -> bool {
    let forms: &[&[Part]] = match kind {
        BuiltIn::StatefulSet => {
            let ordinal = pod.strip_prefix(workload).and_then(|rest| rest.strip_prefix('-'));
            return ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok_and(|n| n.to_string() == ordinal));
        }
        BuiltIn::Deployment => &[&[TEMPLATE_HASH]],
        BuiltIn::ReplicaSet | BuiltIn::DaemonSet => &[&[]],
        BuiltIn::CronJob => &[&[SCHEDULED_MINUTE], &[SCHEDULED_MINUTE, COMPLETION_INDEX]],
        BuiltIn::Job => &[&[], &[COMPLETION_INDEX]],
    };
    let Some((stem, suffix)) = pod.split_at_checked(pod.len().saturating_sub(SUFFIX_LENGTH)) else { return false };
    let may_be_cut = stem.len() == LONGEST_STEM;
    let fits = match stem.strip_prefix(workload) {
        Some(rest) => forms.iter().any(|parts| has_parts(rest, parts, may_be_cut)),
        None => may_be_cut && workload.starts_with(stem),
    };
    fits && stem.len() <= LONGEST_STEM && suffix.chars().all(|c| ALPHABET.contains(c))
}

/// The name of the workload that is likeliest to have given a pod this name, or else the name itself.
pub fn workload_of_pod(pod: &str) -> &str {
    let kinds = [BuiltIn::CronJob, BuiltIn::Deployment, BuiltIn::DaemonSet, BuiltIn::StatefulSet];
    let starts = || pod.rmatch_indices('-').take(3).map(|(end, _)| &pod[..end]);
    kinds.into_iter().find_map(|kind| starts().find(|workload| could_name(kind, workload, pod))).unwrap_or(pod)
}

/// Whether `text` is each part after a dash and then a last dash, or the start of that if it may be cut.
fn has_parts(text: &str, parts: &[Part], may_be_cut: bool) -> bool {
    let Some(text) = text.strip_prefix('-') else { return text.is_empty() && may_be_cut };
    let Some(((alphabet, least, most), later)) = parts.split_first() else { return text.is_empty() };
    let (part, rest) = text.split_at(text.find(|c| !alphabet.contains(c)).unwrap_or(text.len()));
    let is_cut = may_be_cut && rest.is_empty();
    part.len() <= *most && (is_cut || part.len() >= *least) && has_parts(rest, later, may_be_cut)
}

#[cfg(test)]
mod tests {
    use super::BuiltIn::*;
    use super::*;

    #[test]
    fn a_name_must_fit_its_kind_exactly() {
        for (kind, workload, pod, expected) in [
            (Deployment, "api", "api-7d9f8c6b5d-x2k4p", true),
            (Deployment, "api", "api-worker-7d9f8c6b5d-x2k4p", false),
            (Deployment, "api", "api-worker-x2k4p", false),
            (Deployment, "api", "api-db-x2k4p", false),
            (Deployment, "my.app", "my-app-7d9f8c6b5d-x2k4p", false),
            (DaemonSet, "api", "api-x2k4p", true),
            (DaemonSet, "api", "api-proxy", false),
            (DaemonSet, "api", "apix2k4p", false),
            (StatefulSet, "db", "db-10", true),
            (StatefulSet, "db", "db-01", false),
            (StatefulSet, "db", "db-2-0", false),
            (CronJob, "report", "report-29453760-x2k4p", true),
            (CronJob, "report", "report-29453760-3-x2k4p", true),
            (CronJob, "report", "report-2-29453760-x2k4p", false),
            (Job, "é", "éééé", false),
        ] {
            assert_eq!(could_name(kind, workload, pod), expected, "{pod}");
        }
    }

    #[test]
    fn a_long_name_fits_wherever_it_was_cut() {
        for length in 40..70 {
            let workload = "a".repeat(length);
            let stem: String = format!("{workload}-7d9f8c6b5d-").chars().take(LONGEST_STEM).collect();
            let pod = format!("{stem}x2k4p");
            assert!(could_name(Deployment, &workload, &pod) && pod.starts_with(common_start(&workload)), "{pod}");
            assert!(!could_name(Deployment, &workload[..39], &pod), "{pod}");
        }
    }
}
