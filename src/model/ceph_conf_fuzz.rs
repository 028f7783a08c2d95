//! Damages real forms of ceph.conf at random. `./dev fuzz` runs this for longer.

use std::time::{Duration, Instant};

use super::stray_keys::contains_key;
use super::{CephConf, ConfReader, ImageDefaults, Key, Result, hide_keys};

const KEY: &str = "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4PEA==";
const PIECES: &[&str] = &[
    "\n",
    "\r",
    "\r\n",
    "\\",
    "\\\n",
    "\"",
    "'",
    "#",
    ";",
    "=",
    "[",
    "]",
    " ",
    "\t",
    "\0",
    ",",
    ":",
    "/",
    "$",
    "${",
    "}",
    "$fsid",
    "$host",
    "\u{a0}",
    "\u{feff}",
    "é",
    "\u{2028}",
    "[client]\n",
    "[client.kube]\n",
    "[mon.a]\n",
    "v2:",
    "mon addr = ",
    "mon host override = ",
    "key = ",
    "host = ",
    "rbd default order = ",
    "4294967296",
    KEY,
];

fn examples() -> Vec<Vec<u8>> {
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/ceph_conf/cases")).unwrap();
    let mut paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "conf"));
    paths.sort();
    let fill = |text: String| {
        text.replace("@V1@", "10.0.0.1:6789").replace("@V2@", "[::1]:3300").replace("@KEY@", KEY)
    };
    paths.iter().map(|path| fill(std::fs::read_to_string(path).unwrap()).into_bytes()).collect()
}

fn damage(file: &mut Vec<u8>, other: &[u8], rng: &mut fastrand::Rng) {
    let start = rng.usize(..=file.len());
    let end = rng.usize(start..=file.len().min(start + 12));
    let from = rng.usize(..other.len());
    let new = match rng.u8(..8) {
        0 => &[rng.u8(..)][..],
        1 => &[],
        2 => &other[from..rng.usize(from..=other.len())],
        _ => rng.choice(PIECES).unwrap().as_bytes(),
    };
    file.splice(start..if rng.bool() { start } else { end }, new.iter().copied());
}

/// All that the server and the shim ask of a file.
fn meaning(file: &[u8]) -> Result<String> {
    let identity =
        ConfReader { cluster: "ceph".into(), user: "kube".parse()?, home: "/h".into(), host: "n".into() };
    let keyring = Key::from_file_contents(file, &identity.user).ok();
    let conf = CephConf::parse("my.conf", file, identity)?;
    let mut defaults = ImageDefaults::default();
    for option in ImageDefaults::OPTIONS {
        conf.get_even_if_empty(option, |value| defaults.offer(option, value))?;
    }
    let keys = [keyring, conf.get("key", str::parse)?].map(|key| key.map(|key: Key| key.expose().to_owned()));
    let path = conf.get("keyring", |path| Ok(path.to_owned()))?;
    Ok(format!(
        "{:?}",
        (conf.monitors(None)?, conf.options(), conf.first_cluster_setting(), defaults, keys, path)
    ))
}

#[test]
fn a_damaged_file_is_read_or_named_and_its_encoding_never_matters() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(number("FUZZ_SEED", 1));
    let examples = examples();
    let end = Instant::now() + Duration::from_secs(number("FUZZ_SECONDS", 0));
    let mut counts = [0_u64; 2];
    while counts[0] + counts[1] < 3000 || Instant::now() < end {
        let mut file = rng.choice(&examples).unwrap().clone();
        for _ in 0..rng.u8(1..6) {
            damage(&mut file, rng.choice(&examples).unwrap(), &mut rng);
        }
        let found = meaning(&file);
        let text = String::from_utf8_lossy(&file);
        if let Err(error) = &found {
            let shown = hide_keys(&error.message);
            assert!(shown.starts_with("my.conf") && !contains_key(&shown), "{shown} for {text:?}");
        }
        if str::from_utf8(&file).is_ok() && !text.starts_with('\u{feff}') {
            let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
            assert_eq!(meaning(&utf16), found, "{text:?}");
        }
        counts[usize::from(found.is_err())] += 1;
    }
    println!("{} files were read and {} refused", counts[0], counts[1]);
    assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
}
