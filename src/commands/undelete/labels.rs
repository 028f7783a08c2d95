//! `-l` for claims that no longer exist, so that the API server cannot apply it.

use std::str::FromStr;

use serde_json::Value;

#[derive(Default)]
pub struct Labels(Vec<(String, Test)>);

enum Test {
    Exists(bool),
    /// Whether the value is to be among these, or not. A label that is missing is among none.
    Among(bool, Vec<String>),
    Compares(std::cmp::Ordering, i64),
}

impl Labels {
    /// Whether they would have to be known, and are not.
    pub fn cannot_judge(&self, object: Option<&Value>) -> bool {
        !self.0.is_empty() && object.is_none()
    }

    pub fn match_those_of(&self, object: Option<&Value>) -> bool {
        self.0.iter().all(|(name, test)| {
            let value = object.and_then(|object| object["metadata"]["labels"][name].as_str());
            match test {
                Test::Exists(holds) => *holds == value.is_some(),
                Test::Among(holds, values) => {
                    *holds == value.is_some_and(|value| values.iter().any(|one| one == value))
                }
                Test::Compares(order, bound) => {
                    value.and_then(|it| it.parse::<i64>().ok()).is_some_and(|it| it.cmp(bound) == *order)
                }
            }
        })
    }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_./".contains(c)
}

fn term(text: &str) -> Option<(String, Test)> {
    let text = text.trim();
    let (is_negated, text) = text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()));
    let (name, rest) = text.split_at(text.find(|c| !is_plain(c)).unwrap_or(text.len()));
    let rest = rest.trim_start();
    let word = |text: &str| Some(text.trim().to_owned()).filter(|word| word.chars().all(is_plain));
    let list = |text: &str| {
        text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(word).collect::<Option<Vec<_>>>()
    };
    let operator = ["notin", "in", "==", "!=", "=", ">", "<"]
        .into_iter()
        .find_map(|sign| Some((sign, rest.strip_prefix(sign)?)));
    let test = match operator {
        None if rest.is_empty() => Test::Exists(!is_negated),
        _ if is_negated => return None,
        Some((sign @ ("in" | "notin"), values)) => Test::Among(sign == "in", list(values)?),
        Some((">", bound)) => Test::Compares(std::cmp::Ordering::Greater, bound.trim().parse().ok()?),
        Some(("<", bound)) => Test::Compares(std::cmp::Ordering::Less, bound.trim().parse().ok()?),
        _ => Test::Among(operator?.0 != "!=", vec![word(operator?.1)?]),
    };
    (!name.is_empty()).then(|| (name.into(), test))
}

impl FromStr for Labels {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut is_in_list = false;
        let terms = text.split(|c| {
            is_in_list = c == '(' || is_in_list && c != ')';
            c == ',' && !is_in_list
        });
        terms
            .map(term)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or("write -l as for kubectl, like a=b, a!=b, a, !a or 'a in (b,c)'")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_kubectl() {
        let claim = serde_json::json!({"metadata": {"labels": {"app": "db", "tier": "1"}}});
        for (text, expected) in [
            ("app=db", Some(true)),
            ("app == db, tier", Some(true)),
            ("app=db,tier=2", Some(false)),
            ("app!=db", Some(false)),
            ("other!=db,!other", Some(true)),
            ("!app", Some(false)),
            ("app in (web, db),tier notin(2,3),other notin (a)", Some(true)),
            ("app notin (db)", Some(false)),
            ("tier>0,tier < 2", Some(true)),
            ("app>0", Some(false)),
            ("app in db", None),
            ("app in (db", None),
            ("!app=db", None),
            ("app=db,", None),
            ("app db", None),
        ] {
            assert_eq!(
                text.parse::<Labels>().ok().map(|labels| labels.match_those_of(Some(&claim))),
                expected,
                "{text}"
            );
        }
    }
}
