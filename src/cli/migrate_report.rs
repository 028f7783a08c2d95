//! What `migrate` prints. The JSON is a promise to users.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::output::{line, or_dash, table};
use crate::kubernetes::migrate::{MigrationReport, Obstacle, State, Verdict, VolumeEntry};

/// A volume or a class.
struct Subject<'a> {
    label: String,
    verdict: &'a Verdict,
    volume: Option<&'a VolumeEntry>,
}

pub fn text(report: &MigrationReport) -> String {
    let volumes = report.volumes.iter().map(|entry| Subject {
        label: label(entry),
        verdict: &entry.verdict,
        volume: Some(entry),
    });
    let classes = report.classes.iter().map(|entry| Subject {
        label: format!("storageclass/{}", entry.class),
        verdict: &entry.verdict,
        volume: None,
    });
    let subjects = Vec::from_iter(volumes.chain(classes));
    let mut sections = Vec::from_iter(report.notes.iter().map(line));
    sections.extend(tables(report));
    sections.extend(causes(&subjects));
    sections.extend(subjects.iter().flat_map(manifests));
    sections.extend(notes(&subjects));
    sections.push(summary(report));
    sections.join("\n")
}

fn label(entry: &VolumeEntry) -> String {
    entry.claim.as_ref().map_or_else(|| format!("pv/{}", entry.volume), ToString::to_string)
}

fn tables(report: &MigrationReport) -> Vec<String> {
    let row = |entry: &VolumeEntry| {
        let becomes =
            entry.result.as_ref().map(|result| format!("{}, {}", result.kind, result.reclaim_policy));
        let reasons =
            Vec::from_iter(entry.verdict.obstacles.iter().map(|obstacle| obstacle.reason.to_string()));
        let state = format!("{} {}", entry.verdict.state, reasons.join(","));
        [label(entry), or_dash(entry.workloads.join(",")), or_dash(becomes.unwrap_or_default()), state]
    };
    let mut tables = Vec::new();
    if !report.volumes.is_empty() {
        let heading = ["CLAIM", "WORKLOAD", "BECOMES", "STATE"].map(String::from);
        tables.push(table([heading].into_iter().chain(report.volumes.iter().map(row))));
    }
    if !report.classes.is_empty() {
        let rows = report.classes.iter().map(|entry| [entry.class.clone(), entry.verdict.state.to_string()]);
        tables.push(table([["CLASS", "STATE"].map(String::from)].into_iter().chain(rows)));
    }
    tables
}

/// Each cause once, under the names of all that it stops.
fn causes(subjects: &[Subject]) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, Vec<(&str, &Obstacle)>>::new();
    for Subject { label, verdict, volume } in subjects {
        for obstacle in &verdict.obstacles {
            let general = volume
                .map_or_else(|| obstacle.detail.clone(), |entry| without_names(&obstacle.detail, entry));
            by_cause
                .entry((obstacle.reason.to_string(), general, obstacle.remedy()))
                .or_default()
                .push((label, obstacle));
        }
    }
    let mut sections = Vec::new();
    for ((reason, general, remedy), stopped) in by_cause {
        let detail = if let [(_, only)] = stopped[..] { &only.detail } else { &general };
        let labels = Vec::from_iter(stopped.iter().map(|(label, _)| *label)).join(", ");
        sections.push(
            [labels, format!("  {detail} [{reason}]"), format!("    Remedy: {remedy}")].map(line).concat(),
        );
    }
    sections
}

fn without_names(detail: &str, entry: &VolumeEntry) -> String {
    let names = [(&entry.image, "IMAGE"), (&label(entry), "CLAIM"), (&entry.volume, "PV")];
    let general = |word: &str| {
        let name = word.trim_end_matches([':', ',', ';']);
        let found = names.iter().find(|(own, _)| *own == name);
        found.map_or_else(|| word.into(), |(_, placeholder)| word.replacen(name, placeholder, 1))
    };
    Vec::from_iter(detail.split(' ').map(general)).join(" ")
}

fn manifests(Subject { label, verdict, volume }: &Subject) -> impl Iterator<Item = String> {
    let last_copy = volume.and_then(|entry| entry.last_copy.as_ref());
    [
        ("The tool that manages it must have this manifest from now on:", verdict.manifest.as_ref()),
        (
            "KEEP THIS, since its record may be gone. If the next run calls it CLAIM_LOST, create this PV:",
            last_copy,
        ),
    ]
    .into_iter()
    .filter_map(move |(heading, manifest)| {
        let yaml = serde_saphyr::to_string(manifest?).ok()?;
        let body = String::from_iter(yaml.lines().map(|text| line(format!("    {text}"))));
        Some(format!("{label}\n  {heading}\n{body}"))
    })
}

/// Each note once, since most hold for many volumes.
fn notes(subjects: &[Subject]) -> Vec<String> {
    let mut by_note = BTreeMap::<_, Vec<_>>::new();
    for Subject { label, verdict, .. } in subjects {
        verdict.notes.iter().for_each(|note| by_note.entry(note).or_default().push(label.as_str()));
    }
    by_note
        .into_iter()
        .map(|(note, labels)| format!("{}  {}\n", line(format!("Note: {note}")), labels.join(", ")))
        .collect()
}

fn summary(report: &MigrationReport) -> String {
    let count = |state| report.volumes.iter().filter(|entry| entry.verdict.state == state).count();
    let [ready, moved, left, unfinished] =
        [State::Ready, State::Moved, State::Left, State::Unfinished].map(count);
    let (unselected, elsewhere) = (report.unselected, report.unfinished_elsewhere.join(", "));
    let lines = [
        (true, format!("Volumes ready: {ready}. Moved: {moved}. Left: {left}. Unfinished: {unfinished}.")),
        (report.has(State::Ready), "Nothing was changed. Add --apply to move what is ready.".into()),
        (report.has(State::Unfinished), "To finish, run the same command with --apply.".into()),
        (unselected > 0, format!("In-tree volumes outside this selection: {unselected}. -A selects all.")),
        (
            !elsewhere.is_empty(),
            format!("Volumes outside this selection whose moves are unfinished: {elsewhere}."),
        ),
    ];
    lines.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| line(text)).collect()
}

pub fn json(report: &MigrationReport) -> Value {
    let with_verdict = |mut entry: Value, verdict: &Verdict| {
        let obstacles = verdict.obstacles.iter().map(|obstacle| {
            json!({"reason": obstacle.reason.to_string(), "detail": obstacle.detail, "remedy": obstacle.remedy()})
        });
        entry["state"] = verdict.state.to_string().into();
        entry["obstacles"] = obstacles.collect();
        entry["notes"] = json!(verdict.notes);
        entry["manifest"] = json!(verdict.manifest);
        entry
    };
    let volumes = report.volumes.iter().map(|entry| {
        let becomes = entry.result.as_ref().map(
            |result| json!({"kind": result.kind, "image": result.image, "reclaim_policy": result.reclaim_policy}),
        );
        let fields = json!({
            "volume": entry.volume,
            "claim": entry.claim.as_ref().map(ToString::to_string),
            "workloads": entry.workloads,
            "image": entry.image,
            "becomes": becomes,
            "last_copy": entry.last_copy,
        });
        with_verdict(fields, &entry.verdict)
    });
    let classes =
        report.classes.iter().map(|entry| with_verdict(json!({"class": entry.class}), &entry.verdict));
    json!({
        "notes": report.notes,
        "volumes": Value::from_iter(volumes),
        "classes": Value::from_iter(classes),
        "unselected": report.unselected,
        "unfinished_elsewhere": report.unfinished_elsewhere,
        "failure": report.failure.as_ref().map(ToString::to_string),
    })
}
