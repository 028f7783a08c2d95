//! The syntax that ceph.conf and keyrings share. Ceph's own parser is not used because it logs the key
//! of a line that it cannot parse, and aborts the process on a byte order mark or a no-break space.
//!
//! Whatever Ceph accepts means the same here. In particular `mon-host` is not `mon_host`, and
//! `[ global ]` is not `[global]`.

use std::borrow::Cow;

/// One `name = value`. It has no `Debug`, since the value may be a key.
pub struct Entry {
    pub line: usize,
    pub section: String,
    /// With underscores in place of spaces.
    pub name: String,
    pub value: String,
}

/// A line that makes no sense. It holds none of the line's text, which may be a key.
#[derive(Debug, PartialEq, Eq)]
pub struct BadLine {
    pub line: usize,
    pub problem: &'static str,
}

/// A byte order mark decides the encoding: Windows PowerShell's `>` writes UTF-16.
pub fn text_of(contents: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(contents).0
}

/// Every setting and every bad line, in the file's order.
pub fn entries(text: &str) -> Vec<Result<Entry, BadLine>> {
    let mut section = String::from("global");
    let mut entries = Vec::new();
    for (line, statement) in statements(text) {
        let bad = |problem| Err(BadLine { line, problem });
        if let Some(heading) = statement.strip_prefix('[') {
            let name = heading.trim_end().strip_suffix(']').filter(|name| !name.is_empty());
            // The settings under a bad heading must not pass for those of the section before it.
            section = unescape(name.unwrap_or_default());
            if name.is_none() {
                entries.push(bad("a section must begin with [NAME] on a line of its own"));
            }
        } else {
            entries.push(match setting(&statement) {
                Ok((name, value)) => Ok(Entry { line, section: section.clone(), name, value }),
                Err(problem) => bad(problem),
            });
        }
    }
    entries
}

/// The lines that are not blank, each with its number, without its comment, and joined to the lines that
/// continue it.
fn statements(text: &str) -> Vec<(usize, String)> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']));
    let mut statements = Vec::new();
    while let Some((number, line)) = lines.next() {
        let (start, mut is_continued) = without_comment(line.trim_start());
        let mut statement = start.to_owned();
        // Only a value can be continued. Ceph would take a continued name for an unknown one.
        let has_value = start.contains('=');
        while is_continued
            && has_value
            && let Some((_, line)) = lines.next()
        {
            let more;
            (more, is_continued) = without_comment(line);
            statement += more;
        }
        if !statement.is_empty() {
            statements.push((number, statement));
        }
    }
    statements
}

/// Also says whether the line ends in the backslash that continues it. Quotes do not hide a comment.
fn without_comment(line: &str) -> (&str, bool) {
    match find_unescaped(line, &['#', ';']) {
        Some(comment) => (&line[..comment], false),
        None => {
            let backslashes = line.len() - line.trim_end_matches('\\').len();
            (&line[..line.len() - backslashes % 2], backslashes % 2 == 1)
        }
    }
}

fn setting(statement: &str) -> Result<(String, String), &'static str> {
    let (name, value) = statement
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("this is neither [SECTION], NAME = VALUE nor a comment")?;
    let name = name.split_whitespace().collect::<Vec<_>>().join("_");
    Ok((name, unescape(unquote(value.trim_start())?).trim().to_owned()))
}

fn unquote(value: &str) -> Result<&str, &'static str> {
    let Some(quote) = value.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        return Ok(value);
    };
    let inner = &value[1..];
    let end =
        find_unescaped(inner, &[quote]).ok_or("a quote is not closed before the line or a comment ends")?;
    if inner[end + 1..].trim().is_empty() { Ok(&inner[..end]) } else { Err("text follows the closing quote") }
}

fn find_unescaped(text: &str, wanted: &[char]) -> Option<usize> {
    let mut characters = text.char_indices();
    while let Some((position, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if wanted.contains(&character) {
            return Some(position);
        }
    }
    None
}

/// A backslash stands for the character after it.
fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    std::iter::from_fn(|| characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) }))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        let show = |entry: Result<Entry, BadLine>| match entry {
            Ok(Entry { line, section, name, value }) => format!("{line} [{section}] {name}={value}"),
            Err(BadLine { line, .. }) => format!("{line} bad"),
        };
        entries(&text_of(text.as_bytes())).into_iter().map(show).collect()
    }

    #[test]
    fn lines_mean_what_they_mean_to_ceph() {
        for (text, expected) in [
            ("a = b", &["1 [global] a=b"][..]),
            ("\u{feff}[s] ; ours\r\n\r\n\tmon \u{a0}host\t=\u{a0}b # c\r\n", &["3 [s] mon_host=b"]),
            ("[s]\ra=b\rc=", &["2 [s] a=b", "3 [s] c="]),
            ("[ s ]\nmon-host = b=c", &["2 [ s ] mon-host=b=c"]),
            ("a = b, \\\n  c\\\n\nd = e\\", &["1 [global] a=b,   c", "4 [global] d=e"]),
            ("# a \\\nb = c ; d \\\ne = f", &["2 [global] b=c", "3 [global] e=f"]),
            ("a = b\\\\\nc = d\\#\\e", &["1 [global] a=b\\", "2 [global] c=d#e"]),
            (
                "a = \" b \" \nc = '\"d\\''\ne = f\"g\"",
                &["1 [global] a=b", "2 [global] c=\"d'", "3 [global] e=f\"g\""],
            ),
            ("a = \"b;c\"\nd = \"e\" f\ng\n= h", &["1 bad", "2 bad", "3 bad", "4 bad"]),
            ("mon \\\nhost = a", &["1 bad", "2 [global] host=a"]),
            ("[s]\n[t\na = b\n[u] c = d\n[]", &["2 bad", "3 [] a=b", "4 bad", "5 bad"]),
        ] {
            assert_eq!(read(text), expected, "{text:?}");
        }
    }

    #[test]
    fn noise_never_panics_and_line_ends_never_matter() {
        let mut rng = fastrand::Rng::with_seed(4);
        let alphabet: Vec<char> = "ab==[]\"'\\#; \t\n\n\u{a0}é\0".chars().collect();
        let mut settings = 0;
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..24)).filter_map(|_| rng.choice(&alphabet)).collect();
            let expected = read(&text);
            settings += entries(&text).iter().flatten().count();
            for same in [text.replace('\n', "\r\n"), format!("\u{feff}{text}\n")] {
                assert_eq!(read(&same), expected, "{text:?}");
            }
        }
        assert!(settings > 2000);
    }
}
