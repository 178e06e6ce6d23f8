//! Cuts the JSON of a list into its items as it arrives, so that no more than one of them is ever held.

/// Takes the objects of each array that is directly within the outermost object. A list has one such array.
#[derive(Default)]
pub struct Items {
    depth: usize,
    is_in_array: bool,
    is_in_string: bool,
    is_escaped: bool,
    item: Vec<u8>,
    /// The list with its items left out.
    pub rest: Vec<u8>,
}

impl Items {
    pub fn push(&mut self, mut bytes: &[u8], mut take: impl FnMut(&[u8])) {
        while let Some(&first) = bytes.first() {
            if !self.is_in_array {
                self.step(first);
                self.is_in_array = self.depth == 2 && first == b'[' && !self.is_in_string;
                self.rest.push(first);
                bytes = &bytes[1..];
                continue;
            }
            // Up to the end of an item, or of the array.
            let end = bytes.iter().position(|byte| self.step(*byte) && self.depth <= 2);
            let (of_item, later) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            self.item.extend_from_slice(of_item);
            bytes = later;
            if end.is_some() {
                if self.depth == 2 {
                    let item = self.item.trim_ascii_start();
                    take(item.strip_prefix(b",").unwrap_or(item));
                } else {
                    self.is_in_array = false;
                    self.rest.push(b']');
                }
                self.item.clear();
            }
        }
    }

    /// Returns whether the byte closes an object or an array.
    fn step(&mut self, byte: u8) -> bool {
        match (self.is_in_string, byte) {
            (true, _) if self.is_escaped => self.is_escaped = false,
            (true, b'\\') => self.is_escaped = true,
            (_, b'"') => self.is_in_string = !self.is_in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => {
                self.depth = self.depth.saturating_sub(1);
                return true;
            }
            _ => {}
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_items_are_the_same_wherever_the_text_is_cut() {
        let items = json!([{"a": "}]\\", "b": [{"c": "\"]"}]}, {}, {"items": [{}]}]);
        let list = json!({"apiVersion": "[{", "items": items, "metadata": {"continue": "x", "y": [{}]}});
        for text in [list.to_string(), format!("{list:#}")] {
            for size in 1..=text.len() {
                let mut cutter = Items::default();
                let mut found = Vec::<Value>::new();
                for piece in text.as_bytes().chunks(size) {
                    cutter.push(piece, |item| found.push(serde_json::from_slice(item).unwrap()));
                }
                let rest: Value = serde_json::from_slice(&cutter.rest).unwrap();
                assert_eq!([&json!(found), &rest["items"], &rest["metadata"]], [&items, &json!([]), &list["metadata"]]);
            }
        }
    }
}
