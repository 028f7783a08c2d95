use std::fmt;
use std::str::FromStr;

use super::{Error, Result};

pub const MAX_NAME_BYTES: usize = 255;

/// librbd accepts `/` and `@`, but the `rbd` command could never name such an image again.
pub(super) fn check_name(what: &str, text: &str) -> Result<()> {
    if text.is_empty() {
        return Err(Error::invalid(format!("the {what} is empty")));
    }
    if text.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "the {what} has {} bytes; the limit is {MAX_NAME_BYTES}",
            text.len()
        )));
    }
    // Whatever ends a line, here or in Unicode, could forge one in a log or a listing.
    match text.chars().find(|&c| matches!(c, '/' | '@' | '\u{2028}' | '\u{2029}') || c.is_control()) {
        Some(c) => Err(Error::invalid(format!("the {what} must not contain {c:?}"))),
        None => Ok(()),
    }
}

macro_rules! name_type {
    ($type:ident, $what:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $type(Box<str>);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                check_name($what, text).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name_type!(PoolName, "pool name");
name_type!(Namespace, "namespace");
name_type!(ImageName, "image name");
name_type!(ImageId, "image id");
name_type!(SnapshotName, "snapshot name");

/// Where images live: a pool and, within it, a RADOS namespace.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Pool {
    pub name: PoolName,
    pub namespace: Option<Namespace>,
}

impl Pool {
    /// The namespace as Ceph spells it: empty for the default one.
    pub fn namespace_str(&self) -> &str {
        self.namespace.as_ref().map_or("", Namespace::as_str)
    }
}

impl FromStr for Pool {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, namespace) = text.split_once('/').unwrap_or((text, ""));
        let namespace = (!namespace.is_empty()).then(|| namespace.parse()).transpose()?;
        Ok(Self { name: name.parse()?, namespace })
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{}/{namespace}", self.name),
            None => self.name.fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ImageRef {
    pub pool: Pool,
    pub name: ImageName,
}

impl FromStr for ImageRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (pool, name) = text
            .rsplit_once('/')
            .ok_or_else(|| Error::invalid("name the pool too: POOL/IMAGE or POOL/NAMESPACE/IMAGE"))?;
        // `kube/$UNSET/data` must not mean `kube/data`.
        if pool.ends_with('/') {
            return Err(Error::invalid("the namespace is empty"));
        }
        Ok(Self { pool: pool.parse()?, name: name.parse()? })
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SnapshotRef {
    pub image: ImageRef,
    pub name: SnapshotName,
}

impl FromStr for SnapshotRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (image, name) = text
            .split_once('@')
            .ok_or_else(|| Error::invalid("name the snapshot too: POOL/IMAGE@SNAPSHOT"))?;
        Ok(Self { image: image.parse()?, name: name.parse()? })
    }
}

impl fmt::Display for SnapshotRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.image, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_parse_or_name_their_fault() {
        let long = format!("kube/{}", "é".repeat(128));
        for (text, expected) in [
            ("kube/a", Ok("kube/a")),
            ("kube/team/a b", Ok("kube/team/a b")),
            ("kube//a", Err("namespace is empty")),
            ("a", Err("name the pool too")),
            ("kube/", Err("image name is empty")),
            ("/a", Err("pool name is empty")),
            ("kube/a@snap", Err("must not contain '@'")),
            ("kube/a/b/c", Err("namespace must not contain '/'")),
            ("kube/a\0", Err("must not contain '\\0'")),
            ("kube/a\nb", Err("must not contain '\\n'")),
            (&long, Err("256 bytes")),
        ] {
            match (text.parse::<ImageRef>(), expected) {
                (Ok(image), Ok(shown)) => assert_eq!(image.to_string(), shown),
                (Err(error), Err(part)) => assert!(error.message.contains(part), "{text:?}: {error}"),
                (actual, _) => panic!("{text:?} gave {actual:?}"),
            }
        }
    }

    #[test]
    fn a_snapshot_has_one_at_sign_and_a_name() {
        for (text, expected) in [
            ("kube/team/a@before upgrade", Ok("before upgrade")),
            ("kube/a", Err("name the snapshot too: POOL/IMAGE@SNAPSHOT")),
            ("kube/a@", Err("the snapshot name is empty")),
            ("kube/a@b@c", Err("the snapshot name must not contain '@'")),
            ("kube/a@b/c", Err("the snapshot name must not contain '/'")),
        ] {
            let actual = text.parse::<SnapshotRef>();
            assert_eq!(actual.as_ref().map(|it| it.name.as_str()).map_err(|it| &*it.message), expected);
        }
    }

    #[test]
    fn any_accepted_reference_prints_as_one_line_that_parses_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "abcdefé. -_\"=///@\0\n\u{85}\u{2028}".chars().collect();
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..9)).filter_map(|_| rng.choice(&alphabet)).collect();
            let Ok(image) = text.parse::<ImageRef>() else { continue };
            accepted += 1;
            let shown = image.to_string();
            assert!(!shown.contains(['@', '\0', '\n', '\u{85}', '\u{2028}']), "{shown:?}");
            assert_eq!(shown.parse(), Ok(image));
        }
        assert!(accepted > 500);
    }
}
