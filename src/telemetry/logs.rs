use std::io::stderr;

use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format::debug_fn};
use tracing_subscriber::prelude::*;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(level: Level, format: Format) {
    // Only our own events: libraries log request and Secret bodies, and so keys.
    let logs =
        tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let layer = fmt::layer().with_writer(stderr).with_target(false);
    match format {
        Format::Json => logs.with(layer.json().flatten_event(true)).init(),
        Format::Text => {
            let fields = debug_fn(|line, field, value| match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, "{name}={}", quoted(format!("{value:?}"))),
            });
            logs.with(layer.fmt_fields(fields.delimited(" "))).init();
        }
    }
}

/// Quotes a value unless it is one harmless word or one quoted string, so that no text from a user
/// can start a new line or a new field.
fn quoted(value: String) -> String {
    let is_word = value.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
    let is_string = !value.contains(char::is_control) && serde_json::from_str::<String>(&value).is_ok();
    if is_word || is_string { value } else { format!("{value:?}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_one_field_on_one_line() {
        for (value, shown) in [
            ("42", "42"),
            (r#""kube/a b""#, r#""kube/a b""#),
            ("a outcome=grown", r#""a outcome=grown""#),
            ("a\nINFO change", r#""a\nINFO change""#),
            (r#""a" outcome="grown""#, r#""\"a\" outcome=\"grown\"""#),
        ] {
            assert_eq!(quoted(value.into()), shown);
        }
    }
}
