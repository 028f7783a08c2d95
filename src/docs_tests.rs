//! Keeps the lists in docs/ in step with the code.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use strum::IntoEnumIterator;

use crate::commands::audit::Kind;
use crate::commands::cleanup::WasteKind;
use crate::commands::migrate::ObstacleReason;
use crate::images::Operation;
use crate::kubernetes::{self, api::EventReason};
use crate::model::{self, Reason};
use crate::telemetry::{self, AutogrowState, Cause, Metrics, PoolFigures, UsageFigures, Waiter, Work};
use crate::{grpc, images};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The cells of the page's table whose first column has this heading.
fn table(page: &str, heading: &str) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(root().join("docs").join(page)).unwrap();
    let rows = text
        .lines()
        .skip_while(|line| !line.starts_with(&format!("| {heading} |")))
        .skip(2)
        .take_while(|line| line.starts_with('|'));
    rows.map(|row| {
        row.trim_matches('|').split('|').map(|cell| cell.trim().trim_matches('`').to_owned()).collect()
    })
    .collect()
}

fn names(page: &str, heading: &str) -> Vec<String> {
    table(page, heading).into_iter().map(|mut row| row.swap_remove(0)).collect()
}

#[test]
fn every_error_reason_is_listed_with_its_code() {
    let listed: Vec<_> = table("api.md", "Reason").into_iter().map(|row| row[..2].join(" ")).collect();
    assert_eq!(
        listed,
        Reason::iter().map(|reason| format!("{reason} {:?}", grpc::code(reason))).collect::<Vec<_>>()
    );
}

#[test]
fn every_event_finding_and_obstacle_is_listed() {
    assert_eq!(names("monitoring.md", "Event"), EventReason::iter().map(<&str>::from).collect::<Vec<_>>());
    assert_eq!(names("audit.md", "Finding"), Kind::iter().map(|kind| kind.to_string()).collect::<Vec<_>>());
    assert_eq!(names("cleanup.md", "Kind"), Vec::from_iter(WasteKind::iter().map(|kind| kind.to_string())));
    assert_eq!(
        names("migrate.md", "Obstacle"),
        Vec::from_iter(ObstacleReason::iter().map(|it| it.to_string()))
    );
}

#[test]
fn every_metric_is_listed() {
    let metrics = Metrics::new("", Operation::iter().map(Into::into)).unwrap();
    metrics.set_waiting(
        vec![Waiter { cause: Cause::Ceph, work: Work::Expand, stuck_claim: Some("a/b".into()) }],
        0,
    );
    metrics.volumes.set_autogrow(vec![("a/b".into(), AutogrowState::Pool)], Default::default());
    let pool = PoolFigures {
        fsid: String::new(),
        pool: String::new(),
        provisioned: 0,
        available: None,
        stored: None,
    };
    metrics.set_usage(UsageFigures { pools: vec![pool], ..UsageFigures::default() });
    let rendered = String::from_iter(metrics.render());
    assert_eq!(names("autogrow.md", "State"), Vec::from_iter(AutogrowState::iter().map(<&str>::from)));
    assert_eq!(names("monitoring.md", "Reason"), Vec::from_iter(Cause::iter().map(<&str>::from)));
    let served = rendered.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let ours: BTreeSet<_> = served.filter(|name| !name.starts_with("process_")).map(String::from).collect();
    assert_eq!(BTreeSet::from_iter(names("monitoring.md", "Metric")), ours);
}

#[test]
fn every_limit_is_listed_with_its_value() {
    let command = crate::cli::arguments::command_line();
    let serve = command.find_subcommand("serve").unwrap();
    let (fixed, adjustable): (Vec<_>, Vec<_>) =
        table("limits.md", "Limit").into_iter().partition(|row| row[2].is_empty());
    for row in &adjustable {
        let flag = serve.get_arguments().find(|flag| flag.get_long() == row[2].strip_prefix("--")).unwrap();
        assert_eq!(flag.get_default_values(), [row[1].as_str()], "{}", row[2]);
    }
    for flag in serve.get_arguments().filter(|flag| flag.get_help_heading() == Some("Limits")) {
        assert!(
            adjustable.iter().any(|row| row[2].strip_prefix("--") == flag.get_long()),
            "{:?} is not listed",
            flag.get_long()
        );
    }
    let constants = [
        images::MAX_CALLS,
        images::MAX_CALLS_PER_CLUSTER,
        images::OWN_LONG_THREADS,
        images::OWN_THREADS,
        images::SPARE_THREADS,
        images::REMOVAL_SHARE,
        images::ROLLBACK_SHARE,
        images::USAGE_SHARE,
        images::FLATTENS,
        images::TIMED_OUT_SHARE,
        grpc::MAX_CLIENT_CONNECTIONS,
        grpc::MAX_HANDSHAKES,
        grpc::MAX_MESSAGE_BYTES,
        grpc::MAX_PAGE_SIZE,
        grpc::MAX_UNREAD_MIB,
        grpc::MAX_UNREAD_MIB_PER_CLIENT,
        model::MAX_NAME_BYTES,
        model::MAX_ADDRESSES,
        kubernetes::runtime::WORKERS_PER_LANE,
        kubernetes::api::CONCURRENT_REQUESTS,
        telemetry::MAX_NAMED_CLAIMS,
    ];
    assert_eq!(fixed.iter().map(|row| row[1].parse().unwrap()).collect::<Vec<usize>>(), constants);
}

#[test]
fn every_other_flag_is_listed_with_its_default() {
    let command = crate::cli::arguments::command_line();
    let limits: Vec<_> = table("limits.md", "Limit").into_iter().map(|mut row| row.swap_remove(2)).collect();
    let actual: BTreeSet<_> = command
        .find_subcommand("serve")
        .unwrap()
        .get_arguments()
        .map(|flag| {
            let default = flag.get_default_values().first().and_then(|value| value.to_str());
            (format!("--{}", flag.get_long().unwrap()), default.unwrap_or_default())
        })
        .filter(|(flag, _)| !limits.contains(flag))
        .collect();
    let rows = table("configuration.md", "Flag");
    let listed = rows.iter().flat_map(|row| row[0].split("`, `").map(|flag| (flag.to_owned(), &*row[1])));
    assert_eq!(BTreeSet::from_iter(listed), actual);
}

#[test]
fn every_flag_of_the_server_has_its_variable() {
    let command = crate::cli::arguments::command_line();
    command.clone().debug_assert();
    for flag in command.find_subcommand("serve").unwrap().get_arguments() {
        let variable = format!("RBD_SIDECAR_{}", flag.get_long().unwrap().to_uppercase().replace('-', "_"));
        assert_eq!(flag.get_env(), Some(variable.as_ref()));
    }
}

#[test]
fn every_link_leads_somewhere() {
    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = pages
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .chain(["README.md", "CHANGELOG.md"].map(|page| root().join(page)))
        .collect();
    let anchor = |heading: &str| {
        heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in &pages {
        let text = std::fs::read_to_string(page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.starts_with("http"))
        {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_fragment = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            assert!(target.exists() && (fragment.is_empty() || has_fragment()), "{}: {link}", page.display());
        }
    }
}
