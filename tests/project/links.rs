//! Each link of the manual leads to a file, and to the heading or the item that it names.

use std::path::Path;

use super::{files, read, root};

fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2)
}

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let headings = prose(page).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    };
    headings.map(anchor).collect()
}

/// A link into Rust source whose text is code, such as `Member::beat`, names an item there.
fn leads_somewhere(page: &Path, text: &str, target: &str) -> bool {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = if path.is_empty() { page.to_owned() } else { page.parent().unwrap().join(path) };
    let item = text.strip_prefix('`').and_then(|it| it.strip_suffix('`')?.rsplit("::").next());
    match item.filter(|item| path.ends_with(".rs") && !item.contains(['/', '.'])) {
        _ if !file.exists() => false,
        Some(item) => {
            let source = read(&file).replace(['(', '<', ':'], " ");
            ["fn", "struct", "enum", "trait"]
                .iter()
                .any(|kind| source.contains(&format!("{kind} {item} ")))
        }
        None => anchor.is_empty() || anchors(&read(&file)).iter().any(|it| it == anchor),
    }
}

#[test]
fn no_link_is_broken_and_the_readme_lists_every_page() {
    let (readme, pages) = (root().join("README.md"), files(&root().join("docs"), "md"));
    let (mut broken, mut seen) = (Vec::new(), 0);
    for page in pages.iter().chain([&readme]) {
        let prose: String = prose(&read(page)).collect();
        for (at, _) in prose.match_indices("](") {
            let text = prose[..at].rsplit('[').next().unwrap();
            let target = prose[at + 2..].split(')').next().unwrap();
            if !target.starts_with("http") && !leads_somewhere(page, text, target) {
                broken.push(format!("{}: [{text}]({target})", page.display()));
            }
            seen += 1;
        }
    }
    assert!(seen > 100, "only {seen} links were found");
    assert!(broken.is_empty(), "{broken:#?}");

    let readme = read(&readme);
    for page in pages {
        let name = page.file_name().unwrap().display();
        assert!(readme.contains(&format!("(docs/{name})")), "the README does not list {name}");
    }
}
