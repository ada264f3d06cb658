//! Keeping a peer's bytes from steering the user's terminal.

/// Appends `bytes`, with control characters and invalid UTF-8 spelled out. Characters get JSON's
/// escapes, so a line of JSON keeps its meaning.
pub(crate) fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\n' | '\r' | '\t' => out.extend((character as u8).escape_ascii()),
                _ if character.is_control() || reorders_text(character) => {
                    out.extend(format!("\\u{:04x}", u32::from(character)).bytes());
                }
                _ => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

fn reorders_text(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_a_terminal_would_act_on_is_escaped() {
        let mut out = Vec::new();
        super::escape("é\\ \x1b[2J\r\n\x7f\u{9b}\u{202e}".as_bytes(), &mut out);
        super::escape(b"\xff", &mut out);
        let expected = r"é\ \u001b[2J\r\n\u007f\u009b\u202e\xff";
        assert_eq!(str::from_utf8(&out), Ok(expected));
    }
}
