//! Tells a driver's own pods. Kubernetes does not record which they are, so this goes by how drivers are deployed.

use crate::model::Text;

/// Words of drivers' names that tell none from another.
const COMMON_WORDS: [&str; 7] = ["csi", "driver", "io", "com", "org", "k8s", "storage"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    NodePlugin,
    Attacher,
    Provisioner,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub roles: Vec<Role>,
    /// Its own name, and those of its containers and images.
    pub names: Text,
    /// Its arguments, variables and host paths.
    pub settings: Text,
    /// A container that is not ready.
    pub unready: Option<Text>,
}

impl Component {
    /// A node plugin mostly has its driver's name in a path. A controller often has only a word of it, in an image.
    pub fn is(&self, role: Role, driver: &str) -> bool {
        let word = driver.split('.').find(|word| !COMMON_WORDS.contains(word));
        self.roles.contains(&role)
            && (self.settings.contains(driver) || word.is_some_and(|word| self.names.contains(word)))
    }
}
