//! `why`: prints each chain as a tree.

use anyhow::Result;

use crate::plugin::{
    cluster::Cluster,
    decide::why::{Chain, Health, explain},
    terminal::{self, Colour, Palette, plain},
};

pub async fn why(cluster: &Cluster, pod: &str) -> Result<()> {
    let key = format!("{}/{pod}", cluster.namespace());
    let explanation = cluster.decide(|facts| explain(facts, &key, super::now())).await?;
    let mut tree = plain(&explanation.heading) + "\n";
    if explanation.chains.is_empty() {
        tree += "└─ no volumes\n";
    }
    for (chain, (branch, stem)) in explanation.chains.iter().zip(branches(explanation.chains.len())) {
        tree += &format!("{branch}volume {}\n", plain(&chain.volume));
        lines(chain, Palette::detect()).for_each(|line| tree += &format!("{stem}{line}\n"));
    }
    terminal::write(&tree)
}

fn lines(chain: &Chain, palette: Palette) -> impl Iterator<Item = String> {
    chain.links.iter().zip(branches(chain.links.len())).flat_map(move |(link, (branch, stem))| {
        let text = plain(&link.text);
        let line = match link.health {
            Health::Sound => format!("{} {text}", palette.paint(Colour::Green, "✓")),
            Health::Hidden => format!("{} {text}", palette.paint(Colour::Yellow, "?")),
            Health::Noted => format!("{} {text}", palette.paint(Colour::Yellow, "·")),
            Health::AlsoBroken => format!("{} {text}", palette.paint(Colour::Yellow, "!")),
            Health::Broken => palette.paint(Colour::Red, &format!("✗ {text}")),
        };
        let next = chain.next.as_ref().filter(|_| link.health == Health::Broken);
        [format!("{branch}{line}")].into_iter().chain(next.map(|next| format!("{stem}  Next: {}", plain(next))))
    })
}

/// For each of `count` children: what goes before its first line, and before its others.
fn branches(count: usize) -> impl Iterator<Item = (&'static str, &'static str)> {
    (1..=count).map(move |child| if child < count { ("├─ ", "│  ") } else { ("└─ ", "   ") })
}
