//! Keeps the imports as docs/development.md describes them.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each folder or file in these is a part of its own. Elsewhere a whole top-level module is one.
const DIVIDED: [&str; 4] = ["commands", "controllers", "images", "kubernetes"];

fn source_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each module's path and its code, without the tests.
fn modules(folder: &Path) -> Vec<(Vec<String>, String)> {
    let mut found = Vec::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(modules(&path));
        } else if !path.to_string_lossy().ends_with("tests.rs") {
            let name = path.strip_prefix(source_root()).unwrap().with_extension("");
            let name =
                name.iter().map(|part| part.to_string_lossy().into_owned()).filter(|part| part != "mod");
            let code = std::fs::read_to_string(&path).unwrap();
            found.push((name.collect(), code.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    found
}

fn part_of(path: &[String]) -> String {
    let exists =
        |name: String| [name.clone() + ".rs", name].iter().any(|name| source_root().join(name).exists());
    match path {
        [top, below, ..] if DIVIDED.contains(&&**top) && exists(format!("{top}/{below}")) => {
            format!("{top}/{below}")
        }
        _ => path[0].clone(),
    }
}

/// The paths that a module imports from this crate. rustfmt keeps them to one level of braces.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let mut paths = Vec::new();
    for statement in code.split("\nuse ").skip(1).filter_map(|rest| rest.split(';').next()) {
        let (start, names) = statement.split_once('{').unwrap_or((statement, ""));
        let base = match start.split("::").next() {
            Some("crate") => &[],
            Some("super") => &module[..module.len() - 1],
            _ => continue,
        };
        for name in names.trim_end_matches('}').split(',') {
            let path = format!("{start}{}", name.trim());
            paths.push(base.iter().cloned().chain(path.split("::").skip(1).map(String::from)).collect());
        }
    }
    paths
}

/// What each part imports. A module and the parts in it may use each other, so that is left out.
fn graph() -> BTreeMap<String, BTreeSet<String>> {
    let mut graph = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, code) in modules(&source_root()) {
        for import in imports(&module, &code) {
            if import[0] != module[0] {
                graph.entry(module[0].clone()).or_default().insert(import[0].clone());
            }
            let parts = [part_of(&module), part_of(&import)];
            if import[0] == module[0] && parts[0] != parts[1] && parts.iter().all(|part| part.contains('/')) {
                graph.entry(parts[0].clone()).or_default().insert(parts[1].clone());
            }
        }
    }
    graph
}

#[test]
fn no_imports_go_in_a_circle() {
    let mut graph = graph();
    assert!(graph["kubernetes/users"].contains("kubernetes/objects") && graph["cli"].contains("commands"));
    while let Some(leaf) =
        graph.keys().find(|part| graph[*part].iter().all(|other| !graph.contains_key(other))).cloned()
    {
        graph.remove(&leaf);
    }
    assert_eq!(graph, BTreeMap::new());
}

#[test]
fn no_feature_imports_another() {
    let is_feature = |part: &str| {
        part.split('/').next().is_some_and(|top| ["commands", "controllers"].contains(&top))
            && source_root().join(part).is_dir()
    };
    for (part, imported) in graph().iter().filter(|(part, _)| is_feature(part)) {
        assert_eq!(imported.iter().find(|other| is_feature(other)), None, "{part}");
    }
}

#[test]
fn each_library_stays_in_its_layer() {
    for (module, code) in modules(&source_root()) {
        let forbidden: &[&str] = match &*module[0] {
            "model" | "ceph" => &["tokio", "tonic", "kube", "clap"],
            "images" => &["tonic", "kube", "clap"],
            "grpc" => &["kube", "clap"],
            "kubernetes" | "controllers" | "commands" | "app" => &["tonic", "clap"],
            _ => &[],
        };
        assert_eq!(
            forbidden.iter().find(|library| code.contains(&format!("use {library}::"))),
            None,
            "{module:?}"
        );
    }
}
