//! The links between the Markdown pages, and from them to the repository's files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES)
}

/// The targets of the links and images that stay within the repository.
fn relative_links(markdown: &str) -> impl Iterator<Item = String> {
    let links = parse(markdown).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    });
    links.filter(|link| !link.contains("://"))
}

/// The anchor that GitHub gives each heading.
fn anchors(markdown: &str) -> Vec<String> {
    let (mut anchors, mut text) = (Vec::new(), String::new());
    for event in parse(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(words) | Event::Code(words) => text += &words,
            Event::End(TagEnd::Heading(_)) => {
                text.retain(|c| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_'));
                anchors.push(text.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

fn follow(page: &Path, link: &str) -> Result<()> {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, anchor)| (file, Some(anchor)));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    ensure!(target.exists(), "there is no such file");
    if let Some(anchor) = anchor {
        ensure!(anchors(&fs::read_to_string(target)?).iter().any(|it| it == anchor), "there is no such heading");
    }
    Ok(())
}

/// A line for each link of `page` that leads nowhere.
fn broken_links(page: &Path) -> Result<Vec<String>> {
    let markdown = fs::read_to_string(page).with_context(|| format!("reading {}", page.display()))?;
    let complaint = |link: String| follow(page, &link).err().map(|error| format!("{link}: {error}"));
    Ok(relative_links(&markdown).filter_map(complaint).collect())
}

fn pages_in(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    ensure!(!paths.is_empty(), "{folder} has no pages");
    Ok(paths)
}

#[test]
fn every_relative_link_leads_somewhere() -> Result<()> {
    let mut broken = Vec::new();
    for page in [pages_in(".")?, pages_in("docs")?].concat() {
        broken.extend(broken_links(&page)?.iter().map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(())
}

#[test]
fn a_missing_file_or_heading_is_found() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let page = folder.path().join("page.md");
    let sound = "# 1. It's `here`, now\n[a](#1-its-here-now) [b](page.md) [c](https://example.com/x)\n";
    fs::write(&page, format!("{sound}```sh\n# comment\n```\n[d](page.md#comment) ![e](gone.svg)"))?;
    assert_eq!(broken_links(&page)?, ["page.md#comment: there is no such heading", "gone.svg: there is no such file"]);
    Ok(())
}
