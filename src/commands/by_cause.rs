//! One cause that hits many objects is told once, with their names.

use std::collections::HashMap;

/// An object, and what is wrong with it.
#[derive(Debug, Clone, PartialEq)]
pub struct Affected {
    /// As people know it.
    pub object: String,
    pub cause: String,
    /// Its names that the cause may have in it, each with the word that stands for that in a shared cause.
    pub names: Vec<(String, &'static str)>,
}

#[derive(Debug, PartialEq)]
pub struct SharedCause {
    pub objects: Vec<String>,
    pub cause: String,
}

impl Affected {
    pub fn new(object: impl ToString, cause: impl ToString) -> Self {
        Self { object: object.to_string(), cause: cause.to_string(), names: Vec::new() }
    }

    fn general_cause(&self) -> String {
        let general = |word: &str| {
            let name = word.trim_end_matches([':', ',', ';']).trim_matches('"');
            let found = self.names.iter().find(|(own, _)| !name.is_empty() && own == name);
            found.map_or_else(|| word.into(), |(_, placeholder)| word.replacen(name, placeholder, 1))
        };
        Vec::from_iter(self.cause.split(' ').map(general)).join(" ")
    }
}

/// In the order in which the causes first appear. One that hits a single object keeps that object's names.
pub fn by_cause(affected: impl IntoIterator<Item = Affected>) -> Vec<SharedCause> {
    let mut groups = Vec::<SharedCause>::new();
    let mut index_of = HashMap::<String, usize>::new();
    for one in affected {
        let general = one.general_cause();
        match index_of.get(&general) {
            Some(&index) => {
                groups[index].objects.push(one.object);
                groups[index].cause = general;
            }
            None => {
                index_of.insert(general, groups.len());
                groups.push(SharedCause { objects: vec![one.object], cause: one.cause });
            }
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_that_differ_only_in_the_objects_own_names_are_one() {
        let affected = |image: &str, cause: &str| Affected {
            names: vec![(image.into(), "IMAGE"), (String::new(), "NOTHING")],
            ..Affected::new(image, cause)
        };
        let groups = by_cause([
            affected("a", "image a: no  answer"),
            affected("b", "image b is gone"),
            affected("c", "image c: no  answer"),
            affected("d", "image a: no  answer"),
        ]);
        let lines = Vec::from_iter(
            groups.iter().map(|group| format!("{}: {}", group.objects.join("+"), group.cause)),
        );
        assert_eq!(lines, ["a+c: image IMAGE: no  answer", "b: image b is gone", "d: image a: no  answer"]);
    }
}
