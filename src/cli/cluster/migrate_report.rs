//! What `migrate` prints.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::cli::error::Exit;
use crate::cli::frame::Report;
use crate::cli::output::{as_text, cell, headed_table, line, or_dash};
use crate::commands::by_cause::{Affected, SharedCause, by_cause};
use crate::commands::migrate::{MigrateError, MigrationReport, Obstacle, State, Verdict, VolumeEntry};
use crate::kubernetes::objects::ReclaimPolicy;

#[derive(Serialize)]
pub struct MigrateOutput {
    notes: Vec<String>,
    volumes: Vec<MovedVolume>,
    classes: Vec<MovedClass>,
    unselected: usize,
    unfinished_elsewhere: Vec<String>,
    failure: Option<String>,
    #[serde(skip)]
    exit: Exit,
}

#[derive(Serialize)]
struct MovedVolume {
    volume: String,
    claim: Option<String>,
    workloads: Vec<String>,
    image: String,
    becomes: Option<Becomes>,
    last_copy: Option<Value>,
    #[serde(flatten)]
    verdict: VerdictView,
}

#[derive(Serialize)]
struct Becomes {
    kind: &'static str,
    image: String,
    reclaim_policy: ReclaimPolicy,
}

#[derive(Serialize)]
struct MovedClass {
    class: String,
    #[serde(flatten)]
    verdict: VerdictView,
}

#[derive(Serialize)]
struct VerdictView {
    #[serde(serialize_with = "as_text")]
    state: State,
    obstacles: Vec<ObstacleView>,
    notes: Vec<String>,
    manifest: Option<Value>,
}

#[derive(Serialize)]
struct ObstacleView {
    reason: String,
    detail: String,
    remedy: &'static str,
}

pub fn exit_of(error: &MigrateError) -> Exit {
    match error {
        MigrateError::NotFound(..) | MigrateError::NoSuch(..) | MigrateError::NothingToMove(_) => {
            Exit::NotFound
        }
        MigrateError::CsiClassMissing(_) | MigrateError::CsiClassNotChosen(_) | MigrateError::CsiClass(_) => {
            Exit::BadInput
        }
        MigrateError::Api(error) => Exit::of_api(error),
        MigrateError::AnotherRun(_) | MigrateError::Stopped => Exit::Unavailable,
    }
}

impl From<MigrationReport> for MigrateOutput {
    fn from(report: MigrationReport) -> Self {
        let exit = match &report.failure {
            _ if report.has(State::Unfinished) => Exit::Unavailable,
            Some(failure) => exit_of(failure),
            None if report.has(State::Left) => Exit::Refused,
            None => Exit::Success,
        };
        let volume = |entry: VolumeEntry| MovedVolume {
            volume: entry.volume,
            claim: entry.claim.map(|claim| claim.to_string()),
            workloads: entry.workloads,
            image: entry.image,
            becomes: entry.result.map(|result| Becomes {
                kind: result.kind,
                image: result.image,
                reclaim_policy: result.reclaim_policy,
            }),
            last_copy: entry.last_copy.and_then(|volume| serde_json::to_value(volume).ok()),
            verdict: entry.verdict.into(),
        };
        Self {
            notes: report.notes,
            volumes: report.volumes.into_iter().map(volume).collect(),
            classes: report
                .classes
                .into_iter()
                .map(|entry| MovedClass { class: entry.class, verdict: entry.verdict.into() })
                .collect(),
            unselected: report.unselected,
            unfinished_elsewhere: report.unfinished_elsewhere,
            failure: report.failure.map(|failure| failure.to_string()),
            exit,
        }
    }
}

impl From<Verdict> for VerdictView {
    fn from(Verdict { state, notes, obstacles, manifest }: Verdict) -> Self {
        let view = |obstacle: Obstacle| ObstacleView {
            reason: obstacle.reason.to_string(),
            remedy: obstacle.remedy(),
            detail: obstacle.detail,
        };
        Self { state, obstacles: obstacles.into_iter().map(view).collect(), notes, manifest }
    }
}

/// A volume or a class.
struct Labelled<'a> {
    label: String,
    verdict: &'a VerdictView,
    volume: Option<&'a MovedVolume>,
}

impl Report for MigrateOutput {
    fn text(&self) -> String {
        let volumes = self.volumes.iter().map(|entry| Labelled {
            label: entry.label(),
            verdict: &entry.verdict,
            volume: Some(entry),
        });
        let classes = self.classes.iter().map(|entry| Labelled {
            label: format!("storageclass/{}", entry.class),
            verdict: &entry.verdict,
            volume: None,
        });
        let all = Vec::from_iter(volumes.chain(classes));
        let mut sections = Vec::from_iter(self.notes.iter().map(line));
        sections.extend(self.tables());
        sections.extend(obstacles(&all));
        sections.extend(all.iter().flat_map(manifests));
        sections.extend(notes(&all));
        sections.push(self.summary(&all));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        self.exit
    }

    fn complaint(&self) -> Option<&str> {
        self.failure.as_deref()
    }
}

impl MovedVolume {
    fn label(&self) -> String {
        self.claim.clone().unwrap_or_else(|| format!("pv/{}", self.volume))
    }
}

impl MigrateOutput {
    fn tables(&self) -> Vec<String> {
        let row = |entry: &MovedVolume| {
            let becomes =
                entry.becomes.as_ref().map(|becomes| format!("{}, {}", becomes.kind, becomes.reclaim_policy));
            let reasons = Vec::from_iter(entry.verdict.obstacles.iter().map(|obstacle| &*obstacle.reason));
            let state = format!("{} {}", entry.verdict.state, reasons.join(","));
            [entry.label(), or_dash(entry.workloads.join(",")), cell(becomes), state]
        };
        let mut tables = Vec::new();
        if !self.volumes.is_empty() {
            tables
                .push(headed_table(["CLAIM", "WORKLOAD", "BECOMES", "STATE"], self.volumes.iter().map(row)));
        }
        if !self.classes.is_empty() {
            let rows =
                self.classes.iter().map(|entry| [entry.class.clone(), entry.verdict.state.to_string()]);
            tables.push(headed_table(["CLASS", "STATE"], rows));
        }
        tables
    }

    fn summary(&self, all: &[Labelled]) -> String {
        let has = |state| all.iter().any(|one| one.verdict.state == state);
        let count = |state| self.volumes.iter().filter(|entry| entry.verdict.state == state).count();
        let [ready, moved, left, unfinished] =
            [State::Ready, State::Moved, State::Left, State::Unfinished].map(count);
        let elsewhere = self.unfinished_elsewhere.join(", ");
        let lines = [
            Some(format!("Volumes ready: {ready}. Moved: {moved}. Left: {left}. Unfinished: {unfinished}.")),
            has(State::Ready).then(|| "Nothing was changed. Add --apply to move what is ready.".into()),
            has(State::Unfinished).then(|| "To finish, run the same command with --apply.".into()),
            (self.unselected > 0).then(|| {
                format!("In-tree volumes outside this selection: {}. -A selects all.", self.unselected)
            }),
            (!elsewhere.is_empty())
                .then(|| format!("Volumes outside this selection whose moves are unfinished: {elsewhere}.")),
        ];
        lines.into_iter().flatten().map(line).collect()
    }
}

fn obstacles(all: &[Labelled]) -> Vec<String> {
    let mut by_remedy = BTreeMap::<_, Vec<_>>::new();
    for Labelled { label, verdict, volume } in all {
        let names = volume.map(|entry| {
            vec![(entry.image.clone(), "IMAGE"), (label.clone(), "CLAIM"), (entry.volume.clone(), "PV")]
        });
        for ObstacleView { reason, detail, remedy } in &verdict.obstacles {
            let affected =
                Affected { names: names.clone().unwrap_or_default(), ..Affected::new(label, detail) };
            by_remedy.entry((reason, remedy)).or_default().push(affected);
        }
    }
    let mut sections = Vec::new();
    for ((reason, remedy), affected) in by_remedy {
        sections.extend(by_cause(affected).into_iter().map(|SharedCause { objects, cause }| {
            [objects.join(", "), format!("  {cause} [{reason}]"), format!("    Remedy: {remedy}")]
                .map(line)
                .concat()
        }));
    }
    sections
}

fn manifests(Labelled { label, verdict, volume }: &Labelled) -> impl Iterator<Item = String> {
    let last_copy = volume.and_then(|entry| entry.last_copy.as_ref());
    let headed = [
        ("The tool that manages it must have this manifest from now on:", verdict.manifest.as_ref()),
        (
            "KEEP THIS, since its record may be gone. If the next run calls it CLAIM_LOST, create this PV:",
            last_copy,
        ),
    ];
    headed.into_iter().filter_map(move |(heading, manifest)| {
        let yaml = serde_saphyr::to_string(manifest?).ok()?;
        let body = String::from_iter(yaml.lines().map(|text| line(format!("    {text}"))));
        Some(format!("{label}\n  {heading}\n{body}"))
    })
}

fn notes(all: &[Labelled]) -> impl Iterator<Item = String> {
    let noted =
        all.iter().flat_map(|one| one.verdict.notes.iter().map(|note| Affected::new(&one.label, note)));
    let section = |SharedCause { objects, cause }| {
        line(format!("Note: {cause}")) + &line(format!("  {}", objects.join(", ")))
    };
    by_cause(noted).into_iter().map(section)
}
