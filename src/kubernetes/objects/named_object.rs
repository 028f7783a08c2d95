//! The objects that a command line can name.

use std::str::FromStr;

use crate::kubernetes::api::NamespacedName;

#[derive(Debug, Clone, PartialEq, strum::Display)]
pub enum NamedObject {
    #[strum(to_string = "pvc/{0}")]
    Claim(String),
    #[strum(to_string = "pv/{0}")]
    Volume(String),
    #[strum(to_string = "statefulset/{0}")]
    StatefulSet(String),
}

impl FromStr for NamedObject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const USAGE: &str = "write it as pvc/NAME, pv/NAME or statefulset/NAME, with the namespace in -n";
        let (kind, name) = text
            .trim()
            .split_once('/')
            .filter(|(_, name)| NamespacedName::new("a", name).is_valid())
            .ok_or(USAGE)?;
        let kind = kind.to_lowercase();
        match kind.strip_suffix(".apps").unwrap_or(&kind) {
            "pvc" | "persistentvolumeclaim" | "persistentvolumeclaims" => Ok(Self::Claim(name.into())),
            "pv" | "persistentvolume" | "persistentvolumes" => Ok(Self::Volume(name.into())),
            "sts" | "statefulset" | "statefulsets" => Ok(Self::StatefulSet(name.into())),
            _ => Err(USAGE),
        }
    }
}

/// Sorts `db-2` before `db-10`.
pub fn split_ordinal(name: &str) -> (&str, Option<u32>) {
    name.rsplit_once('-')
        .and_then(|(stem, end)| Some((stem, Some(end.parse().ok()?))))
        .unwrap_or((name, None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_named_as_for_kubectl() {
        for (text, expected) in [
            ("pvc/data", Some("pvc/data")),
            ("PersistentVolume/a.b", Some("pv/a.b")),
            ("statefulset.apps/db", Some("statefulset/db")),
            ("sts/db", Some("statefulset/db")),
            ("data", None),
            ("pvc/", None),
            ("pvc/team/data", None),
            ("deploy/web", None),
        ] {
            assert_eq!(
                text.parse::<NamedObject>().ok().map(|target| target.to_string()).as_deref(),
                expected
            );
        }
    }
}
