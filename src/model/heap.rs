//! The heap size that a container's command line or environment promises its runtime.
//!
//! Such a runtime grows to that size whatever it has used so far, so usage says nothing about the limit that it needs.

use crate::base::quantity::Quantity;

/// The largest heap that any of these words sets, for the JVM, Node.js or Go.
pub fn promised<'a>(words: impl Iterator<Item = &'a str>, go_limit: Option<&str>) -> Option<Quantity> {
    let flags = words
        .filter(|text| text.contains("-X") || text.contains("--max"))
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || c == '"' || c == '\''));
    let go = go_limit.and_then(|limit| limit.strip_suffix('B').unwrap_or(limit).parse().ok());
    flags.filter_map(flag).chain(go).max()
}

fn flag(word: &str) -> Option<Quantity> {
    if let Some(mebibytes) =
        word.strip_prefix("--max-old-space-size=").or_else(|| word.strip_prefix("--max_old_space_size="))
    {
        return format!("{mebibytes}Mi").parse().ok();
    }
    // The JVM's k, m, g and t are powers of two, in either case.
    let size = word.strip_prefix("-Xmx").or_else(|| word.strip_prefix("-XX:MaxHeapSize="))?.to_ascii_uppercase();
    if size.ends_with(['K', 'M', 'G', 'T']) { format!("{size}i") } else { size }.parse().ok()
}

/// The least limit for such a heap: a quarter more, and 128Mi for stacks, code and buffers.
pub fn with_overhead(heap: Quantity) -> Quantity {
    heap.scale_up(5, 4) + Quantity::MIB.times(128)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::quantity;

    #[test]
    fn each_runtime_has_its_own_spelling() {
        for (words, go_limit, expected) in [
            (&["java", "-Xms1g", "-Xmx2g"][..], None, Some("2Gi")),
            (&["exec java '-Xmx512M' -jar app.jar"], None, Some("512Mi")),
            (&["-XX:MaxHeapSize=1073741824"], None, Some("1Gi")),
            (&["--max-old-space-size=300"], None, Some("300Mi")),
            (&[], Some("750MiB"), Some("750Mi")),
            (&["-Xmx${HEAP}", "-Xmx", "-Xmx99999999999t"], Some("off"), None),
        ] {
            assert_eq!(promised(words.iter().copied(), go_limit), expected.map(quantity), "{words:?}");
        }
    }
}
