//! The `audit` command.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use strum::VariantNames;

use super::views::{UncheckedView, VolumeView, cause_list, unchecked_section};
use crate::cli::connect::{Access, ClusterFlags, survey};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{CsiInstanceFlag, DEFAULT_MAX_IMAGE_SIZE};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{as_text, line, progress_bar};
use crate::commands::audit::{self, AuditReport, Finding, Kind};
use crate::commands::by_cause::Affected;
use crate::images::Depth;
use crate::kubernetes::api::NamespacedName;
use crate::model::Size;

#[derive(Args)]
pub struct Flags {
    /// Leave out findings of this kind; repeatable
    #[arg(long, env = "RBD_SIDECAR_IGNORE", value_name = "KIND", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Kind::VARIANTS).try_map(|name| name.parse::<Kind>()))]
    ignore: Vec<Kind>,
    /// The expander's limit, to tell which claims it would refuse
    #[arg(long, env = "RBD_SIDECAR_MAX_IMAGE_SIZE", value_name = "SIZE", default_value = DEFAULT_MAX_IMAGE_SIZE)]
    max_image_size: Size,
    #[command(flatten)]
    instance: CsiInstanceFlag,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = AuditOutput;

    async fn run(self, format: Format) -> Result<Self::Report, CommandError> {
        let progress = progress_bar("Checking volumes");
        let context = self.cluster.connect(Access::Read, Some(self.max_image_size)).await?;
        let depth = if format == Format::Json { Depth::Details } else { Depth::Size };
        let mut report =
            audit::run(&context, &survey(&context, &self.instance, Vec::new()).await, depth, progress).await;
        report.ignore(&self.ignore);
        Ok(report.into())
    }

    fn log_level(&self) -> tracing::Level {
        // What goes wrong is in the report.
        tracing::Level::ERROR
    }
}

#[derive(Serialize)]
pub struct AuditOutput {
    volumes: usize,
    findings: Vec<FindingView>,
    unchecked: Vec<UncheckedView>,
    secrets: Vec<SecretView>,
}

#[derive(Serialize)]
struct FindingView {
    #[serde(serialize_with = "as_text")]
    kind: Kind,
    object: String,
    detail: String,
    remedy: &'static str,
    volume_kind: Option<&'static str>,
    #[serde(flatten)]
    about: VolumeView,
}

#[derive(Serialize)]
struct SecretView {
    namespace: String,
    name: String,
}

impl From<AuditReport> for AuditOutput {
    fn from(report: AuditReport) -> Self {
        let finding = |Finding { kind, object, detail, about }| FindingView {
            kind,
            object,
            detail,
            remedy: kind.remedy(),
            volume_kind: about.kind,
            about: about.into(),
        };
        let secret = |secret: &NamespacedName| SecretView {
            namespace: secret.namespace().into(),
            name: secret.name().into(),
        };
        Self {
            volumes: report.volumes.len(),
            findings: report.findings.into_iter().map(finding).collect(),
            unchecked: report
                .unchecked
                .into_iter()
                .map(|entry| UncheckedView { object: entry.object, why: entry.why })
                .collect(),
            secrets: report.secrets.iter().map(secret).collect(),
        }
    }
}

impl Report for AuditOutput {
    fn text(&self) -> String {
        let Self { volumes, findings, unchecked, secrets } = self;
        let mut sections = Vec::from_iter(findings.chunk_by(|a, b| a.kind == b.kind).filter_map(section_of));
        sections.extend(unchecked_section(unchecked));
        if !secrets.is_empty() {
            let names = String::from_iter(
                secrets.iter().map(|secret| line(format!("  - {}/{}", secret.namespace, secret.name))),
            );
            sections.push(format!("The chart's values must grant these:\nsecrets:\n{names}"));
        }
        sections.push(format!(
            "Volumes: {volumes}. Findings: {}. Unchecked: {}.\n",
            findings.len(),
            unchecked.len()
        ));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        Exit::of_checks(
            self.findings.iter().any(|finding| finding.kind.is_fault()),
            !self.unchecked.is_empty(),
        )
    }
}

/// For findings of one kind.
fn section_of(findings: &[FindingView]) -> Option<String> {
    let FindingView { kind, remedy, .. } = findings.first()?;
    let affected = |finding: &FindingView| match finding
        .about
        .claim
        .as_ref()
        .filter(|_| finding.object.starts_with("pv/"))
    {
        Some(claim) => Affected::new(format!("{claim} ({})", finding.object), &finding.detail),
        None => Affected::new(&finding.object, &finding.detail),
    };
    let mut affected = Vec::from_iter(findings.iter().map(affected));
    affected.sort_by(|a, b| a.object.cmp(&b.object));
    Some(format!("{kind} ({})\n{}  Remedy: {remedy}\n", findings.len(), cause_list(affected)))
}
