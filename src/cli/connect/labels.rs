//! Parses the text of `--selector`, in kubectl's syntax, into the same label selector that policies use.

use crate::api::selector::{Operator, Requirement, Selector};

pub fn parse(text: &str) -> Result<Selector, String> {
    let mut is_in_set = false;
    let terms = text.split(|c| {
        is_in_set = (is_in_set || c == '(') && c != ')';
        c == ',' && !is_in_set
    });
    let read = |term: &str| {
        requirement(term.trim())
            .ok_or_else(|| format!("cannot read {term:?}; write key=value, key!=value, key, !key or 'key in (a,b)'"))
    };
    Ok(Selector { match_expressions: terms.map(read).collect::<Result<_, _>>()?, ..Selector::default() })
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(char::is_whitespace)?;
        let operator = match word.trim() {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return None,
        };
        (key, operator, set.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else {
        term.strip_prefix('!').map_or((term, Operator::Exists, vec![]), |key| (key, Operator::DoesNotExist, vec![]))
    };
    let (key, values): (_, Vec<String>) = (key.trim(), values.into_iter().map(|value| value.trim().into()).collect());
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let is_valid = !key.is_empty() && is_word(key) && values.iter().all(|value| is_word(value));
    is_valid.then(|| Requirement { key: key.into(), operator, values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_that_kubectl_takes_selects_the_same() {
        let labels = [("a.io/tier", "web"), ("env", "")].into_iter().map(|(key, value)| (key, value.into())).collect();
        for (text, matches) in [
            ("a.io/tier=web", true),
            ("a.io/tier == db", false),
            ("a.io/tier in (db, web), env, !team", true),
            ("a.io/tier notin (db,web),env", false),
            ("team!=x,env=", true),
            ("!env", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), matches, "{text}");
        }
        for text in ["", "a,,b", "a in (b", "a of (b)", "=b", "a=b=c", "a b"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
