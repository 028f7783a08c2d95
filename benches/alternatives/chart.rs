use std::fmt::Write;

use crate::operations::OPERATIONS;
use crate::report::Report;

const WIDTH: f64 = 440.0;

/// The median time of each single operation, as bars.
pub fn draw(report: &Report) -> String {
    let groups = OPERATIONS.map(|operation| {
        report.measurements.iter().filter(|measured| measured.what == operation.name()).collect::<Vec<_>>()
    });
    let longest = groups.iter().flatten().map(|measured| measured.median).fold(0.0, f64::max);
    let mut body = String::new();
    let mut y = 44;
    for group in groups {
        for (position, measured) in group.iter().enumerate() {
            let length = measured.median / longest * WIDTH;
            let line = y + 12;
            let colour = if ["gRPC", "rbd-shim"].contains(&measured.by) { "#0b6bcb" } else { "#a5adb7" };
            if position == 0 {
                writeln!(body, r#"<text x="12" y="{line}" font-weight="bold">{}</text>"#, measured.what)
                    .unwrap();
            }
            writeln!(body, r#"<text x="172" y="{line}" text-anchor="end">{}</text>"#, measured.by).unwrap();
            writeln!(body, r#"<rect x="180" y="{y}" width="{length:.1}" height="15" fill="{colour}"/>"#)
                .unwrap();
            writeln!(body, r#"<text x="{:.1}" y="{line}">{:.1}</text>"#, 186.0 + length, measured.median)
                .unwrap();
            y += 19;
        }
        y += 12;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="24" font-size="15">Median milliseconds for one operation</text>
{body}</svg>
"#
    )
}
