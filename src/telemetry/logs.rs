use std::io::{self, Write, stderr};

use serde_json::Value;
use tracing::Level;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, format::debug_fn};
use tracing_subscriber::prelude::*;

use super::text::{MAX_LOGGED_BYTES, printable, printable_json, shortened};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn init(level: Level, format: Format) {
    // Only our own events: libraries log request and Secret bodies, and so keys.
    let logs =
        tracing_subscriber::registry().with(Targets::new().with_target(env!("CARGO_CRATE_NAME"), level));
    let layer = fmt::layer().with_target(false);
    match format {
        Format::Json => {
            logs.with(layer.json().flatten_event(true).with_span_list(false).with_writer(|| JsonLines)).init()
        }
        Format::Text => {
            let fields = debug_fn(|line, field, value| match field.name() {
                "message" => write!(line, "{value:?}"),
                name => write!(line, "{name}={}", quoted(shortened(format!("{value:?}")))),
            });
            logs.with(layer.with_writer(stderr).fmt_fields(fields.delimited(" "))).init();
        }
    }
}

/// Gets one whole record at each write.
struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        stderr().write_all(json_line(String::from_utf8_lossy(record).into_owned()).as_bytes())?;
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn json_line(mut line: String) -> String {
    if line.len() > MAX_LOGGED_BYTES
        && let Ok(Value::Object(mut fields)) = serde_json::from_str(&line)
    {
        for field in fields.values_mut() {
            if let Value::String(text) = field {
                *text = shortened(std::mem::take(text));
            }
        }
        line = format!("{}\n", Value::Object(fields));
    }
    printable_json(&line)
}

/// Quotes a value unless it is one harmless word or one quoted string, so that no text from a user
/// can start a new line or a new field.
fn quoted(value: String) -> String {
    let is_word = value.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
    let is_string = printable(&value) == value && serde_json::from_str::<String>(&value).is_ok();
    if is_word || is_string { value } else { format!("{value:?}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_json_record_stays_json_when_it_is_cut_and_escaped() {
        let line =
            json_line(serde_json::json!({"note": "é".repeat(50_000), "image": "a\u{202e}"}).to_string());
        assert!(line.len() < 2 * MAX_LOGGED_BYTES && !line.contains('\u{202e}'), "{line}");
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap()["image"], "a\u{202e}");
    }

    #[test]
    fn values_stay_one_field_on_one_line() {
        for (value, shown) in [
            ("42", "42"),
            (r#""kube/a b""#, r#""kube/a b""#),
            ("a outcome=grown", r#""a outcome=grown""#),
            ("a\u{202e}\u{2028}", r#""a\u{202e}\u{2028}""#),
            ("\"a\u{202e}\"", r#""\"a\u{202e}\"""#),
            ("a\nINFO change", r#""a\nINFO change""#),
            (r#""a" outcome="grown""#, r#""\"a\" outcome=\"grown\"""#),
        ] {
            assert_eq!(quoted(value.into()), shown);
        }
    }
}
