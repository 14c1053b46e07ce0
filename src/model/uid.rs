use std::fmt;

use uuid::Uuid;

use super::Text;

/// An object's UID. The API server makes UUIDs, which need no allocation, but promises only text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Uid {
    Uuid(Uuid),
    Other(Text),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        // A precondition must spell it as the API server does.
        let is_spelled_alike = |uuid: &Uuid| uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text;
        Uuid::try_parse(text).ok().filter(is_spelled_alike).map_or_else(|| Self::Other(text.into()), Self::Uuid)
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uuid(uuid) => uuid.fmt(f),
            Self::Other(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_kept() {
        let usual = "0b9f6c1e-7d0a-4c55-9a3e-5f1d2c8b4a67";
        assert!(matches!(Uid::from(usual), Uid::Uuid(_)));
        for text in [usual, &usual.to_uppercase(), &usual.replace('-', ""), &format!("{{{usual}}}"), "7", ""] {
            assert_eq!(Uid::from(text).to_string(), text);
        }
    }
}
