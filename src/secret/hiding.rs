//! Finds secrets in text from outside, however that spells them.

use std::collections::{BTreeMap, HashSet};

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};

use super::{Login, NO_PASSWORD};

pub(crate) const HIDDEN: &str = "[hidden]";
/// A shorter secret would match all over ordinary text, so it is hidden only as a whole word.
const SHORTEST: usize = 4;
/// A shorter part of a path is taken for a word, such as `wallet`, unless it has a digit.
const SHORTEST_KEY: usize = 8;
/// Any this many bytes in a row of a longer secret are hidden, since servers cut text short.
const TELLTALE_BYTES: usize = 12;
/// As in a percent-encoded path, in a JSON string, in another JSON string.
const MAX_LAYERS: usize = 3;
/// How far past the end of a quotation to look, for a secret that begins inside it.
const LOOKAHEAD_CHARS: usize = 40 * TELLTALE_BYTES;
const ENTITIES: [(&str, char); 5] =
    [("amp", '&'), ("lt", '<'), ("gt", '>'), ("quot", '"'), ("apos", '\'')];

/// Follows each spelling, so that no run spans two. UTF-8 never has this byte.
const END: u8 = 0xff;

/// The spellings of secrets, by how many of their bytes in a row give one away.
#[derive(Default)]
pub(crate) struct Secrets(BTreeMap<usize, Vec<u8>>);

impl Secrets {
    pub(crate) fn add(&mut self, secret: &str) {
        if secret.is_empty() || secret == NO_PASSWORD {
            return;
        }
        if secret.len() < SHORTEST {
            for word in [secret, &BASE64_STANDARD_NO_PAD.encode(secret)] {
                self.add_layer(&Layer::outermost(word));
            }
            return;
        }
        self.add_spelling(secret);
        // In base64 its letters depend on how many bytes come before it. Those at its ends depend
        // on its neighbours too, and are left out.
        for before in 0..3 {
            let bytes = [&[0; 2][..before], secret.as_bytes()].concat();
            let letters = BASE64_STANDARD_NO_PAD.encode(&bytes);
            let own = &letters[(8 * before).div_ceil(6)..8 * bytes.len() / 6];
            self.add_spelling(own);
            self.add_spelling(&own.replace('+', "-").replace('/', "_"));
        }
    }

    /// The password, and the login as HTTP's Basic header has it.
    pub(crate) fn add_login(&mut self, login: &Login) {
        let Login { user, password } = login;
        self.add(login.password_in_user().map_or("", |(_, typed)| typed));
        self.add(password.expose());
        self.add_spelling(&BASE64_STANDARD.encode(format!("{user}:{}", password.expose())));
    }

    /// A URL's path and query, and each part of them that could be a key.
    pub(crate) fn add_path(&mut self, path: &str) {
        let is_key =
            |part: &&str| part.len() >= SHORTEST_KEY || part.contains(|c: char| c.is_ascii_digit());
        let keys = path.split(['/', '?', '&', '=', ';']).filter(is_key);
        let parts = path.split('?').chain([path]).chain(keys);
        parts.filter(|part| part.len() >= SHORTEST).for_each(|part| self.add(part));
    }

    fn add_spelling(&mut self, spelling: &str) {
        for layer in layers(spelling).filter(|layer| layer.bytes.len() >= SHORTEST) {
            self.add_layer(&layer);
        }
    }

    fn add_layer(&mut self, layer: &Layer) {
        let width = layer.bytes.len().min(TELLTALE_BYTES);
        self.0.entry(width).or_default().extend(layer.folded().into_iter().chain([END]));
    }

    /// Which of the text's bytes belong to a secret.
    fn find(&self, text: &str) -> Vec<bool> {
        let mut is_secret = vec![false; text.len()];
        for layer in layers(text) {
            let folded = layer.folded();
            let is_in_word = |at| folded.get(at).is_some_and(u8::is_ascii_alphanumeric);
            for (&width, spellings) in &self.0 {
                // The text is short, and a secret need not be, so the set is of the text's runs.
                let mut innocent: HashSet<&[u8]> = folded.windows(width).collect();
                for run in spellings.windows(width) {
                    innocent.remove(run);
                }
                let is_found = |&(at, run): &(usize, &[u8])| {
                    let is_word = || !(is_in_word(at.wrapping_sub(1)) || is_in_word(at + width));
                    !innocent.contains(run) && (width >= SHORTEST || is_word())
                };
                for (at, _) in folded.windows(width).enumerate().filter(is_found) {
                    let end = layer.sources.get(at + width).map_or(text.len(), |&next| next);
                    is_secret[layer.sources[at]..end].fill(true);
                }
            }
        }
        is_secret
    }

    /// Each letter of `text`, with a run of secret ones as a single `None`.
    fn letters(&self, text: &str, shown_bytes: usize) -> Vec<Option<char>> {
        let is_secret = self.find(text);
        let shown = text[..shown_bytes].char_indices();
        let mut letters: Vec<_> = shown.map(|(at, c)| (!is_secret[at]).then_some(c)).collect();
        letters.dedup_by(|one, other| one.is_none() && other.is_none());
        letters
    }

    /// Our own words, which may repeat what someone typed.
    pub(crate) fn hide(&self, text: &str) -> String {
        let letters = self.letters(text, text.len()).into_iter();
        letters.map(|letter| letter.map_or(HIDDEN.into(), String::from)).collect()
    }

    /// A server's words, fit for a log or a status: short, on one line, and without the secrets,
    /// which some servers repeat. A long text costs no more than a short one.
    pub(crate) fn quote(&self, text: &str, most_chars: usize) -> String {
        let offset = |chars| text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at);
        let (end, mut shown) = (offset(most_chars), String::new());
        for letter in self.letters(&text[..offset(most_chars + LOOKAHEAD_CHARS)], end) {
            // An escape takes up to eight bytes, where a letter takes four.
            if shown.len() >= 4 * most_chars {
                return shown + "...";
            }
            match letter {
                None => shown += HIDDEN,
                Some(letter) if steers_display(letter) => shown.extend(letter.escape_default()),
                Some(letter) => shown.push(letter),
            }
        }
        if end < text.len() { shown + "..." } else { shown }
    }
}

/// Whether a letter could forge a line, command a terminal, or turn the text round it backwards.
pub(crate) fn steers_display(letter: char) -> bool {
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A text with some of its escapes undone.
struct Layer {
    bytes: Vec<u8>,
    /// Where in the text each byte comes from.
    sources: Vec<usize>,
}

/// The text itself, and what it becomes each time that its escapes are undone.
fn layers(text: &str) -> impl Iterator<Item = Layer> {
    std::iter::successors(Some(Layer::outermost(text)), Layer::unescaped).take(1 + MAX_LAYERS)
}

impl Layer {
    fn outermost(text: &str) -> Self {
        Self { bytes: text.into(), sources: (0..text.len()).collect() }
    }

    /// `None` if it has no escape.
    fn unescaped(&self) -> Option<Self> {
        let (mut inner, mut at) = (Self { bytes: Vec::new(), sources: Vec::new() }, 0);
        while at < self.bytes.len() {
            match escape(&self.bytes[at..]) {
                Some((meaning, length)) => {
                    inner.sources.extend(meaning.iter().map(|_| self.sources[at]));
                    inner.bytes.extend(meaning);
                    at += length;
                }
                None => {
                    inner.sources.push(self.sources[at]);
                    inner.bytes.push(self.bytes[at]);
                    at += 1;
                }
            }
        }
        (inner.bytes != self.bytes).then_some(inner)
    }

    /// Servers change letter case, and a query spells a space as `+`.
    fn folded(&self) -> Vec<u8> {
        self.bytes.iter().map(|&b| if b == b'+' { b' ' } else { b.to_ascii_lowercase() }).collect()
    }
}

/// The meaning and length of the escape, of a URL, JSON or HTML, that `text` begins with.
fn escape(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    match text {
        [b'%', high, low, ..] => Some((hex::decode([*high, *low]).ok()?, 3)),
        // The longest is a pair of surrogates.
        [b'\\', ..] => [2, 6, 12].into_iter().find_map(|length| {
            let quoted = [b"\"", text.get(..length)?, b"\""].concat();
            Some((serde_json::from_slice::<String>(&quoted).ok()?.into_bytes(), length))
        }),
        [b'&', rest @ ..] => {
            let end = rest.iter().take("#x10ffff;".len()).position(|&byte| byte == b';')?;
            let name = str::from_utf8(&rest[..end]).ok()?;
            let letter = match (name.strip_prefix("#x"), name.strip_prefix('#')) {
                (Some(digits), _) => char::from_u32(u32::from_str_radix(digits, 16).ok()?)?,
                (None, Some(digits)) => char::from_u32(digits.parse().ok()?)?,
                (None, None) => ENTITIES.iter().find(|(known, _)| *known == name)?.1,
            };
            Some((letter.to_string().into_bytes(), end + 2))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_URL_SAFE;
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

    use super::*;
    use crate::secret::Password;

    fn of_login(password: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_login(&Login { user: "rig".into(), password: Password::new(password) });
        secrets
    }

    #[test]
    fn a_password_is_found_under_any_two_layers_of_escapes() {
        let spellings: [fn(&str) -> String; 6] = [
            str::to_owned,
            |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string(),
            |text| text.replace('\\', r"\\").replace('"', "\\\"").replace('/', r"\/"),
            |text| text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect(),
            |text| text.replace('&', "&amp;").replace('"', "&quot;").replace('/', "&#x2F;"),
            |text| text.chars().map(|letter| format!("&#{};", u32::from(letter))).collect(),
        ];
        for password in ["hunter2", "a\"b/c&d e", "100%41\\", "pässwörd🔑", "p+q&amp;r"] {
            for (inner, outer) in spellings.iter().flat_map(|a| spellings.map(|b| (a, b))) {
                let text = format!("is {} wrong?", outer(&inner(password)));
                assert_eq!(of_login(password).quote(&text, 2000), "is [hidden] wrong?", "{text}");
            }
        }
    }

    #[test]
    fn a_short_password_is_hidden_where_it_stands_as_a_word() {
        for (password, text, shown) in [
            ("pw", r#"["rig","pw"] PW"#, r#"["rig","[hidden]"] [hidden]"#),
            ("pw", "pw: pwned upward cHc=", "[hidden]: pwned upward [hidden]="),
            ("123", "rig%3A123 at 91234", "rig%3A[hidden] at 91234"),
            ("é", r"\u00e9 or %C3%A9", "[hidden] or [hidden]"),
            ("x", "password x", "password x"),
            ("", "password ", "password "),
        ] {
            assert_eq!(of_login(password).hide(text), shown);
        }
    }

    #[test]
    fn base64_is_found_whatever_comes_before_the_secret() {
        assert_eq!(of_login("x").hide("Basic cmlnOng= for x"), "Basic [hidden] for x");
        for (before, alphabet) in (0..3).flat_map(|n| [(n, BASE64_STANDARD), (n, BASE64_URL_SAFE)])
        {
            let text = alphabet.encode("-".repeat(before) + "why???~~~>>>not");
            let left = of_login("why???~~~>>>not").hide(&text).replace(HIDDEN, "");
            assert!(left.trim_end_matches('=').len() <= 4, "{left} of {text}");
        }
    }

    #[test]
    fn neither_our_cut_nor_the_servers_lets_the_start_of_a_secret_out() {
        let secrets = of_login("correct horse battery staple");
        assert_eq!(secrets.quote("no: correct horse battery staple", 7), "no: [hidden]...");
        assert_eq!(secrets.quote("no: Correct+horse+bat…", 99), "no: [hidden]…");
    }

    #[test]
    fn escapes_make_a_quotation_no_longer_than_the_widest_letters_do() {
        assert_eq!(of_login("x").quote(&"🔑".repeat(20), 20), "🔑".repeat(20));
        let escaped = of_login("x").quote(&"\u{202e}".repeat(20), 20);
        assert_eq!(escaped, r"\u{202e}".repeat(10) + "...");
    }

    #[test]
    fn only_control_and_direction_characters_are_escaped() {
        let plain = "ที่อยู่ไม่ถูกต้อง अमान्य पता 👨\u{200d}🔧 ⚠\u{fe0f} \"it's\" \\";
        assert_eq!(of_login("x").quote(plain, 99), plain);
        assert_eq!(of_login("x").quote("a\n\u{1b}\u{2067}", 99), r"a\n\u{1b}\u{2067}");
    }

    #[test]
    fn the_keys_of_a_path_are_hidden_but_not_its_ordinary_words() {
        let mut secrets = Secrets::default();
        secrets.add_path("/wallet/abcdefgh?token=k3y9");
        let shown = secrets.hide("the wallet has no token k3y9 or abcdefgh at /wallet/abcdefgh");
        assert_eq!(shown, "the wallet has no token [hidden] or [hidden] at [hidden]");
    }
}
