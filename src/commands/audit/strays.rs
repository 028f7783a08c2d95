//! Images that a provisioner made and that nothing refers to. No I/O.

use super::report::{AuditReport, Kind};
use crate::kubernetes::summary::VolumeSummary;
use crate::kubernetes::survey::{ClusterSurvey, Stray, Verdict};

pub fn check_all(survey: &ClusterSurvey, report: &mut AuditReport) {
    if survey.pools.ways.is_empty() {
        report.unchecked_for(
            Kind::OrphanImage,
            "pools".into(),
            "no pool was searched, since no PV or class leads to one",
        );
    }
    for (pool, why) in &survey.unlisted {
        report.unchecked(pool.clone(), why.clone());
    }
    for (image, why) in &survey.unread {
        report.unchecked_for(Kind::OrphanImage, image.clone(), why);
    }
    for Stray { location, dossier, verdict, .. } in &survey.strays {
        let object = format!("image/{}", location.image);
        let about = VolumeSummary {
            image: Some(location.image.to_string()),
            size_bytes: Some(dossier.info.layout.size),
            ..VolumeSummary::default()
        };
        match verdict {
            Verdict::Renamed(_) => report.add_about(Kind::ImageRenamed, &object, verdict.to_string(), about),
            Verdict::Moving(_) => report.add_about(Kind::UnfinishedMove, &object, verdict.to_string(), about),
            Verdict::Orphan => {
                let journal =
                    dossier.journal.as_ref().map(|journal| format!("; {journal}")).unwrap_or_default();
                report.add_about(Kind::OrphanImage, &object, format!("{verdict}{journal}"), about);
            }
            _ => report.unchecked_for(Kind::OrphanImage, object, verdict),
        }
    }
}
