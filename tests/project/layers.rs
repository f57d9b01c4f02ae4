//! Dependencies point down the table in docs/architecture.md.

use std::collections::BTreeMap;

use super::{files, read, root};

/// An error names a key, and a key's check gives an error.
const MUTUAL: [&str; 2] = ["error", "names"];

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// Each module's row, counted from the top.
fn layers(page: &str) -> BTreeMap<&str, usize> {
    let table = page.lines().skip_while(|line| !line.starts_with("| In `host/`")).skip(2);
    let rows = table.map_while(|line| line.split('|').nth(1)).enumerate();
    rows.flat_map(|(row, modules)| words(modules).map(move |module| (module, row))).collect()
}

/// The module behind each name that lib.rs exports.
fn exports(lib: &str) -> BTreeMap<&str, &str> {
    let uses = lib.split("pub use self::").skip(1).filter_map(|it| it.split_once(';'));
    let uses = uses.filter_map(|(path, _)| path.split_once("::"));
    let names = uses.flat_map(|(module, names)| words(names).map(move |name| (name, module)));
    names.chain([("info", "admin")]).collect()
}

/// What follows `crate::`, outside comments and inline tests.
fn named_in(source: &str) -> Vec<String> {
    let source = source.split("mod tests {").next().unwrap();
    let code = Vec::from_iter(source.lines().filter(|it| !it.trim().starts_with("//"))).join(" ");
    let paths = code.split("crate::").skip(1);
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(group) => Vec::from_iter(words(group.split('}').next().unwrap())),
        None => Vec::from_iter(words(path).take(1)),
    });
    names.map(str::to_owned).collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let host = root().join("host");
    let (page, lib) = (read(&root().join("docs/architecture.md")), read(&host.join("lib.rs")));
    let (layers, exports) = (layers(&page), exports(&lib));
    let layer = |module: &str| *layers.get(module).unwrap_or_else(|| panic!("{module} has no row"));
    let (mut upward, mut seen) = (Vec::new(), 0);
    for file in files(&host, "rs") {
        let path = file.strip_prefix(&host).unwrap().to_str().unwrap();
        let user = words(path).next().filter(|it| !["lib", "main"].contains(it));
        let Some(user) = user else { continue };
        for name in named_in(&read(&file)) {
            let used = exports.get(name.as_str()).copied().unwrap_or(&name);
            let allowed = used == user || (MUTUAL.contains(&user) && MUTUAL.contains(&used));
            if !allowed && layer(used) <= layer(user) {
                upward.push(format!("{path} uses {used}"));
            }
            seen += 1;
        }
    }
    assert!(seen > 500, "only {seen} paths were found");
    assert!(upward.is_empty(), "{upward:#?}");
}
