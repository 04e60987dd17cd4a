//! Translates POSIX extended regular expressions, which FileCheck uses, to the syntax of the `regex` crate.

use std::sync::LazyLock;

use regex::Regex;

pub fn translate(posix: &str) -> Result<String, String> {
    // A bracket expression, a bound, an escape, or any other character.
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[\^?\]?(?:\[:[a-z]+:\]|[^\]])*\]|\{\d[\d,]*\}?|\\.|.").unwrap());
    let mut translated = String::new();
    let mut can_repeat = false;
    for token in TOKEN.find_iter(posix).map(|token| token.as_str()) {
        let repeats = matches!(token.as_bytes(), [b'*' | b'+' | b'?'] | [b'{', _, ..]);
        if repeats && !can_repeat {
            return Err(format!("`{token}` has nothing to repeat in `{posix}`"));
        }
        can_repeat = !repeats && !matches!(token, "(" | "|");
        match token.as_bytes() {
            // POSIX reads `\d` as `d`, which would let a NOT pass for the wrong reason.
            [b'\\', letter] if letter.is_ascii_alphanumeric() => {
                return Err(format!("`{token}` is not POSIX: use a class such as `[0-9]` or `[[:space:]]`"));
            }
            [b'\\', _, ..] => translated += &regex::escape(&token[1..]),
            [b'[', .., b']'] => translated += &translate_brackets(&token[1..token.len() - 1]),
            b"{" => translated += r"\{",
            _ => translated += token,
        }
    }
    Ok(translated)
}

/// Translates the inside of a bracket expression. In POSIX only classes and ranges are special there, and in FileCheck
/// a negated set never matches a line break.
fn translate_brackets(members: &str) -> String {
    static MEMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\[:[a-z]+:\])|(.)-(.)|.").unwrap());
    let (opening, members) = members.strip_prefix('^').map_or(("[", members), |members| (r"[^\n", members));
    let members = MEMBER.replace_all(members, |member: &regex::Captures| match (member.get(1), member.get(2)) {
        (Some(class), _) => class.as_str().to_string(),
        (_, Some(low)) => format!("{}-{}", regex::escape(low.as_str()), regex::escape(&member[3])),
        _ => regex::escape(&member[0]),
    });
    format!("{opening}{members}]")
}
