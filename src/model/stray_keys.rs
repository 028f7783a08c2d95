//! Finds a cephx key in text that should hold none, such as a user written as `kube:KEY`, so that no
//! message repeats it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// A key's header takes 16 characters. With these more, its secret has begun.
const TELLING_LENGTH: usize = 20;
/// Base64 that holds that many characters, wherever in a group of three they start.
const ENCODED_TELLING_LENGTH: usize = 32;

/// Whether a key begins anywhere in the text: whole or cut short, and as it is or encoded once more, as
/// in a Secret's `data`.
pub fn contains_key(text: &str) -> bool {
    let has_key = |bytes: &[u8]| bytes.windows(TELLING_LENGTH).any(begins_a_key);
    let has_encoded_key = |window| BASE64_STANDARD.decode(window).is_ok_and(|inner| has_key(&inner));
    has_key(text.as_bytes()) || text.as_bytes().windows(ENCODED_TELLING_LENGTH).any(has_encoded_key)
}

/// The message without the words that contain a key.
pub fn hide_keys(message: &str) -> String {
    let hide = |word: &str| {
        let space = &word[word.trim_end().len()..];
        if contains_key(word) { format!("(a key){space}") } else { word.to_owned() }
    };
    message.split_inclusive(char::is_whitespace).map(hide).collect()
}

/// The header is the key's type (2 bytes), its creation time (8) and its secret's length (2).
fn begins_a_key(window: &[u8]) -> bool {
    matches!(
        BASE64_STANDARD.decode(window).as_deref(),
        Ok([1..=255, 0, _, _, _, _, _, _, _, _, 16..=255, 0, ..])
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Monitors, User};

    fn random_key(rng: &mut fastrand::Rng) -> String {
        let (kind, length) = rng.choice([(1, 16), (2, 32)]).unwrap();
        let mut bytes: Vec<u8> = (0..12 + length).map(|_| rng.u8(..)).collect();
        bytes[..2].copy_from_slice(&[kind, 0]);
        bytes[10..12].copy_from_slice(&[length, 0]);
        BASE64_STANDARD.encode(bytes)
    }

    #[test]
    fn a_user_or_monitor_with_a_key_anywhere_is_refused_and_not_repeated() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..40 {
            let key = random_key(&mut rng);
            for text in [
                key.clone(),
                format!("kube:{key}"),
                format!("client.kube {key}"),
                format!("kube{key}kube"),
                format!("key = \"{key}\""),
                format!("10.0.0.1,10.0.0.2:{key}"),
                format!("[v2:{key}]"),
                format!("é{}", key.trim_end_matches('=')),
                key[..30].to_owned(),
                BASE64_STANDARD.encode(&key),
                BASE64_STANDARD.encode(format!("kube:{key}\n")),
            ] {
                for message in [text.parse::<User>().unwrap_err(), text.parse::<Monitors>().unwrap_err()] {
                    assert!(message.message.contains("contains a key"), "{text}: {message}");
                    assert_eq!(hide_keys(&message.message), message.message);
                }
                assert!(
                    !hide_keys(&format!("cannot read {text}: no such file")).contains(&key[16..28]),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn ordinary_names_are_not_taken_for_keys() {
        for text in [
            "kube",
            "csi-rbd-provisioner.0123456789abcdef0123456789abcdef",
            "kubernetes-dynamic-user-0b5a3c2e-8f11-4c57-9d0e-3f6a1b2c4d5e",
            "AQUARIUMADMINISTRATORSANDAUDITORS",
            "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA",
        ] {
            assert!(text.parse::<User>().is_ok() && text.parse::<Monitors>().is_ok(), "{text}");
            assert_eq!(hide_keys(&format!(" a\n{text} ")), format!(" a\n{text} "));
        }
    }
}
