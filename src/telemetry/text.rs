//! Makes text from outside fit for a terminal or a log. Other tools can give images names with line
//! breaks, terminal codes or marks that reverse the text, and a claim's owner can write 256 KiB.

pub const MAX_LOGGED_BYTES: usize = 2000;

pub fn shortened(text: String) -> String {
    let kept = text.floor_char_boundary(MAX_LOGGED_BYTES);
    if kept == text.len() { text } else { format!("{}… ({} bytes)", &text[..kept], text.len()) }
}

/// Escapes every character that does not show as itself.
pub fn printable(text: &str) -> String {
    escape(text, |hidden| hidden.escape_debug().to_string())
}

/// The same JSON. Its own rules have already escaped the controls within strings.
pub fn printable_json(json: &str) -> String {
    escape(json, |hidden| match hidden {
        '\n' => hidden.into(),
        _ => hidden.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    })
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    // Rust's own table of what is printable, asked after a letter so that accents pass.
    let shows = |c: char| match c {
        ' '..='~' => true,
        _ => format!("a{c}").escape_debug().count() == 2,
    };
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if shows(c) { shown.push(c) } else { shown.push_str(&escaped(c)) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_cannot_be_seen_is_escaped() {
        for (text, shown) in [
            ("kube/\"a\" \\ e\u{301} 名", "kube/\"a\" \\ e\u{301} 名"),
            ("a\n\x1b[2J", "a\\n\\u{1b}[2J"),
            ("\u{202e}\u{2028}\u{200b}\u{85}\u{e0001}", "\\u{202e}\\u{2028}\\u{200b}\\u{85}\\u{e0001}"),
        ] {
            assert_eq!(printable(text), shown);
            let json = printable_json(&serde_json::json!(text).to_string());
            assert_eq!((printable(&json), serde_json::from_str(&json).ok()), (json, Some(text.to_owned())));
        }
    }
}
