//! Which nodes a volume or a pod may be on: affinities, selectors and taints.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Toleration};

use super::Node;
use crate::model::Text;

/// Any of its terms will do.
#[derive(Clone, Debug, PartialEq)]
pub struct Affinity(pub Vec<NodeSelectorTerm>);

impl Affinity {
    pub fn admits(&self, name: &str, node: &Node) -> bool {
        self.0.iter().filter(|term| **term != NodeSelectorTerm::default()).any(|term| {
            term.match_expressions.iter().flatten().all(|it| is_met(it, node.labels.get(&it.key).map(String::as_str)))
                && term.match_fields.iter().flatten().all(|it| is_met(it, Some(name)))
        })
    }

    /// The node's values for the labels that it asks about.
    pub fn labels_of(&self, node: &Node) -> String {
        let keys: BTreeSet<_> =
            self.0.iter().flat_map(|term| term.match_expressions.iter().flatten()).map(|it| &it.key).collect();
        let label = |key| node.labels.get(key).map_or(format!("no label {key}"), |value| format!("{key}={value}"));
        if keys.is_empty() { "another name".into() } else { Vec::from_iter(keys.into_iter().map(label)).join(", ") }
    }
}

impl fmt::Display for Affinity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requirement = |NodeSelectorRequirement { key, operator, values }: &_| match (&**operator, values.as_deref())
        {
            ("In", Some([only])) => format!("{key}={only}"),
            (_, values) => format!("{key} {operator} [{}]", values.unwrap_or_default().join(", ")),
        };
        let term = |term: &NodeSelectorTerm| {
            Vec::from_iter(term.match_expressions.iter().chain(&term.match_fields).flatten().map(requirement))
                .join(" and ")
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(term)).join(" or "))
    }
}

fn is_met(requirement: &NodeSelectorRequirement, label: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = label.is_some_and(|label| values.iter().any(|value| value == label));
    let order = || Some(label?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match &*requirement.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        "Gt" => order().is_some_and(|order| order.is_gt()),
        "Lt" => order().is_some_and(|order| order.is_lt()),
        _ => true,
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Text,
}

impl Taint {
    pub const CORDON: &str = "node.kubernetes.io/unschedulable";

    /// Kubernetes lets every DaemonSet tolerate the taints that it sets itself.
    pub fn stops_daemons(&self) -> bool {
        !self.key.starts_with("node.kubernetes.io/") || self.key == super::OUT_OF_SERVICE_TAINT
    }

    fn is_tolerated_by(&self, toleration: &Toleration) -> bool {
        let fits = |field: &Option<String>, own: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == own);
        let any_value = toleration.operator.as_deref() == Some("Exists");
        fits(&toleration.key, &self.key)
            && fits(&toleration.effect, &self.effect)
            && (any_value || toleration.value.as_deref().unwrap_or_default() == &*self.value)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// What a pod asks of its node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Constraints {
    /// Its node selector and its required node affinity, all of which must hold.
    pub affinities: Vec<Affinity>,
    pub tolerations: Vec<Toleration>,
    pub is_daemon: bool,
}

impl Constraints {
    pub fn selects(&self, name: &str, node: &Node) -> bool {
        self.affinities.iter().all(|affinity| affinity.admits(name, node))
    }

    /// What keeps the pod off the node, said of the node.
    pub fn hindrance(&self, name: &str, node: &Node) -> Option<String> {
        if let Some(affinity) = self.affinities.iter().find(|it| !it.admits(name, node)) {
            return Some(format!("does not match the pod's selector {affinity}"));
        }
        let mut taints = node.taints.iter().filter(|taint| !self.is_daemon || taint.stops_daemons());
        let taint = taints.find(|taint| !self.tolerations.iter().any(|it| taint.is_tolerated_by(it)))?;
        Some(match &*taint.key {
            Taint::CORDON => "is cordoned".into(),
            _ => format!("has the taint {taint}, which the pod does not tolerate"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_of_a_node_selector() {
        for (operator, value, present, absent) in [
            ("In", "7", true, false),
            ("In", "8", false, false),
            ("NotIn", "7", false, true),
            ("Exists", "", true, false),
            ("DoesNotExist", "", false, true),
            ("Gt", "6", true, false),
            ("Lt", "7", false, false),
            ("Lt", "10", true, false),
        ] {
            let values = Some(vec![value.into()]);
            let requirement = NodeSelectorRequirement { key: "rack".into(), operator: operator.into(), values };
            assert_eq!(
                [Some("7"), None].map(|label| is_met(&requirement, label)),
                [present, absent],
                "{operator} {value}"
            );
        }
    }

    #[test]
    fn what_a_toleration_covers() {
        let taint = Taint { key: "team".into(), value: "search".into(), effect: "NoSchedule".into() };
        for (toleration, covers) in [
            (r#"{"operator": "Exists"}"#, true),
            (r#"{"key": "team", "operator": "Exists"}"#, true),
            (r#"{"key": "team", "value": "search", "effect": "NoSchedule"}"#, true),
            (r#"{"key": "team"}"#, false),
            (r#"{"key": "other", "operator": "Exists"}"#, false),
            (r#"{"operator": "Exists", "effect": "NoExecute"}"#, false),
        ] {
            assert_eq!(taint.is_tolerated_by(&serde_json::from_str(toleration).unwrap()), covers, "{toleration}");
        }
    }
}
