//! Dependencies point down the table in docs/architecture.md, and form no cycle inside a folder.

use std::collections::{BTreeMap, BTreeSet};

use super::{files, read, root};

/// An error names a key, and a key's check gives an error.
const MUTUAL: [&str; 2] = ["error", "names"];

/// Such as `["kcl", "worker"]`. The crate's root is empty.
type Module = Vec<String>;

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The code of each module, without comments and inline tests.
fn modules() -> BTreeMap<Module, String> {
    let host = root().join("host");
    let modules = files(&host, "rs").into_iter().filter_map(|file| {
        let path = file.strip_prefix(&host).unwrap().with_extension("");
        let mut module: Module = path.iter().map(|it| it.to_str().unwrap().to_owned()).collect();
        if ["main", "tests", "template"].iter().any(|it| module.contains(&it.to_string())) {
            return None;
        }
        module.pop_if(|last| last == "mod" || last == "lib");
        let source = read(&file);
        let lines = source.lines().take_while(|line| !line.contains("mod tests {"));
        Some((module, Vec::from_iter(lines.filter(|it| !it.trim().starts_with("//"))).join(" ")))
    });
    modules.collect()
}

/// Reads `a::{b, c::d}` from the start of `text`, as `a::b` and `a::c::d`.
fn parse_paths(text: &mut &str) -> Vec<Module> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('{') {
        let mut paths = Vec::new();
        *text = rest;
        loop {
            paths.extend(parse_paths(text));
            let (separator, rest) = text[text.find([',', '}']).unwrap()..].split_at(1);
            *text = rest;
            if separator == "}" {
                return paths;
            }
        }
    }
    let (word, rest) = text.split_at(text.find(|it| !is_word(it)).unwrap_or(text.len()));
    *text = rest.strip_prefix("::").unwrap_or(rest);
    let tails = if rest.starts_with("::") { parse_paths(text) } else { vec![Vec::new()] };
    tails.into_iter().map(|tail| [vec![word.to_owned()], tail].concat()).collect()
}

/// Each path in a module's code that starts at one of `starts`, from the crate's root.
fn paths_in(module: &Module, code: &str, starts: &[&str]) -> Vec<Module> {
    let places = starts.iter().flat_map(|start| code.match_indices(start)).map(|(at, _)| at);
    let places = places.filter(|&at| !code[..at].ends_with(':') && !code[..at].ends_with("(in "));
    let absolute = |path: Module| {
        let mut absolute = module.clone();
        for word in path {
            match word.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" | "" => {}
                _ => absolute.push(word),
            }
        }
        absolute
    };
    places.flat_map(|at| parse_paths(&mut &code[at..])).map(absolute).collect()
}

/// The module that defines what `path` names, through any re-exports by the folders above it.
fn definition(modules: &BTreeMap<Module, String>, path: &Module) -> Module {
    let depth = (0..=path.len()).rfind(|&depth| modules.contains_key(&path[..depth])).unwrap();
    let module = path[..depth].to_vec();
    let imports = paths_in(&module, &modules[&module], &["self::"]);
    match imports.iter().find(|it| it.len() > depth + 1 && it.last() == path.get(depth)) {
        Some(export) if modules.contains_key(&export[..=depth]) => definition(modules, export),
        _ if path.first().is_some_and(|it| it == "info") => vec!["admin".to_owned()],
        _ => module,
    }
}

/// Each module, with each that it uses.
fn uses(modules: &BTreeMap<Module, String>) -> BTreeSet<(Module, Module)> {
    let named = modules.iter().flat_map(|(user, code)| {
        paths_in(user, code, &["crate::", "super::"]).into_iter().map(move |path| (user, path))
    });
    let uses =
        BTreeSet::from_iter(named.map(|(user, path)| (user.clone(), definition(modules, &path))));
    assert!(uses.len() > 1_000, "only {} uses were found", uses.len());
    uses
}

/// Each top-level module's row, counted from the top.
fn layers(page: &str) -> BTreeMap<&str, usize> {
    let table = page.lines().skip_while(|line| !line.starts_with("| In `host/`")).skip(2);
    let rows = table.map_while(|line| line.split('|').nth(1)).enumerate();
    let names = rows.flat_map(|(row, cell)| cell.split(|it| !is_word(it)).map(move |it| (it, row)));
    names.collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let page = read(&root().join("docs/architecture.md"));
    let layers = layers(&page);
    let layer = |module: &str| *layers.get(module).unwrap_or_else(|| panic!("{module} has no row"));
    let mut upward = Vec::new();
    for (from, to) in uses(&modules()) {
        let (Some(user), Some(used)) = (from.first(), to.first()) else { continue };
        let allowed = used == user || (MUTUAL.contains(&&**user) && MUTUAL.contains(&&**used));
        if !allowed && layer(used) <= layer(user) {
            upward.push(format!("{} uses {}", from.join("/"), to.join("/")));
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

/// The files of one folder may share a type's methods, and so use each other.
#[test]
fn no_folder_is_in_a_cycle_with_its_siblings() {
    let modules = modules();
    let mut siblings = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (user, used) in uses(&modules) {
        if let Some(fork) = user.iter().zip(&used).position(|(one, other)| one != other) {
            siblings.entry(user[..=fork].to_vec()).or_default().insert(used[..=fork].to_vec());
        }
    }
    let folders = modules.keys().filter_map(|module| module.split_last()).map(|(_, folder)| folder);
    let mut cycles = Vec::new();
    for folder in BTreeSet::from_iter(folders) {
        let (mut reached, mut routes) = (BTreeSet::new(), vec![vec![folder]]);
        while let Some(route) = routes.pop() {
            for next in siblings.get(*route.last().unwrap()).into_iter().flatten() {
                if next == folder {
                    cycles.push(Vec::from_iter(route.iter().map(|it| it.join("/"))).join(" > "));
                } else if reached.insert(next) {
                    routes.push([&route[..], &[next]].concat());
                }
            }
        }
    }
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn placement_does_no_io() {
    let modules = modules();
    let placement =
        Vec::from_iter(modules.iter().filter(|(it, _)| it.starts_with(&["placement".into()])));
    assert!(placement.len() > 5);
    for (module, code) in placement {
        let mut words = code.split(|it| !is_word(it));
        let found = words.find(|word| ["async", "await", "Client", "Env", "tokio"].contains(word));
        assert_eq!(found, None, "in {}", module.join("/"));
    }
}

#[test]
fn only_the_crates_root_knows_of_the_binarys_feature() {
    let mut modules = modules();
    modules.retain(|_, code| code.contains("feature = \"cli\""));
    assert_eq!(Vec::from_iter(modules.into_keys()), [vec![], vec!["unstable".to_owned()]]);
}
