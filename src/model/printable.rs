//! Keeps text from a driver or an object from acting on whatever displays it.

/// Control characters, and those that break a line or reverse its direction.
pub fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn replace_active(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut clean = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) { clean += &replacement(character) } else { clean.push(character) }
    }
    clean
}

/// `text` on one line, with its active characters spelled out.
pub fn plain(text: &str) -> String {
    replace_active(text, |character| character.escape_default().to_string())
}

/// For a document that has active characters only within double quotes, apart from the ends of its lines.
pub fn escape_in_quotes(document: &str) -> String {
    replace_active(document, |it| if it == '\n' { "\n".into() } else { format!("\\u{:04x}", u32::from(it)) })
}
