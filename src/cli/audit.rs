//! The `audit` command.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use strum::VariantNames;

use super::cluster::ClusterFlags;
use super::flags::{DEFAULT_MAX_IMAGE_SIZE, OutputFormat};
use super::output::{self, progress_bar, table};
use super::volumes::with_fields_of;
use super::{CommandError, Exit};
use crate::images::Depth;
use crate::kubernetes::audit::{self, Finding, Kind, Report};
use crate::model::Size;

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
    cluster: ClusterFlags,
}

pub async fn run(flags: AuditFlags) -> Result<Exit, CommandError> {
    let progress = progress_bar("Checking volumes");
    let context = flags.cluster.connect(false, Some(flags.max_image_size)).await?;
    let depth = if matches!(flags.output, OutputFormat::Json) { Depth::Details } else { Depth::Size };
    let mut report = audit::run(&context, depth, progress).await;
    report.ignore(&flags.ignore);
    output::Printout { text: text(&report), json: json(&report) }.print(flags.output)?;
    Ok(if report.findings.iter().any(|finding| finding.kind.is_fault()) {
        Exit::Findings
    } else if report.unchecked.is_empty() {
        Exit::Success
    } else {
        Exit::Unchecked
    })
}

fn text(report: &Report) -> String {
    let mut sections = Vec::new();
    for group in report.findings.chunk_by(|a, b| a.kind == b.kind) {
        let Some(first) = group.first() else { continue };
        let name = |finding: &Finding| match finding
            .about
            .claim
            .as_ref()
            .filter(|_| finding.object.starts_with("pv/"))
        {
            Some(claim) => format!("{claim} ({})", finding.object),
            None => finding.object.clone(),
        };
        let mut rows = Vec::from_iter(
            group.iter().map(|finding| [String::new(), name(finding), finding.detail.clone()]),
        );
        rows.sort();
        let rows = table(rows);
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
        let own = json!({"kind": finding.kind.to_string(), "object": finding.object, "detail": finding.detail, "remedy": finding.kind.remedy()});
        with_fields_of(&finding.about, "volume_kind", own)
    });
    json!({
        "volumes": report.volumes,
        "findings": Vec::from_iter(findings),
        "unchecked": Vec::from_iter(report.unchecked.iter().map(|entry| json!({"object": entry.object, "why": entry.why}))),
        "secrets": Vec::from_iter(report.secrets.iter().map(|secret| json!({"namespace": secret.namespace(), "name": secret.name()}))),
    })
}
