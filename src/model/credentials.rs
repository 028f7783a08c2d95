use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::{ExposeSecret, SecretString};

use super::names::check_name;
use super::stray_keys::contains_key;
use super::{Error, Monitors, Result, ini};

/// Everything that it takes to reach a cluster.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub monitors: Monitors,
    pub user: User,
    pub key: Key,
}

/// A cephx user, without the `client.` that people often type.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct User(Box<str>);

impl User {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for User {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // The user's name goes into messages, so a key in it must stop here.
        if contains_key(text) {
            return Err(Error::invalid("this contains a key; give only the user's name here"));
        }
        let id = text.strip_prefix("client.").unwrap_or(text);
        check_name("user name", id).map(|()| Self(id.into()))
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "client.{}", self.0)
    }
}

/// A well-formed cephx key. Neither `Debug` nor any error shows it.
#[derive(Debug, Clone)]
pub struct Key(SecretString);

impl Key {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Reads a bare key, or the key of `user` from a keyring.
    pub fn from_file_contents(contents: &[u8], user: &User) -> Result<Self> {
        let text = ini::text_of(contents);
        if !text.contains('[') {
            return text.parse();
        }
        // Bad lines are passed over: a pasted keyring often has a prompt or a remark of `ceph` in it.
        let section = user.to_string();
        let mut entries = ini::entries(&text).into_iter().flatten();
        let entry = entries
            .rfind(|entry| entry.section.trim() == section && entry.name == "key")
            .ok_or_else(|| Error::invalid(format!("the keyring has no key for {user}; name its user")))?;
        entry.value.parse().map_err(|error: Error| error.about(format!("line {}", entry.line)))
    }
}

/// A key is its type (2 bytes), creation time (8), the secret's length (2) and the secret.
fn is_encoded_key(bytes: &[u8]) -> bool {
    matches!(bytes, [1..=255, 0, _, _, _, _, _, _, _, _, length @ 16..=255, 0, secret @ ..]
        if secret.len() == usize::from(*length))
}

impl FromStr for Key {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let decoded = BASE64_STANDARD.decode(text).unwrap_or_default();
        if is_encoded_key(&decoded) {
            Ok(Self(text.into()))
        } else if text.is_empty() {
            Err(Error::invalid("the key is empty"))
        } else if BASE64_STANDARD.decode(decoded.trim_ascii()).is_ok_and(|inner| is_encoded_key(&inner)) {
            Err(Error::invalid("the key is base64-encoded twice; decode it once"))
        } else {
            Err(Error::invalid("the key is malformed; use what `ceph auth get-key` prints"))
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.expose().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4PEA==";

    #[test]
    fn key_files_work_as_people_save_them() {
        let user = "client.kube".parse().unwrap();
        let utf16 = format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for contents in [
            KEY.into(),
            format!("{KEY}\n").into_bytes(),
            format!("\u{feff}{KEY}\r\n").into_bytes(),
            utf16,
            format!(
                "[client.admin]\nkey = other\n[client.kube]\n\tkey = {KEY}\n\tcaps mon = \"profile rbd\"\n"
            )
            .into(),
            format!("exported keyring for client.kube\n[client.kube]\nkey = {KEY}").into(),
            format!("\u{feff}# ours\r\n[ client.kube ]\r\nkey=\"{KEY}\" ; new\r\n").into(),
        ] {
            assert_eq!(Key::from_file_contents(&contents, &user).unwrap().expose(), KEY);
        }
    }

    #[test]
    fn faults_are_named_without_showing_the_key() {
        let user = "kube".parse().unwrap();
        for (contents, part) in [
            (String::new(), "empty"),
            (KEY[..36].to_owned(), "malformed"),
            (format!("{KEY}!"), "malformed"),
            (BASE64_STANDARD.encode(KEY), "twice"),
            (format!("[client.admin]\nkey = {KEY}"), "no key for client.kube"),
            (format!("[client.kube]\nkey = {KEY}!"), "line 2: the key is malformed"),
        ] {
            let message = Key::from_file_contents(contents.as_bytes(), &user).unwrap_err().message;
            assert!(message.contains(part) && !message.contains(&KEY[..20]), "{message}");
        }
        assert!(!format!("{:?}", KEY.parse::<Key>()).contains(&KEY[..20]));
    }
}
