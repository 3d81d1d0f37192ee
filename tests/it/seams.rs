//! The shape of the source: which folder may use which, and where a dialect may be named.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::repository;

/// Each module of `src` may use only those before it.
const LAYERS: &str = "runtime clock state secret input net work device engine standalone source pool monitor \
                      config failure library daemon tools cli";

/// Each file under `path` with its text, less its tests.
fn product_code(path: &Path) -> Vec<(PathBuf, String)> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| product_code(&entry.unwrap().path())).collect();
    }
    let name = path.to_str().unwrap();
    let is_test = ["tests.rs", "solo/tests", "simulated.rs", "simulation"]
        .iter()
        .any(|mark| name.contains(mark));
    let text = fs::read_to_string(path).ok().filter(|_| name.ends_with(".rs") && !is_test);
    let code = text.map(|text| text.split("mod tests {").next().unwrap().to_owned());
    code.map(|code| (path.to_owned(), code)).into_iter().collect()
}

#[test]
fn no_module_uses_one_above_it() {
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    for (number, layer) in layers.iter().enumerate() {
        let files = ["", ".rs"].map(|end| product_code(&repository(&format!("src/{layer}{end}"))));
        assert!(!files.concat().is_empty(), "{layer}");
        for (path, code) in files.concat() {
            for above in &layers[number + 1..] {
                assert!(!code.contains(&format!("crate::{above}")), "{path:?} uses {above}");
            }
        }
    }
}

#[test]
fn only_the_dialect_folders_name_a_dialect() {
    for (path, code) in product_code(&repository("src")) {
        let dialects =
            ["bitcoin", "sia", "decred", "tari", "template"].map(|name| format!("{name:?}"));
        let own_words =
            ["mining.template", "mining.get_template", "keepalived", "\"xn\"", "\"blob\""];
        for name in dialects.iter().map(String::as_str).chain(own_words) {
            let is_allowed = path.parent().unwrap().ends_with("dialect");
            assert!(is_allowed || !code.contains(name), "{path:?} names {name}");
        }
    }
}
