//! `-l` for claims that no longer exist, so that the API server cannot apply it.

use std::str::FromStr;

use serde_json::Value;

/// Each term is a label, the value that it must have if any, and whether that is to hold or to fail.
#[derive(Default)]
pub struct Labels(Vec<(String, Option<String>, bool)>);

impl Labels {
    pub fn match_those_of(&self, object: Option<&Value>) -> bool {
        self.0.iter().all(|(name, wanted, holds)| {
            let value = object.and_then(|object| object["metadata"]["labels"][name].as_str());
            *holds == value.is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        })
    }
}

impl FromStr for Labels {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let term = |term: &str| {
            let (name, value) = term.split_once('=').map_or((term, None), |(name, value)| {
                (name, Some(value.trim_start_matches('=').trim().into()))
            });
            let plain = name.trim().trim_matches('!').trim();
            let is_name =
                !plain.is_empty() && plain.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
            is_name.then(|| (plain.into(), value, !name.contains('!')))
        };
        text.split(',')
            .map(term)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or("here -l takes only terms like a=b, a!=b, a and !a")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_of_equality_match_as_in_kubectl() {
        let claim = serde_json::json!({"metadata": {"labels": {"app": "db", "tier": "1"}}});
        for (text, expected) in [
            ("app=db", Some(true)),
            ("app == db, tier", Some(true)),
            ("app=db,tier=2", Some(false)),
            ("app!=db", Some(false)),
            ("other!=db,!other", Some(true)),
            ("!app", Some(false)),
            ("app in (db)", None),
        ] {
            assert_eq!(
                text.parse::<Labels>().ok().map(|labels| labels.match_those_of(Some(&claim))),
                expected,
                "{text}"
            );
        }
    }
}
