//! Measures the product beside its alternatives, alternating between them. Run it with `./dev bench`.
#![allow(clippy::unwrap_used)]

mod autogrow;
mod ceph_csi;
mod chart;
mod claims;
mod copies;
mod csi_scale;
mod curves;
mod deferred;
mod deletes;
mod floor;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/system/harness/mod.rs"]
mod harness;
mod memory;
mod migration;
mod operations;
mod report;
#[allow(dead_code, unused_imports)]
#[path = "../../src/controllers/autogrow/rule.rs"]
mod rule;
mod scale;
mod sets;
#[allow(dead_code)]
#[path = "../../tests/system/kubernetes/migrate/site.rs"]
mod site;
mod snapshots;
mod usage;
mod volumes;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Arguments {
    /// [default: all]
    parts: Vec<Part>,
    /// Write the results here too
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the times of single operations here, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Passed by cargo.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Operations,
    Deferred,
    Snapshots,
    Usage,
    Claims,
    Scale,
    CsiScale,
    Autogrow,
    Migration,
    Memory,
    Deletes,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let mut report = report::Report::default();
    for &part in Part::value_variants()
        .iter()
        .filter(|part| arguments.parts.is_empty() || arguments.parts.contains(part))
    {
        let ceph = harness::Ceph::private("");
        match part {
            Part::Operations => operations::measure(&ceph, &mut report),
            Part::Deferred => deferred::measure(&ceph, &mut report),
            Part::Snapshots => {
                snapshots::measure(&ceph, &mut report);
                sets::measure(&ceph, &mut report);
            }
            Part::CsiScale => csi_scale::measure(&ceph, &mut report),
            Part::Autogrow => {
                curves::measure(&mut report);
                autogrow::measure(&ceph, &mut report);
            }
            Part::Usage => usage::measure(&ceph, &mut report),
            Part::Claims => claims::measure(&ceph, &mut report),
            Part::Migration => migration::measure(&ceph, &mut report),
            Part::Scale => scale::measure(&ceph, &mut report),
            Part::Memory => memory::measure(&ceph, &mut report),
            Part::Deletes => deletes::measure(&ceph, &mut report),
        }
    }
    print!("{}", report.tables());
    if let Some(path) = arguments.json {
        std::fs::write(path, serde_json::to_string_pretty(&report).unwrap()).unwrap();
    }
    if let Some(path) = arguments.chart {
        std::fs::write(path, chart::draw(&report)).unwrap();
    }
    if report.has_miss() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
