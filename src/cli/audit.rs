//! The `audit` command.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use strum::VariantNames;

use super::flags::{CephFlags, DEFAULT_MAX_IMAGE_SIZE, KubernetesFlags, OutputFormat};
use super::output::{self, table};
use super::{Exit, Failure};
use crate::images::{ImageSettings, Images, Policy};
use crate::kubernetes::Context;
use crate::kubernetes::audit::{self, Kind, Report};
use crate::model::Size;
use crate::telemetry::Metrics;

#[derive(Args)]
pub struct AuditFlags {
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    /// Leave out findings of this kind; repeatable
    #[arg(long, env = "RBD_SIDECAR_IGNORE", value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Kind::VARIANTS).try_map(|name| name.parse::<Kind>()))]
    ignore: Vec<Kind>,
    /// The expander's limit, to tell which claims it would refuse
    #[arg(long, env = "RBD_SIDECAR_MAX_IMAGE_SIZE", value_name = "SIZE", default_value = DEFAULT_MAX_IMAGE_SIZE)]
    max_image_size: Size,
    #[command(flatten)]
    ceph: CephFlags,
    #[command(flatten)]
    kubernetes: KubernetesFlags,
}

pub async fn run(flags: AuditFlags) -> Result<Exit, Failure> {
    let images = read_only_images(&flags)?;
    // It draws nothing unless standard error is a terminal.
    let style = ProgressStyle::with_template("Checking volumes {wide_bar} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.tick();
    let progress = |done: usize, total: usize| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    };
    let context = Context::listed(flags.kubernetes.options(true), images).await;
    let mut report = audit::run(&context.map_err(|error| Exit::Unavailable.because(error))?, progress).await;
    bar.finish_and_clear();
    report.findings.retain(|finding| !flags.ignore.contains(&finding.kind));
    output::Report { text: text(&report), json: json(&report) }.print(flags.output)?;
    Ok(match (report.findings.is_empty(), report.unchecked.is_empty()) {
        (false, _) => Exit::Findings,
        (true, false) => Exit::Unchecked,
        (true, true) => Exit::Success,
    })
}

fn read_only_images(flags: &AuditFlags) -> Result<Arc<Images>, Failure> {
    let policy = Policy {
        read_only: true,
        allowed_pools: Vec::new(),
        max_image_size: flags.max_image_size,
        allow_lock_break: false,
        trash_period: Duration::ZERO,
    };
    let settings = ImageSettings {
        own_cluster: flags.ceph.own_cluster().map_err(|error| Exit::BadInput.because(error))?,
        policy,
        default_timeout: flags.ceph.ceph_timeout * 6,
        ceph_timeout: flags.ceph.ceph_timeout,
        lease_time: Duration::ZERO,
        idle_time: Duration::MAX,
        max_connections: 64,
    };
    let metrics = Metrics::new("", std::iter::empty()).map_err(|error| Exit::Failed.because(error))?;
    Ok(Images::new(settings, Arc::new(metrics)))
}

fn text(report: &Report) -> String {
    let mut sections = Vec::new();
    for group in report.findings.chunk_by(|a, b| a.kind == b.kind) {
        let Some(first) = group.first() else { continue };
        let rows = table(
            group.iter().map(|finding| [String::new(), finding.object.clone(), finding.detail.clone()]),
        );
        sections.push(format!("{} ({})\n{rows}  Remedy: {}\n", first.kind, group.len(), first.kind.remedy()));
    }
    if !report.unchecked.is_empty() {
        let rows = table(
            report.unchecked.iter().map(|entry| [String::new(), entry.object.clone(), entry.why.clone()]),
        );
        sections.push(format!("unchecked ({})\n{rows}", report.unchecked.len()));
    }
    if !report.secrets.is_empty() {
        let names = table(report.secrets.iter().map(|secret| [format!("  - {secret}")]));
        sections.push(format!("The chart's values must grant these:\nsecrets:\n{names}"));
    }
    sections.push(format!(
        "Volumes: {}. Findings: {}. Unchecked: {}.\n",
        report.volumes,
        report.findings.len(),
        report.unchecked.len()
    ));
    sections.join("\n")
}

fn json(report: &Report) -> serde_json::Value {
    let findings = report.findings.iter().map(|finding| {
        json!({"kind": finding.kind.to_string(), "object": finding.object, "detail": finding.detail, "remedy": finding.kind.remedy()})
    });
    json!({
        "volumes": report.volumes,
        "findings": Vec::from_iter(findings),
        "unchecked": Vec::from_iter(report.unchecked.iter().map(|entry| json!({"object": entry.object, "why": entry.why}))),
        "secrets": Vec::from_iter(report.secrets.iter().map(|secret| json!({"namespace": secret.namespace(), "name": secret.name()}))),
    })
}
